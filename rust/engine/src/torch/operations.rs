//! Tensor operations that `tch` lacks, or cannot report the failure of.
//!
//! An operator that takes a `tch::Scalar` panics if it fails, because dropping the scalar unwraps
//! the pending error. clippy.toml bars those.

use super::{DType, IValue, Operator, Tensor, Value};
use crate::Result;

#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Tensor {
    /// A copy with a storage of its own.
    pub(crate) fn duplicate(&self) -> Result<Self> {
        static CLONE: Operator = Operator::new("aten::clone");
        CLONE.tensor([self.into(), Value::none()])
    }

    /// The same values, contiguous in one layout or the other.
    pub(crate) fn in_layout(&self, channels_last: bool) -> Result<Self> {
        static CONTIGUOUS: Operator = Operator::new("aten::contiguous");
        if !self.is_strided() {
            return Ok(self.clone());
        }
        let memory_format: i64 = if channels_last && self.sizes()?.len() == 4 { 2 } else { 0 };
        CONTIGUOUS.tensor([self.into(), memory_format.into()])
    }

    /// Whether [`Self::in_layout`] would have nothing to do to make a strided image channels-last.
    pub(crate) fn is_channels_last(&self) -> Result<bool> {
        Ok(Self::from(self.f_permute([0, 2, 3, 1])?).is_plain())
    }

    /// The largest absolute value of a tensor of real numbers that is not empty. NaN if any is NaN.
    pub(crate) fn largest_magnitude(&self) -> Result<f64> {
        // Reducing a tensor that is not contiguous would copy it first.
        let mut axes: Vec<i64> = (0..self.sizes()?.len() as i64).collect();
        let strides = self.stride();
        axes.sort_by_key(|&axis| -strides[axis as usize]);
        let (least, most) = self.f_permute(axes)?.f_aminmax(None, false)?;
        Ok(least.f_double_value(&[])?.abs().max(most.f_double_value(&[])?.abs()))
    }

    /// Whether both have the same shape and values. NaN equals NaN here.
    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        self.sizes().ok() == other.sizes().ok()
            && self.f_allclose(other, 0.0, 0.0, true).unwrap_or(false)
    }

    pub(crate) fn is_all_finite(&self) -> Result<bool> {
        Ok(self.f_isfinite()?.f_all()?.f_int64_value(&[])? != 0)
    }

    pub(crate) fn has_true(&self) -> Result<bool> {
        Ok(self.f_any()?.f_int64_value(&[])? != 0)
    }

    /// Whether this is an ordinary tensor of a dtype that indices can have.
    pub(crate) fn is_indices(&self) -> bool {
        self.is_strided() && matches!(self.dtype(), DType::INT32 | DType::INT64)
    }

    /// The elements of a tensor of integers on any device, in logical order.
    pub(crate) fn integers(&self) -> Result<Vec<i64>> {
        if self.is_plain() && self.dtype() == DType::INT64 {
            return self.to_vec();
        }
        let on_host = self.f_to_device(tch::Device::Cpu)?.f_to_kind(tch::Kind::Int64)?;
        Self::from(on_host.f_contiguous()?).to_vec()
    }

    /// An element of a tensor of integers that is not in `0..size`, if there is one.
    pub(crate) fn index_outside(&self, size: i64) -> Result<Option<i64>> {
        if self.element_count()? == 0 {
            return Ok(None);
        }
        let (least, most) = self.f_aminmax(None, false)?;
        let extremes = [least.f_int64_value(&[])?, most.f_int64_value(&[])?];
        Ok(extremes.into_iter().find(|index| !(0..size).contains(index)))
    }

    /// The size of a dimension, which counts from the end if it is negative.
    pub(crate) fn size_along(&self, dim: i64) -> Option<i64> {
        let sizes = self.sizes().ok()?;
        let axis = if dim < 0 { dim + sizes.len() as i64 } else { dim };
        sizes.get(usize::try_from(axis).ok()?).copied()
    }

    pub(crate) fn with_tensor(&self, operation: Arithmetic, other: &Self) -> Result<Self> {
        let result = match operation {
            Arithmetic::Add => self.f_add(other),
            Arithmetic::Subtract => self.f_sub(other),
            Arithmetic::Multiply => self.f_mul(other),
            Arithmetic::Divide => self.f_div(other),
        };
        Ok(result?.into())
    }

    pub(crate) fn with_number(&self, operation: Arithmetic, number: &IValue) -> Result<Self> {
        static ADD: Operator = Operator::new("aten::add.Scalar");
        static SUBTRACT: Operator = Operator::new("aten::sub.Scalar");
        static MULTIPLY: Operator = Operator::new("aten::mul.Scalar");
        static DIVIDE: Operator = Operator::new("aten::div.Scalar");
        let (operator, alpha) = match operation {
            Arithmetic::Add => (&ADD, Some(1_i64)),
            Arithmetic::Subtract => (&SUBTRACT, Some(1)),
            Arithmetic::Multiply => (&MULTIPLY, None),
            Arithmetic::Divide => (&DIVIDE, None),
        };
        operator.tensor([self.into(), number.into()].into_iter().chain(alpha.map(Value::from)))
    }
}
