//! Lists that libtorch cannot sort.

use torchscope_torch::{Arguments, IValue, Result};

use super::require;

/// Up to this length C++'s sort checks its bounds, whatever the comparisons say.
const SHORT: usize = 16;

/// To reverse the order, libtorch negates "less than". NaN, and two equal tensors, then each come
/// before the other, and C++'s sort runs off the end of the list.
pub(super) fn strict_when_reversed(arguments: &Arguments) -> Result<()> {
    let Some(list) =
        arguments.at(0).filter(|list| arguments.is_true("reverse") && list.length() > SHORT)
    else {
        return Ok(());
    };
    let items = list.parts()?;
    let of_tensor =
        |item: &IValue| item.as_tensor()?.f_reshape([0_i64; 0]).ok()?.f_double_value(&[]).ok();
    let mut of_tensors: Vec<_> = items.iter().filter_map(of_tensor).collect();
    let has_nan = items
        .iter()
        .filter_map(IValue::as_double)
        .chain(of_tensors.iter().copied())
        .any(f64::is_nan);
    require!(arguments, !has_nan, "a list with NaN in it has no order");
    of_tensors.sort_by(f64::total_cmp);
    require!(
        arguments,
        of_tensors.is_sorted_by(|a, b| a < b),
        "equal tensors cannot be sorted in reverse. Sort the list, and then reverse it"
    );
    Ok(())
}
