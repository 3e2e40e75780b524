//! Finds out whether a method changes state that outlives the call.
//!
//! libtorch's alias analysis cannot tell: to it, whatever has been in a list may be an attribute.

use std::collections::{HashMap, HashSet};

use super::Prepared;
use crate::Result;
use crate::torch::{Block, Graph, Module, Node, Parameter, Type, TypeKind, Wire};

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

impl Effects {
    pub(super) fn of(graph: &Graph, module: &Module) -> Result<Self> {
        let mut effects = Self::default();
        let mut pending = effects.add(graph.body())?;
        let mut followed = HashSet::new();
        // A call that is not inlined may reach any method of that name.
        while let Some(name) = pending.pop() {
            if !followed.insert(name.clone()) {
                continue;
            }
            let mut is_script = false;
            module.for_each_function(|function| {
                if function.name() == name {
                    is_script = true;
                    pending.extend(effects.add(function.inlined()?.body())?);
                }
                Ok(())
            })?;
            effects.writes_state |= !is_script;
        }
        effects.calls_out = !followed.is_empty();
        Ok(effects)
    }

    /// Returns the names of the methods and functions that `body` calls.
    fn add(&mut self, body: &Block) -> Result<Vec<String>> {
        let mut nodes = Vec::new();
        reachable_in_eval(body, &mut nodes);
        let ties = ties_to_state(body, &nodes);
        let is_state = |wire: &Wire| ties.get(wire) == Some(&Tie::Is);
        let mut callees = Vec::new();
        for node in nodes {
            match node.kind() {
                "prim::SetAttr" => {
                    self.assigned.insert(node.member()?.into());
                    self.writes_state |= node.input(0).is_some_and(is_state);
                }
                "prim::CallMethod" => callees.push(node.member()?.into()),
                "prim::CallFunction" => {
                    let function = node.input(0).map(|function| function.producer().member());
                    callees.push(function.and_then(Result::ok).unwrap_or_default().into());
                }
                kind => self.fills_thread_caches |= kind.contains("conv") || kind.contains("lstm"),
            }
            for written in node.written_inputs().filter(|wire| is_state(wire)) {
                self.writes_state = true;
                self.writes_tensors |= written.type_of().kind() == TypeKind::Tensor;
            }
        }
        Ok(callees)
    }
}

/// The analysis assumes eval mode, which a model that assigns to `training` can leave.
pub(super) fn reconcile(methods: &mut [&mut Prepared]) {
    if methods.iter().any(|method| method.effects.assigned.contains("training")) {
        for Prepared { effects, .. } in methods {
            (effects.writes_state, effects.writes_tensors) = (true, true);
        }
    }
}

fn reachable_in_eval<'g>(block: &'g Block, nodes: &mut Vec<&'g Node>) {
    for node in block.exit().followers() {
        nodes.push(node);
        let only_in_training =
            node.kind() == "prim::If" && node.input(0).is_some_and(is_false_in_eval);
        for block in node.blocks().skip(only_in_training.into()).chain(node.subgraph()) {
            reachable_in_eval(block, nodes);
        }
    }
}

/// Recognises `self.training`, and `self.training and ...`.
fn is_false_in_eval(condition: &Wire) -> bool {
    let node = condition.producer();
    match node.kind() {
        "prim::GetAttr" => {
            node.member().is_ok_and(|name| name == "training")
                && node.input(0).is_some_and(|owner| owner.type_of().is_module())
        }
        "prim::If" if node.output().is_some() => {
            let otherwise = node.blocks().nth(1).and_then(|block| block.exit().input(0));
            node.input(0).is_some_and(is_false_in_eval) && otherwise.is_some_and(is_false_in_eval)
        }
        _ => condition.constant().and_then(|value| value.as_bool()) == Some(false),
    }
}

/// How a value relates to lasting state.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Tie {
    /// A container of the call's own, with state in it.
    Holds,
    Is,
}

fn ties_to_state<'g>(body: &'g Block, nodes: &[&'g Node]) -> HashMap<&'g Wire, Tie> {
    let mut ties = Ties::default();
    body.inputs().for_each(|input| ties.raise(input, tie_of_input(input.type_of())));
    loop {
        ties.changed = false;
        let mut state_was_stored = false;
        for node in nodes {
            ties.follow(node);
            let stores = node.kind() == "prim::SetAttr" || node.written_inputs().any(is_container);
            state_was_stored |=
                stores && node.inputs().skip(1).any(|input| ties.of(input).is_some());
        }
        // The container may have other names, so any of them may hold state now.
        if state_was_stored {
            let outputs = nodes.iter().flat_map(|node| node.outputs()).chain(body.inputs());
            outputs
                .filter(|wire| is_container(wire))
                .for_each(|wire| ties.raise(wire, Some(Tie::Holds)));
        }
        if !ties.changed {
            return ties.found;
        }
    }
}

fn is_container(wire: &Wire) -> bool {
    wire.type_of().kind() != TypeKind::Tensor
}

/// Objects keep their identity between calls. Containers are copied on the way in.
fn tie_of_input(of: &Type) -> Option<Tie> {
    match of.kind() {
        TypeKind::Other | TypeKind::Any => Some(Tie::Is),
        _ => of.contained().into_iter().find_map(tie_of_input).map(|_| Tie::Holds),
    }
}

#[derive(Default)]
struct Ties<'g> {
    found: HashMap<&'g Wire, Tie>,
    changed: bool,
}

impl<'g> Ties<'g> {
    fn of(&self, wire: &Wire) -> Option<Tie> {
        self.found.get(wire).copied()
    }

    fn raise(&mut self, wire: &'g Wire, tie: Option<Tie>) {
        if let Some(tie) =
            tie.filter(|&tie| self.of(wire) < Some(tie) && wire.type_of().is_mutable())
        {
            self.found.insert(wire, if is_container(wire) { tie } else { Tie::Is });
            self.changed = true;
        }
    }

    fn pass(&mut self, from: impl Iterator<Item = &'g Wire>, to: impl Iterator<Item = &'g Wire>) {
        from.zip(to).for_each(|(from, to)| self.raise(to, self.of(from)));
    }

    fn follow(&mut self, node: &'g Node) {
        match node.kind() {
            "prim::If" => {
                node.blocks().for_each(|block| self.pass(block.exit().inputs(), node.outputs()))
            }
            "prim::Loop" => {
                for body in node.blocks() {
                    self.pass(node.inputs().skip(2), body.inputs().skip(1));
                    self.pass(body.exit().inputs().skip(1), body.inputs().skip(1));
                    self.pass(body.inputs().skip(1), node.outputs());
                }
            }
            "prim::Constant" => node.outputs().for_each(|output| self.raise(output, Some(Tie::Is))),
            kind => {
                if let Some(subgraph) = node.subgraph() {
                    self.pass(node.inputs(), subgraph.inputs());
                }
                if node.inputs().any(|input| self.of(input).is_some()) {
                    self.follow_operator(node, kind);
                }
            }
        }
    }

    fn follow_operator(&mut self, node: &'g Node, kind: &str) {
        // `x.add_(weight)` returns `x`, whatever else it read.
        if let Some(written) = node.written_inputs().next().filter(|wire| !is_container(wire)) {
            return node.outputs().for_each(|output| self.raise(output, self.of(written)));
        }
        let may_alias = match node.schema().filter(|_| !kind.starts_with("prim::")) {
            Some(schema) => {
                let from_state = |(parameter, input): (&Parameter, _)| {
                    (parameter.is_aliased() || is_container(input)) && self.of(input).is_some()
                };
                schema.returns().any(|result| result.is_aliased())
                    && schema.parameters().zip(node.inputs()).any(from_state)
            }
            None => !kind.ends_with("Construct"),
        };
        for output in node.outputs() {
            let can_hold_state = output.type_of().contained().into_iter().any(Type::is_mutable);
            let tie = if may_alias { Some(Tie::Is) } else { can_hold_state.then_some(Tie::Holds) };
            self.raise(output, tie);
        }
    }
}
