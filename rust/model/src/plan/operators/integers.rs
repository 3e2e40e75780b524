//! Pointwise operators on integers and bools.
//!
//! Models make their masks and positions with dozens of these, on a few elements each. libtorch takes
//! far longer to reach its kernel than that kernel takes.

use smallvec::SmallVec;
use torchscope_graph::Node;
use torchscope_kernels::ElementType::{self, Bool, Int32, Int64};
use torchscope_kernels::{self as kernels, Elements, IntegerFunction, Typed};
use torchscope_torch::Tag;

use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::{Layout, broadcast};

#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    Array(&'a Array),
    Number(i64),
}

/// Which operands an operator takes, and what type its result has.
#[derive(PartialEq)]
enum Typing {
    /// No bools. The result has the operands' common type.
    Arithmetic,
    /// Bools too. The result has the operands' common type.
    AnyType,
    /// The result is a bool.
    Comparison,
}

impl<'a> Operand<'a> {
    fn of(item: &'a Item) -> Option<Self> {
        match item {
            &Item::Int(number) => Some(Self::Number(number)),
            Item::WrappedNumber(number) if number.tag() == Tag::Int => {
                number.as_int().map(Self::Number)
            }
            _ => item.as_integers().map(Self::Array),
        }
    }

    fn array(self) -> Option<&'a Array> {
        match self {
            Self::Array(array) => Some(array),
            Self::Number(_) => None,
        }
    }
}

pub(super) fn takes(node: &Node) -> bool {
    const OPERATORS: &str = "__and__ __or__ abs add bitwise_and bitwise_not bitwise_or clamp eq ge gt le \
        logical_not lt max maximum min minimum mul ne neg rsub sub where";
    node.argument("self").is_some()
        && OPERATORS.split_whitespace().any(|known| known == node.function())
}

pub(super) fn pointwise(call: Call) -> Option<Item> {
    use IntegerFunction::*;
    use Operand::Number;
    use Typing::{AnyType, Arithmetic, Comparison};
    let read = |name| Operand::of(call.item(name)?);
    let first = read("self")?;
    let both = || Some(SmallVec::from([first, read("other")?]));
    let swapped = || Some(SmallVec::from([read("other")?, first]));
    let is_bool = first.array().is_some_and(|array| array.element() == Bool);
    let is_unscaled = || {
        call.optional("alpha", Call::int).is_some_and(|alpha| alpha.is_none_or(|alpha| alpha == 1))
    };
    let (function, typing, operands): (_, _, SmallVec<_, 3>) = match call.node.function() {
        "abs" => (Abs, Arithmetic, [first].into()),
        "add" if is_unscaled() => (Add, Arithmetic, both()?),
        "sub" if is_unscaled() => (Sub, Arithmetic, both()?),
        "rsub" if is_unscaled() => (Sub, Arithmetic, swapped()?),
        "neg" => (Sub, Arithmetic, [Number(0), first].into()),
        "mul" => (Mul, AnyType, both()?),
        "max" | "maximum" => (Max, Arithmetic, both()?),
        "min" | "minimum" => (Min, Arithmetic, both()?),
        "clamp" => {
            (Clamp, Arithmetic, [first, Number(call.int("min")?), Number(call.int("max")?)].into())
        }
        "__and__" | "bitwise_and" => (And, AnyType, both()?),
        "__or__" | "bitwise_or" => (Or, AnyType, both()?),
        "bitwise_not" if !is_bool => (Sub, Arithmetic, [Number(-1), first].into()),
        "bitwise_not" | "logical_not" => (Equal, Comparison, [first, Number(0)].into()),
        "eq" => (Equal, Comparison, both()?),
        "ne" => (NotEqual, Comparison, both()?),
        "lt" => (Less, Comparison, both()?),
        "le" => (LessOrEqual, Comparison, both()?),
        "gt" => (Less, Comparison, swapped()?),
        "ge" => (LessOrEqual, Comparison, swapped()?),
        "where" => {
            let condition = read("condition")
                .filter(|own| own.array().is_some_and(|own| own.element() == Bool))?;
            (Select, AnyType, [condition, first, read("other")?].into())
        }
        _ => return None,
    };
    let values = &operands[usize::from(function == Select)..];
    let common = common_type(values)?;
    let has_bool = values.iter().filter_map(|own| own.array()).any(|own| own.element() == Bool);
    (typing != Arithmetic || !has_bool).then_some(())?;
    let element = if typing == Comparison { Bool } else { common };
    let layout = result_layout(call, common)?;
    if call.node.is_in_place() {
        let target =
            first.array().filter(|own| own.element() == element && own.actual().is_dense())?;
        (target.sizes() == &layout.sizes[..]).then_some(())?;
        return apply(call, function, &operands, element, target.actual().of_copy());
    }
    apply(call, function, &operands, element, layout)
}

/// `None` where a number would be narrowed, or no operand is a tensor.
fn common_type(operands: &[Operand]) -> Option<ElementType> {
    let arrays = || operands.iter().filter_map(|operand| operand.array());
    let widest = arrays().map(Array::element).max()?;
    // A tensor without dimensions counts as a number does: it widens only a bool.
    let of_dimensioned = arrays().filter(|array| array.rank() > 0).map(Array::element).max();
    (widest != Int64 || of_dimensioned != Some(Int32)).then_some(())?;
    operands.iter().try_fold(widest, |common, operand| match (operand, common) {
        (Operand::Number(_), Bool) => Some(Int64),
        (&Operand::Number(number), Int32) => i32::try_from(number).ok().map(|_| Int32),
        _ => Some(common),
    })
}

/// The layout that libtorch gives the result. An earlier argument has more say in it than a later one.
fn result_layout(call: Call, common: ElementType) -> Option<Layout> {
    let number = Layout::row_major(&[]);
    let mut layouts = SmallVec::<_, 3>::new();
    for name in ["condition", "self", "other"] {
        let Some(item) = call.item(name) else { continue };
        // libtorch first converts such an operand, which would change its strides.
        let is_converted = |array: &&Array| name != "condition" && array.element() != common;
        item.as_integers()
            .filter(is_converted)
            .is_none_or(|own| own.actual().is_dense())
            .then_some(())?;
        layouts.push(item.as_integers().map_or(&number, Array::actual));
    }
    if call.node.operator == "rsub" {
        layouts.reverse();
    }
    let sizes = broadcast(layouts.iter().map(|layout| &layout.sizes[..]))?;
    Layout::row_major(&sizes).is_moderate().then(|| Layout::of_pointwise(&sizes, &layouts))
}

/// A new array with this dense layout, to which the operands are broadcast.
pub(super) fn apply(
    call: Call,
    function: IntegerFunction,
    operands: &[Operand],
    element: ElementType,
    layout: Layout,
) -> Option<Item> {
    let sizes = layout.sizes.clone();
    let strides = |operand: &Operand| match operand {
        Operand::Array(array) => Some(array.actual().expanded(&sizes)?.strides),
        Operand::Number(_) => Some(sizes.iter().map(|_| 0).collect()),
    };
    let strides = operands.iter().map(strides).collect::<Option<SmallVec<kernels::Dims, 3>>>()?;
    let operands: SmallVec<_, 3> = (operands.iter().zip(&strides))
        .map(|(operand, strides)| match operand {
            Operand::Array(array) => array.typed(strides),
            Operand::Number(number) => Typed {
                element: Int64,
                bytes: Elements::from(std::slice::from_ref(number)).cast(),
                strides,
            },
        })
        .collect();
    let fill = |target: kernels::TypedTarget| {
        kernels::map_integers(call.context(), function, &sizes, &operands, target)
    };
    Array::compute_typed(element, layout, fill).map(Item::Array)
}
