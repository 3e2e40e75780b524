//! Lists of sizes and of tensors.

use torchscope_torch::{Error, Kind};

use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::position;

pub(super) fn of_ints(call: Call) -> Option<Item> {
    call.items().map(Item::as_int).collect::<Option<_>>().map(Item::Ints)
}

pub(super) fn of_tensors(call: Call) -> Option<Item> {
    Some(Item::List(call.items().cloned().collect()))
}

pub(super) fn unpack(call: Call) -> Option<Item> {
    let (list, expected) = (call.items().next()?, call.node.outputs.len());
    if list.length() != expected {
        let problem = format!("Expected {expected} elements in a list but found {}", list.length());
        return call.fail(Error::new(Kind::Execution, problem));
    }
    list.elements(expected).map(Item::List)
}

pub(super) fn element(call: Call) -> Option<Item> {
    let index = call.int("idx")?;
    match call.item("list")? {
        Item::Ints(numbers) => Some(Item::Int(numbers[position(index, numbers.len())?])),
        Item::List(items) => Some(items[position(index, items.len())?].clone()),
        _ => None,
    }
}
