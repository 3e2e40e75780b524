//! A straight-line part of a method, from its import until it becomes a plan.

use std::sync::Arc;

use torchscope_graph::{Constant, Graph, Node, Value as Slot};
use torchscope_torch::{Callable, Tag, Value};

use super::item::Item;
use super::operators::{self, Kernel};

#[derive(Default)]
pub(crate) struct Region {
    pub(super) graph: Graph,
    /// A place for each of the graph's values.
    pub(super) constants: Vec<Option<Item>>,
    /// By each node's origin.
    pub(super) originals: Vec<Original>,
}

/// A node as libtorch has it.
pub(crate) struct Original {
    /// Absent if the node's kernel takes any arguments.
    pub callable: Option<Arc<Callable>>,
    /// Whether no result shares memory with an input.
    pub returns_new: bool,
    pub is_random: bool,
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
        let slot = self.add_variable();
        self.set_constant(slot, value);
        slot
    }

    /// A number that stands for a tensor.
    pub fn add_wrapped_number(&mut self, number: Value) -> Slot {
        let slot = self.add_constant(number.clone());
        self.constants[slot.0] = Some(Item::WrappedNumber(number));
        slot
    }

    pub(super) fn set_constant(&mut self, slot: Slot, value: Value) {
        let constant = describe(&value);
        self.constants[slot.0] = Some(match &constant {
            Constant::Ints(numbers) => Item::Ints(numbers[..].into()),
            _ => value.into(),
        });
        self.graph.constants.insert(slot, constant);
    }

    pub fn add_node(&mut self, node: Node) {
        self.graph.nodes.push(Node { origin: self.graph.nodes.len(), ..node });
    }

    pub fn set_originals(&mut self, originals: Vec<Original>) {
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
            .filter(|tensor| {
                tensor.host_geometry().is_some()
                    || (tensor.device().is_cuda() && tensor.is_strided())
            })
            .map(|tensor| Constant::Tensor { rank: tensor.dim() }),
        _ => None,
    };
    known.unwrap_or(Constant::Other)
}
