//! Replaces reads of attributes that no method assigns to with constants.
//!
//! A frozen tensor is the attribute's own tensor, not a copy, so writes to it still show.

use std::collections::{HashMap, HashSet};

use torchscope_torch::{Graph, IValue, Node, Result, Tag, Value, Wire};

use super::patterns::{CONVOLUTIONS, constant, has_out};
use crate::footprint::Footprint;

/// An attribute that a graph reads, and its value at load time.
struct Read<'g> {
    wire: &'g Wire,
    value: Value,
    /// No method assigns to it.
    is_fixed: bool,
}

pub(super) fn attributes(
    graph: &mut Graph,
    root: &IValue,
    assigned: &HashSet<String>,
) -> Result<()> {
    for Read { wire, value, is_fixed } in reads(graph, root, assigned)? {
        if !is_fixed {
            continue;
        }
        let uses = match value.tag() {
            Tag::None | Tag::Bool | Tag::Int | Tag::Double | Tag::String => wire.uses(),
            Tag::Tensor if value.as_tensor().is_some_and(|tensor| tensor.is_strided()) => {
                wire.uses().into_iter().filter(is_layer_parameter).collect()
            }
            _ => continue,
        };
        let constant = wire.producer().insert_constant(value)?;
        uses.into_iter().try_for_each(|(user, position)| user.replace_input(position, constant))?;
    }
    graph.fold_scalars()?;
    graph.sweep()
}

/// Other uses stay reads of the attribute: libtorch takes a write to a constant for dead code.
fn is_layer_parameter(&(user, position): &(&Node, usize)) -> bool {
    let is_layer = CONVOLUTIONS.contains(&user.kind())
        || matches!(user.kind(), "aten::conv_transpose2d" | "aten::linear" | "aten::batch_norm");
    // A norm in training mode writes to its statistics.
    let learns = constant(user, "training").and_then(|training| training.as_bool()) == Some(true);
    is_layer && position > 0 && !has_out(user) && !learns
}

/// Adds the storages that a frozen graph can still reach through the module.
pub(super) fn add_exposed(
    graph: &Graph,
    root: &IValue,
    assigned: &HashSet<String>,
    exposed: &mut Footprint,
) -> Result<()> {
    for Read { wire, value, is_fixed } in reads(graph, root, assigned)? {
        let is_looked_into = |&(user, position): &(&Node, usize)| {
            matches!(user.kind(), "prim::GetAttr" | "prim::SetAttr") && position == 0
        };
        if !(is_fixed && wire.type_of().is_module() && wire.uses().iter().all(is_looked_into)) {
            exposed.add_value(&value);
        }
    }
    Ok(())
}

/// `self`, and every attribute read from it or from a fixed submodule.
fn reads<'g>(graph: &'g Graph, root: &IValue, assigned: &HashSet<String>) -> Result<Vec<Read<'g>>> {
    let own =
        graph.body().inputs().take(1).map(|wire| Read { wire, value: root.into(), is_fixed: true });
    let mut reads: Vec<_> = own.collect();
    let mut modules: HashMap<&Wire, usize> = reads.iter().map(|read| (read.wire, 0)).collect();
    for node in graph.body().own_nodes().into_iter().filter(|node| node.kind() == "prim::GetAttr") {
        let (Some(&owner), Some(wire)) =
            (node.input(0).and_then(|owner| modules.get(owner)), node.output())
        else {
            continue;
        };
        let name = node.member()?;
        let read = Read {
            wire,
            value: reads[owner].value.field(name)?,
            is_fixed: !assigned.contains(name),
        };
        if read.is_fixed && wire.type_of().is_module() {
            modules.insert(wire, reads.len());
        }
        reads.push(read);
    }
    Ok(reads)
}
