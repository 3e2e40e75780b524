//! Questions about a tensor that need none of its elements, so that it stays as it lies.

use torchscope_torch::Device;

use crate::plan::call::Call;
use crate::plan::item::Item;

pub(super) fn size(call: Call) -> Option<Item> {
    let layout = call.any_array("self")?.actual();
    Some(match call.has("dim") {
        true => Item::Int(layout.sizes[layout.axis(call.int("dim")?)?] as i64),
        false => Item::Ints(layout.sizes.iter().map(|&size| size as i64).collect()),
    })
}

pub(super) fn property(call: Call) -> Option<Item> {
    let array = call.items().next()?.as_any_array()?;
    Some(match call.node.operator.as_str() {
        "device" => Item::Other(Device::CPU.into()),
        "dim" => Item::Int(array.rank() as i64),
        "dtype" => Item::Int(array.dtype().0.into()),
        _ => Item::Int(array.actual().count() as i64),
    })
}

pub(super) fn wrap_number(call: Call) -> Option<Item> {
    call.item("number")?.to_value(call.context()).ok().map(Item::WrappedNumber)
}

/// Passes over a branch that raises an exception, unless it is taken.
pub(super) fn check(call: Call) -> Option<Item> {
    let raises_on = call.node.operator == "raise_if";
    (call.items().next()?.as_other()?.as_bool()? != raises_on).then(|| Item::List([].into()))
}
