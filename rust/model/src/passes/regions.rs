//! Takes the straight-line regions out of a TorchScript graph, and leaves one node for each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use torchscope_graph::{self as ours, Argument, Value as Slot};
use torchscope_torch::{
    Block, Callable, Device, Graph, GraphValue, IValue, Node, Result, Stack, Tag, Tensor, TypeKind,
    Value,
};

use super::checkpoints::CHECKPOINT;
use super::freeze;
use super::patterns::called_code;
use super::purity::{given_to, is_only_read, only_reads, operator_in_region};
use crate::plan::{Original, RUN_PLAN, Region, names};

/// The nodes that are left name the regions by their positions in the result. `is_constant` says that
/// the model never writes to its own tensors.
pub(super) fn extract(
    graph: &mut Graph,
    method: &str,
    root: &IValue,
    assigned: &HashSet<String>,
    is_constant: bool,
    device: Device,
) -> Result<Vec<Region>> {
    let tensors = freeze::tensors(graph, root, assigned)?;
    let mut extraction =
        Extraction { graph, method, tensors, is_constant, device, regions: Vec::new() };
    extraction.search(graph.body())?;
    let regions = extraction.regions;
    graph.sweep()?;
    Ok(regions)
}

struct Extraction<'g> {
    graph: &'g Graph,
    method: &'g str,
    /// The attributes that are always the same tensor.
    tensors: HashMap<&'g GraphValue, Tensor>,
    is_constant: bool,
    device: Device,
    regions: Vec<Region>,
}

/// Nodes in order, with what a region calls each.
#[derive(Default)]
struct Members<'g> {
    in_order: Vec<(&'g Node, &'g str)>,
    all: HashSet<&'g Node>,
    /// Those among them on a GPU, where a plan has its own after each step.
    checkpoints: Vec<&'g Node>,
}

/// A region that is being built.
#[derive(Default)]
struct Import<'g> {
    region: Region,
    slots: HashMap<&'g GraphValue, Slot>,
    inputs: Vec<&'g GraphValue>,
}

impl<'g> Extraction<'g> {
    fn search(&mut self, block: &'g Block) -> Result<()> {
        let mut members = Members::default();
        for node in block.nodes().collect::<Vec<_>>() {
            // These depend on no member, so the region can come after them.
            if matches!(node.kind(), "prim::Constant" | "prim::GetAttr") || is_literal(node) {
                continue;
            }
            if node.kind() == CHECKPOINT.kind() && self.device.is_cuda() {
                members.checkpoints.push(node);
            } else if let Some(operator) = operator_in_region(node, &members.all) {
                members.in_order.push((node, operator));
                members.all.insert(node);
                members.all.extend(node.blocks().flat_map(Block::own_nodes));
            } else {
                self.replace(std::mem::take(&mut members), node, block)?;
                node.blocks().try_for_each(|block| self.search(block))?;
            }
        }
        self.replace(members, block.exit(), block)
    }

    /// Puts one node before `end` in the members' place, unless a plan would gain nothing.
    fn replace(&mut self, members: Members<'g>, end: &'g Node, block: &'g Block) -> Result<()> {
        let mut import = Import::default();
        for &(node, operator) in &members.in_order {
            self.add_node(&mut import, node, operator)?;
        }
        let Import { mut region, slots, mut inputs } = import;
        let is_seen =
            |value: &&GraphValue| value.uses().iter().any(|(user, _)| !members.all.contains(user));
        let made = members.in_order.iter().flat_map(|(node, _)| node.outputs());
        let outputs: Vec<_> = made.filter(is_seen).collect();
        outputs.iter().for_each(|output| region.add_output(slots[output]));
        if !region.optimize() {
            return Ok(());
        }

        let original = |&(node, operator): &(&Node, &str)| self.original(node, operator);
        region.set_originals(members.in_order.iter().map(original).collect::<Result<_>>()?);
        inputs.push(end.insert_constant(self.regions.len() as i64)?);
        // It has no source of its own: each step that can fail brings its traceback.
        let node = end.insert_node_for(RUN_PLAN.kind, &inputs, block.exit())?;
        for output in outputs {
            output.replace_uses(node.add_output(output.type_of())?)?;
        }
        members.in_order.iter().for_each(|(node, _)| self.graph.remove(node));
        members.checkpoints.iter().for_each(|node| self.graph.remove(node));
        self.regions.push(region);
        Ok(())
    }

    fn original(&self, node: &Node, operator: &str) -> Result<Original> {
        let needs_none = matches!(operator, names::INT_LIST | names::TENSOR_LIST | names::UNPACK);
        let callable =
            (!needs_none).then(|| Callable::of(node, &given_to(node), self.method).map(Arc::new));
        let is_scalar = |output: &GraphValue| !output.type_of().is_mutable();
        Ok(Original {
            callable: callable.transpose()?,
            returns_new: node.outputs().all(is_scalar)
                || (node.outputs().all(|output| output.type_of().kind() == TypeKind::Tensor)
                    && (0..node.inputs().count()).all(|position| only_reads(node, position))),
            is_random: node.is_random(),
        })
    }

    fn add_node(&self, import: &mut Import<'g>, node: &'g Node, operator: &str) -> Result<()> {
        let mut names: Vec<_> = node
            .schema()
            .iter()
            .flat_map(|schema| schema.parameters())
            .map(|parameter| parameter.name())
            .collect();
        let mut slots = given_to(node)
            .into_iter()
            .map(|value| self.slot_of(import, value))
            .collect::<Result<Vec<_>>>()?;
        if operator == "ConstantChunk" {
            names = vec!["self", "chunks", "dim"];
            for name in &names[1..] {
                slots.push(import.region.add_constant(node.int_attribute(name)?.into()));
            }
        }
        let names = names.into_iter().chain(std::iter::repeat(""));
        let arguments = names.zip(slots).map(|(name, slot)| Argument::new(name, slot)).collect();
        let outputs: Vec<_> = node.outputs().map(|_| import.region.add_variable()).collect();
        import.slots.extend(node.outputs().zip(outputs.iter().copied()));
        import.region.add_node(ours::Node {
            operator: operator.into(),
            arguments,
            outputs,
            ..Default::default()
        });
        Ok(())
    }

    fn slot_of(&self, import: &mut Import<'g>, value: &'g GraphValue) -> Result<Slot> {
        if let Some(&slot) = import.slots.get(value) {
            return Ok(slot);
        }
        let slot = if let Some(tensor) = self.tensors.get(value) {
            import.region.add_constant(tensor.into())
        } else if let Some(number) = wrapped_number(value.producer()) {
            import.region.add_wrapped_number(number)
        } else if let Some(constant) = unchanging(value, self.is_constant)? {
            import.region.add_constant(constant)
        } else {
            import.inputs.push(value);
            import.region.add_input()
        };
        import.slots.insert(value, slot);
        Ok(slot)
    }
}

/// Whether the node only puts constant scalars together.
fn is_literal(node: &Node) -> bool {
    let is_scalar = |item: &GraphValue| {
        item.producer().kind() == "prim::Constant" && !item.type_of().is_mutable()
    };
    let is_list = || node.output().is_some_and(is_only_read) && node.inputs().all(is_scalar);
    (node.kind() == "prim::ListConstruct" && is_list()) || wrapped_number(node).is_some()
}

fn wrapped_number(node: &Node) -> Option<Value> {
    (node.kind() == "torchscope::wrap_number").then(|| node.input(0)?.constant())?
}

/// The value of a constant or a literal, unless it may change. libtorch would take a write for dead
/// code once the graph had no other use of it.
fn unchanging(value: &GraphValue, is_constant: bool) -> Result<Option<Value>> {
    let (maker, of) = (value.producer(), value.type_of());
    if of.kind() == TypeKind::List && is_literal(maker) {
        let items: Stack = maker.inputs().map(GraphValue::constant).collect();
        return Value::list(of.contained()[0], &items).map(Some);
    }
    Ok(value.constant().filter(|constant| match constant.tag() {
        Tag::List => is_only_read(value),
        Tag::Tensor => {
            is_constant || value.uses().into_iter().all(|(user, at)| only_reads(user, at))
        }
        _ => true,
    }))
}

/// A plan that is the first thing that its method does, on the method's own inputs.
pub(crate) struct Opening {
    /// The positions of the plan's inputs among the method's.
    pub inputs: Vec<usize>,
    /// The method does nothing else but return the plan's result.
    pub is_whole: bool,
    /// What follows it only puts results into containers.
    pub is_all_the_work: bool,
    /// What follows it has a loop, and so may take any time.
    pub is_followed_by_loop: bool,
}

impl Opening {
    pub(super) fn of(graph: &Graph) -> Option<Self> {
        let body = graph.body();
        let mut nodes = body.nodes().filter(|node| node.kind() != "prim::Constant");
        let node = nodes.next().filter(|node| node.kind() == RUN_PLAN.kind)?;
        let operands = node.inputs().take(node.inputs().count() - 1);
        let inputs = operands.map(|operand| body.inputs().position(|input| input == operand));
        let rest: Vec<_> = nodes.map(Node::kind).collect();
        let is_all_the_work = rest.iter().all(|&kind| {
            matches!(kind, "prim::TupleConstruct" | "prim::ListConstruct" | "prim::DictConstruct")
        });
        let is_whole = rest.is_empty() && node.outputs().eq(body.exit().inputs());
        let may_loop = |node: &&Node| node.kind() == "prim::Loop" || called_code(node).is_some();
        let is_followed_by_loop = body.walk().iter().any(may_loop);
        Some(Self {
            inputs: inputs.collect::<Option<_>>()?,
            is_whole,
            is_all_the_work,
            is_followed_by_loop,
        })
    }
}
