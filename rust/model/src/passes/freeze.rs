//! Finds the attributes that no method assigns to, whose values are known at load.

use std::collections::{HashMap, HashSet};

use torchscope_torch::{Graph, GraphValue, IValue, Node, Result, Tag, Tensor, Value};

use super::patterns::constant_value;
use crate::footprint::Footprint;

/// An attribute that a graph reads, and its value at load time.
struct Read<'g> {
    operand: &'g GraphValue,
    value: Value,
    /// No method assigns to it.
    is_fixed: bool,
}

/// Replaces those that are not tensors or containers with constants, and folds what follows from them.
pub(super) fn scalars(graph: &mut Graph, root: &IValue, assigned: &HashSet<String>) -> Result<()> {
    for Read { operand, value, is_fixed } in reads(graph, root, assigned)? {
        if is_fixed
            && matches!(value.tag(), Tag::None | Tag::Bool | Tag::Int | Tag::Double | Tag::String)
        {
            operand.replace_uses(operand.producer().insert_constant(value)?)?;
        }
    }
    graph.fold_scalars()?;
    graph.sweep()
}

/// Those that are tensors. They stay reads in the graph: libtorch takes a write to a constant for dead code.
pub(super) fn tensors<'g>(
    graph: &'g Graph,
    root: &IValue,
    assigned: &HashSet<String>,
) -> Result<HashMap<&'g GraphValue, Tensor>> {
    let fixed = reads(graph, root, assigned)?.into_iter().filter(|read| read.is_fixed);
    Ok(fixed.filter_map(|read| Some((read.operand, read.value.as_tensor()?))).collect())
}

/// Adds the storages that a graph can reach through the module or its own constants.
pub(super) fn add_exposed(
    graph: &Graph,
    root: &IValue,
    assigned: &HashSet<String>,
    exposed: &mut Footprint,
) -> Result<()> {
    for Read { operand, value, is_fixed } in reads(graph, root, assigned)? {
        let is_looked_into = |&(user, position): &(&Node, usize)| {
            matches!(user.kind(), "prim::GetAttr" | "prim::SetAttr") && position == 0
        };
        if !(is_fixed && operand.type_of().is_module() && operand.uses().iter().all(is_looked_into))
        {
            exposed.add_value(&value);
        }
    }
    let constants = graph.body().walk().into_iter().filter_map(constant_value);
    constants.for_each(|constant| exposed.add_value(&constant));
    Ok(())
}

/// `self`, and every attribute read from it or from a fixed submodule.
fn reads<'g>(graph: &'g Graph, root: &IValue, assigned: &HashSet<String>) -> Result<Vec<Read<'g>>> {
    let own = graph.body().inputs().take(1).map(|operand| Read {
        operand,
        value: root.into(),
        is_fixed: true,
    });
    let mut reads: Vec<_> = own.collect();
    let mut modules: HashMap<&GraphValue, usize> =
        reads.iter().map(|read| (read.operand, 0)).collect();
    for node in graph.body().own_nodes().into_iter().filter(|node| node.kind() == "prim::GetAttr") {
        let (Some(&owner), Some(operand)) =
            (node.input(0).and_then(|owner| modules.get(owner)), node.output())
        else {
            continue;
        };
        let name = node.member()?;
        let read = Read {
            operand,
            value: reads[owner].value.field(name)?,
            is_fixed: !assigned.contains(name),
        };
        if read.is_fixed && operand.type_of().is_module() {
            modules.insert(operand, reads.len());
        }
        reads.push(read);
    }
    Ok(reads)
}
