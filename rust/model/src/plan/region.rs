//! A straight-line part of a method, from its import until it becomes a plan.

use torchscope_graph::{Constant, Graph, Node, Value as Slot};
use torchscope_torch::{Callable, Tag, Value};

use super::item::Item;
use super::operators::{self, Kernel};

#[derive(Default)]
pub(crate) struct Region {
    pub(super) graph: Graph,
    /// A place for each of the graph's values.
    pub(super) constants: Vec<Option<Item>>,
    /// libtorch's operator for each node, by its origin.
    pub(super) originals: Vec<Option<Callable>>,
}

impl Region {
    /// A value that a node will make.
    pub fn add_variable(&mut self) -> Slot {
        self.constants.push(None);
        Slot(self.constants.len() - 1)
    }

    pub fn add_input(&mut self) -> Slot {
        let slot = self.add_variable();
        self.graph.inputs.push(slot);
        slot
    }

    pub fn add_output(&mut self, slot: Slot) {
        self.graph.outputs.push(slot);
    }

    /// A tensor's elements may still change. A list's do not.
    pub fn add_constant(&mut self, value: Value) -> Slot {
        match describe(&value) {
            Constant::Ints(numbers) => {
                self.add_item(Item::Ints(numbers[..].into()), Constant::Ints(numbers))
            }
            constant => self.add_item(value.into(), constant),
        }
    }

    /// A number that stands for a tensor.
    pub fn add_wrapped_number(&mut self, number: Value) -> Slot {
        let constant = describe(&number);
        self.add_item(Item::WrappedNumber(number), constant)
    }

    fn add_item(&mut self, item: Item, constant: Constant) -> Slot {
        let slot = self.add_variable();
        self.constants[slot.0] = Some(item);
        self.graph.constants.insert(slot, constant);
        slot
    }

    pub fn add_node(&mut self, node: Node) {
        self.graph.nodes.push(Node { origin: self.graph.nodes.len(), ..node });
    }

    /// Takes libtorch's operator for each node. Only one whose kernel takes any arguments has none.
    pub fn set_originals(&mut self, originals: Vec<Option<Callable>>) {
        self.originals = originals;
    }

    /// Fuses nodes. Returns false if no kernel would compute anything, so that a plan gains nothing.
    pub fn optimize(&mut self) -> bool {
        torchscope_graph::optimize(&mut self.graph, &operators::role);
        let computes = |node| Kernel::of(&self.graph, node).is_some_and(|kernel| kernel.computes());
        self.graph.nodes.iter().any(|node| !node.parts.is_empty() || computes(node))
    }
}

fn describe(value: &Value) -> Constant {
    let known = match value.tag() {
        Tag::None => Some(Constant::None),
        Tag::Bool => value.as_bool().map(Constant::Bool),
        Tag::Int => value.as_int().map(Constant::Int),
        Tag::Double => value.as_double().map(Constant::Float),
        Tag::String => {
            value.as_bytes().map(|text| Constant::Text(String::from_utf8_lossy(text).into()))
        }
        // An empty list keeps its own type of element.
        Tag::List => value.as_ints().filter(|numbers| !numbers.is_empty()).map(Constant::Ints),
        Tag::Tensor => value
            .as_tensor()
            .and_then(|tensor| Some(Constant::Tensor { rank: tensor.host_geometry()?.0.len() })),
        _ => None,
    };
    known.unwrap_or(Constant::Other)
}
