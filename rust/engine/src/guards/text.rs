//! Arguments on which libtorch's string methods never return.

use super::require;
use crate::Result;
use crate::torch::{Arguments, IValue};

/// An empty text would be found at the same place for ever.
pub(super) fn something_to_find(arguments: &Arguments) -> Result<()> {
    require!(
        arguments,
        arguments.at(1).and_then(IValue::as_bytes) != Some(b""),
        "the text to look for is empty"
    );
    Ok(())
}

/// `center` takes a negative width for a huge one, and the others overflow on the lowest ones.
pub(super) fn width(arguments: &Arguments) -> Result<()> {
    let least = if arguments.operator == "aten::center" { 0 } else { i64::MIN / 2 };
    require!(arguments, arguments.int("width") >= Some(least), "the width must not be negative");
    Ok(())
}
