//! Operators that make integers from a few numbers: ranges, fills and running sums.

use torchscope_kernels::ElementType::{Bool, Float32, Int64};
use torchscope_kernels::{Dims, IntegerFunction};

use super::copies::{is_ordinary_on_cpu, wanted_type};
use super::integers::{Operand, apply};
use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::Layout;

/// libtorch takes longer ones, on all of its threads.
const MOST_TERMS: usize = 1 << 16;

pub(super) fn arange(call: Call) -> Option<Item> {
    (is_ordinary_on_cpu(call)? && wanted_type(call, Int64)? == Int64).then_some(())?;
    let (start, end) = (call.optional("start", Call::int)?.unwrap_or(0), call.int("end")?);
    call.optional("step", Call::int)?.is_none_or(|step| step == 1).then_some(())?;
    let count =
        usize::try_from(end.checked_sub(start)?).ok().filter(|&count| count <= MOST_TERMS)?;
    Array::of_integers(Layout::row_major(&[count]), start..end).map(Item::Array)
}

/// Along the last dimension.
pub(super) fn cumsum(call: Call) -> Option<Item> {
    let input =
        call.item("self")?.as_integers().filter(|own| own.actual().count() <= MOST_TERMS)?;
    let is_usual = input.actual().axis(call.int("dim")?)? + 1 == input.rank()
        && wanted_type(call, Int64)? == Int64;
    let (layout, columns) = (Layout::row_major(input.sizes()), *input.sizes().last()?);
    let terms = is_usual.then(|| {
        apply(call, IntegerFunction::Copy, &[Operand::Array(input)], Int64, layout.clone())
    })??;
    let sums =
        terms.as_integers()?.elements::<i64>().iter().enumerate().scan(0_i64, |sum, (at, term)| {
            *sum = if at % columns == 0 { term } else { sum.wrapping_add(term) };
            Some(*sum)
        });
    Array::of_integers(layout, sums).map(Item::Array)
}

/// `new_ones`, `zeros_like` and their kin.
pub(super) fn filled(call: Call) -> Option<Item> {
    let (model, operator) = (call.any_array("self")?, &call.node.operator);
    let element = wanted_type(call, model.element()).filter(|&element| element != Float32)?;
    (is_ordinary_on_cpu(call)? && call.lacks("memory_format")).then_some(())?;
    let value = match call.has("fill_value") {
        true => call
            .int("fill_value")
            .filter(|&value| element != Bool && i32::try_from(value).is_ok())?,
        false => operator.contains("ones").into(),
    };
    let layout = match call.optional("size", Call::ints)? {
        Some(sizes) => Layout::row_major(
            &sizes.iter().map(|&size| size.try_into().ok()).collect::<Option<Dims>>()?,
        ),
        None => model.nominal().of_copy(),
    };
    apply(call, IntegerFunction::Copy, &[Operand::Number(value)], element, layout)
}
