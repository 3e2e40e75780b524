//! Finds out whether a method changes state that outlives the call.
//!
//! libtorch's alias analysis cannot tell: to it, whatever has been in a list may be an attribute.

use std::collections::HashSet;

use super::ties::{Tie, ties_to_state};
use crate::Result;
use crate::torch::{Block, Graph, Module, Node, TypeKind, Wire};

#[derive(Default)]
pub(crate) struct Effects {
    /// It may change an attribute, or an object that it was given.
    pub writes_state: bool,
    /// It may change such a tensor in place.
    pub writes_tensors: bool,
    /// It reaches oneDNN's per-thread caches.
    pub fills_thread_caches: bool,
    /// It calls code that is not inlined.
    pub(super) calls_out: bool,
    /// The names of the attributes that it assigns to, on any object.
    pub(super) assigned: HashSet<String>,
}

/// Code that is called without being inlined.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Callee {
    name: String,
    is_given_state: bool,
}

impl Effects {
    /// `stays_in_eval` leaves out what runs only in training mode.
    pub(super) fn of(graph: &Graph, module: &Module, stays_in_eval: bool) -> Result<Self> {
        let mut effects = Self::default();
        let mut pending = effects.add(graph.body(), false, stays_in_eval)?;
        let mut followed = HashSet::new();
        while let Some(callee) = pending.pop() {
            if followed.insert(callee.clone()) {
                // The call may reach any function of that name.
                module.for_each_function(|function| {
                    if function.name() == callee.name {
                        pending.extend(effects.add(
                            function.inlined()?.body(),
                            callee.is_given_state,
                            stays_in_eval,
                        )?);
                    }
                    Ok(())
                })?;
            }
        }
        effects.calls_out = !followed.is_empty();
        Ok(effects)
    }

    fn add(
        &mut self,
        body: &Block,
        is_given_state: bool,
        stays_in_eval: bool,
    ) -> Result<Vec<Callee>> {
        let is_false = |condition: &Wire| is_false(condition, stays_in_eval);
        let mut nodes = Vec::new();
        reachable(body, &is_false, &mut nodes);
        let ties = ties_to_state(body, &nodes, is_given_state);
        let is_state = |wire: &Wire| ties.get(wire) == Some(&Tie::Is);
        let mut callees = Vec::new();
        for node in nodes {
            let (kind, first) = (node.kind(), node.input(0));
            let callee = |name: &str| Callee {
                name: name.into(),
                is_given_state: node.inputs().skip(1).any(|input| ties.contains_key(input)),
            };
            match kind {
                "prim::SetAttr" => {
                    self.assigned.insert(node.member()?.into());
                    self.writes_state |= first.is_some_and(is_state);
                }
                // What a C++ class does cannot be seen.
                "prim::CallMethod"
                    if first.is_some_and(|object| {
                        object.type_of().to_string().starts_with("torch.classes.")
                    }) =>
                {
                    self.writes_state |= first.is_some_and(is_state);
                }
                "prim::CallMethod" => callees.push(callee(node.member()?)),
                "prim::CallFunction" => callees.extend(
                    first.and_then(|function| function.producer().member().ok()).map(callee),
                ),
                _ => self.fills_thread_caches |= kind.contains("conv") || kind.contains("lstm"),
            }

            let learns = ["training", "use_input_stats"]
                .into_iter()
                .filter_map(|name| node.argument(name))
                .any(|flag| !is_false(flag));
            let statistics = node.argument("running_mean").filter(|_| learns);
            let writes_elements =
                kind.starts_with("aten::_foreach_") || kind.starts_with("aten::_fused_");
            for written in node.written_inputs().chain(statistics) {
                if is_state(written) || (writes_elements && ties.contains_key(written)) {
                    self.writes_state = true;
                    self.writes_tensors |= writes_elements
                        || matches!(
                            written.type_of().kind(),
                            TypeKind::Tensor | TypeKind::Optional
                        );
                }
            }
        }
        Ok(callees)
    }
}

fn reachable<'g>(block: &'g Block, is_false: &impl Fn(&Wire) -> bool, nodes: &mut Vec<&'g Node>) {
    for node in block.exit().followers() {
        nodes.push(node);
        let skips_first = node.kind() == "prim::If" && node.input(0).is_some_and(is_false);
        for block in node.blocks().skip(skips_first.into()).chain(node.subgraph()) {
            reachable(block, is_false, nodes);
        }
    }
}

/// Recognises `False`, `self.training`, and what is chosen by those, such as `self.training and x`.
fn is_false(condition: &Wire, stays_in_eval: bool) -> bool {
    let node = condition.producer();
    match node.kind() {
        "prim::GetAttr" => {
            stays_in_eval
                && node.member().is_ok_and(|name| name == "training")
                && node.input(0).is_some_and(|owner| owner.type_of().is_module())
        }
        "prim::If" => {
            let position = node.outputs().position(|output| output == condition);
            let otherwise = node.blocks().nth(1).and_then(|block| block.exit().input(position?));
            [node.input(0), otherwise]
                .into_iter()
                .all(|wire| wire.is_some_and(|wire| is_false(wire, stays_in_eval)))
        }
        _ => condition.constant().and_then(|value| value.as_bool()) == Some(false),
    }
}
