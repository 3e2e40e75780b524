//! An archive's arithmetic on sizes, and its assertions about them.

use smallvec::SmallVec;

use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::scalar::{Function, Scalar};

fn scalar(item: &Item) -> Option<Scalar> {
    item.as_int().map(Scalar::Int).or_else(|| Scalar::of(item.as_other()?))
}

pub(super) fn arithmetic(call: Call) -> Option<Item> {
    let function = Function(call.int("function")? as usize);
    let operands: SmallVec<_, 3> = call.items().skip(1).filter_map(scalar).collect();
    Some(match function.apply(&operands).ok()? {
        Scalar::Int(number) => Item::Int(number),
        other => Item::Other(other.into()),
    })
}

/// libtorch raises the error for one that fails.
pub(super) fn assert_that(call: Call) -> Option<Item> {
    scalar(call.item("condition")?)?.is_true().then(|| Item::Other(true.into()))
}
