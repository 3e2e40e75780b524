//! Arguments on which libtorch's string methods never return.

use torchscope_torch::{Arguments, IValue, Result};

use super::require;

/// An empty text would be found at the same place for ever.
pub(super) fn something_to_find(arguments: &Arguments) -> Result<()> {
    let is_bounded = arguments.int("max").is_some_and(|most| (0..1 << 20).contains(&most));
    let is_empty = arguments.at(1).and_then(IValue::as_bytes) == Some(b"");
    require!(arguments, is_bounded || !is_empty, "the text to look for is empty");
    Ok(())
}

/// `center` takes a negative width for a huge one, and the others overflow on the lowest ones.
pub(super) fn width(arguments: &Arguments) -> Result<()> {
    let least = if arguments.operator == "aten::center" { 0 } else { i64::MIN / 2 };
    require!(arguments, arguments.int("width") >= Some(least), "the width must not be negative");
    Ok(())
}
