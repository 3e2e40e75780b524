//! The values that a plan's steps pass to each other.

use std::sync::Arc;

use smallvec::SmallVec;
use torchscope_kernels::{Context, ElementType};
use torchscope_torch::{DType, IValue, Result, Stack, Tag, Tensor, Type, Value};

use super::array::Array;
use super::image::Image;
use super::weight::PackedWeight;

/// A longer list is left to libtorch, whose lists count against the call's limits.
pub(super) const MOST_ELEMENTS: usize = 256;

pub(super) type Ints = SmallVec<i64, 6>;

/// All but the last are forms that kernels can read without a call into libtorch.
#[derive(Clone)]
pub(super) enum Item {
    Int(i64),
    Ints(Arc<[i64]>),
    Array(Array),
    /// A list of tensors, or the results of a step that has several.
    List(Arc<[Item]>),
    /// A number that stands for a tensor, as in an exported `x + 1`.
    WrappedNumber(Value),
    Weight(Arc<PackedWeight>),
    Image(Arc<Image>),
    Other(Value),
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        let known = match value.tag() {
            Tag::Int => value.as_int().map(Self::Int),
            Tag::Tensor => value.as_tensor().and_then(Array::of).map(Self::Array),
            _ => None,
        };
        known.unwrap_or(Self::Other(value))
    }
}

impl From<Array> for Item {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl Item {
    /// What PyTorch would have in its place.
    pub fn to_value(&self, context: &Context) -> Result<Value> {
        Ok(match self {
            &Self::Int(number) => number.into(),
            Self::Ints(numbers) => numbers[..].into(),
            Self::Array(array) => array.to_tensor(context)?.into(),
            Self::List(items) => {
                let values = items.iter().map(|item| item.to_value(context));
                Value::list(&Type::tensor(), &values.collect::<Result<Stack>>()?)?
            }
            Self::WrappedNumber(number) => Tensor::wrapped_number(number)?.into(),
            Self::Weight(weight) => weight.lend(context)?.into(),
            Self::Image(image) => image.to_tensor()?.into(),
            Self::Other(value) => value.clone(),
        })
    }

    /// An array of float32.
    pub fn as_array(&self) -> Option<&Array> {
        self.as_any_array().filter(|array| array.is_float())
    }

    /// An array of integers or bools.
    pub fn as_integers(&self) -> Option<&Array> {
        self.as_any_array().filter(|array| !array.is_float())
    }

    pub fn as_any_array(&self) -> Option<&Array> {
        match self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    pub fn as_image(&self) -> Option<&Image> {
        match self {
            Self::Image(image) => Some(image),
            _ => None,
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Int(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_other(&self) -> Option<&IValue> {
        match self {
            Self::Other(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_none(&self) -> bool {
        self.as_other().is_some_and(|value| value.tag() == Tag::None)
    }

    pub fn as_ints(&self) -> Option<Ints> {
        match self {
            Self::Ints(numbers) => Some(numbers[..].into()),
            _ => self
                .as_other()
                .filter(|list| list.length() <= MOST_ELEMENTS)?
                .as_ints()
                .map(Ints::from),
        }
    }

    /// The elements of a list that has at most this many. Their memory counts against no limit.
    pub fn elements(&self, most: usize) -> Option<Arc<[Self]>> {
        (self.length() <= most).then_some(())?;
        match self {
            Self::List(items) => Some(items.clone()),
            Self::Ints(numbers) => Some(numbers.iter().copied().map(Self::Int).collect()),
            _ => {
                let list = self.as_other().filter(|value| value.tag() == Tag::List)?;
                Some(list.parts().ok()?.iter().map(|part| Value::from(part).into()).collect())
            }
        }
    }

    /// Of a list.
    pub fn length(&self) -> usize {
        match self {
            Self::List(items) => items.len(),
            Self::Ints(numbers) => numbers.len(),
            _ => self.as_other().map_or(0, IValue::length),
        }
    }

    /// A real number, or a tensor without dimensions that holds one.
    pub fn as_number(&self) -> Option<f64> {
        match self {
            &Self::Int(number) => Some(number as f64),
            Self::Array(array) if array.rank() == 0 => match array.element() {
                ElementType::Float32 => Some(array.floats().get(0).into()),
                ElementType::Int64 => Some(array.elements::<i64>().get(0) as f64),
                _ => None,
            },
            Self::WrappedNumber(value) | Self::Other(value) => value.as_number().or_else(|| {
                let tensor = value.as_tensor().filter(|tensor| {
                    tensor.dtype() == DType::FLOAT64
                        && tensor.host_geometry().is_some_and(|(sizes, ..)| sizes.is_empty())
                });
                tensor?.f_double_value(&[]).ok()
            }),
            _ => None,
        }
    }

    /// The elements of the tensor or tensors that it is.
    pub fn element_count(&self) -> usize {
        match self {
            Self::Array(array) => array.actual().count(),
            Self::Weight(weight) => weight.layout.count(),
            Self::List(items) => {
                items.iter().map(Self::element_count).fold(0, usize::saturating_add)
            }
            Self::Other(value) => {
                value.as_tensor().and_then(|tensor| tensor.element_count().ok()).unwrap_or(0)
            }
            _ => 0,
        }
    }
}
