//! Finds out whether a method changes state that outlives the call.
//!
//! libtorch's alias analysis cannot tell: to it, whatever has been in a list may be an attribute.
//! This one fails closed: a node that it does not understand writes to all the state it is given.

use std::collections::{HashMap, HashSet};

use torchscope_torch::{Block, Graph, GraphValue, Module, Node, Result, Type, TypeKind};

use super::patterns::{base_kind, called_code, has_unknown_effects};
use super::state_aliases::{StateAlias, alias_of_input, aliases_of_state};
use crate::compute_library;
use crate::plan::fills_thread_caches;

/// The operators that change a list or dict, and not the tensors in it.
const CHANGE_CONTAINER: &str = "Delete _set_item add append clear extend insert mul pop popitem \
    remove reverse setdefault sort update";

#[derive(Default)]
pub(crate) struct Effects {
    /// It may change an attribute, or an object that it was given.
    pub writes_state: bool,
    /// It may change state even if the objects that it is given share nothing with the model.
    pub writes_model: bool,
    /// It changes neither state nor an argument, and does nothing else that can be seen.
    pub is_pure: bool,
    /// It prints, saves or moves the random generator.
    has_side_effects: bool,
    /// It may change such a tensor in place.
    pub writes_tensors: bool,
    /// It may give such a tensor more elements.
    pub resizes_tensors: bool,
    /// It reaches oneDNN's per-thread caches.
    pub fills_thread_caches: bool,
    /// It calls an operator or a class that is not libtorch's own.
    pub uses_extensions: bool,
    /// It calls code that is not inlined.
    pub(super) calls_out: bool,
    /// The names of the attributes that it assigns to, on any object.
    pub(super) assigned: HashSet<String>,
    /// It gives an object to a node that is not understood.
    pub(super) assigns_anything: bool,
}

/// Code that is called without being inlined.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Callee {
    name: String,
    /// How each argument relates to state.
    given: Vec<Option<StateAlias>>,
}

impl Effects {
    /// `stays_in_eval` leaves out what runs only in training mode.
    pub(super) fn of(graph: &Graph, module: &Module, stays_in_eval: bool) -> Result<Self> {
        let assuming = |is_state: &dyn Fn(usize, &Type) -> Option<StateAlias>| {
            let inputs = graph.body().inputs().enumerate();
            let given: Vec<_> = inputs.map(|(at, input)| is_state(at, input.type_of())).collect();
            Self::given(graph, module, &given, stays_in_eval)
        };
        let mut effects = assuming(&|_, of| alias_of_input(of))?;
        if effects.writes_state {
            let only_self = |at, _: &Type| (at == 0).then_some(StateAlias::Direct);
            effects.writes_model = assuming(&only_self)?.writes_state;
        } else if !effects.has_side_effects && !effects.uses_extensions {
            effects.is_pure = !assuming(&|_, _| Some(StateAlias::Direct))?.writes_state;
        }
        Ok(effects)
    }

    /// `given` says how each of the graph's inputs relates to state.
    fn given(
        graph: &Graph,
        module: &Module,
        given: &[Option<StateAlias>],
        stays_in_eval: bool,
    ) -> Result<Self> {
        let mut effects = Self::default();
        let mut pending = effects.add(graph.body(), given, stays_in_eval)?;
        let mut followed = HashSet::new();
        while let Some(callee) = pending.pop() {
            if followed.insert(callee.clone()) {
                // The call may reach any function of that name.
                module.for_each_function(|function| {
                    if function.name() == callee.name {
                        pending.extend(effects.add(
                            function.inlined()?.body(),
                            &callee.given,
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

    pub(super) fn may_assign(&self, attribute: &str) -> bool {
        self.assigns_anything || self.assigned.contains(attribute)
    }

    fn add(
        &mut self,
        body: &Block,
        given: &[Option<StateAlias>],
        stays_in_eval: bool,
    ) -> Result<Vec<Callee>> {
        let is_false = |condition: &GraphValue| is_false(condition, stays_in_eval);
        let mut nodes = Vec::new();
        reachable(body, &is_false, &mut nodes);
        let state_aliases = aliases_of_state(body, &nodes, given);
        let mut callees = Vec::new();
        for node in nodes {
            let kind = node.kind();
            self.fills_thread_caches |= fills_thread_caches(kind);
            self.has_side_effects |=
                matches!(kind, "prim::Print" | "aten::save" | "aten::manual_seed")
                    || draws_numbers(node, &is_false);
            self.uses_extensions |=
                !is_libtorchs(node) || (kind == "prim::CallMethod" && is_opaque(node));
            if kind == "prim::SetAttr" {
                self.assigned.insert(node.member()?.into());
                self.writes_state |= node.input(0).and_then(|owner| state_aliases.get(owner))
                    == Some(&StateAlias::Direct);
            } else if is_opaque(node) {
                self.add_unknown(node, &state_aliases);
            } else {
                callees.extend(Callee::of(node, &state_aliases));
                self.add_writes(node, &state_aliases, &is_false);
            }
        }
        Ok(callees)
    }

    fn add_unknown(&mut self, node: &Node, state_aliases: &HashMap<&GraphValue, StateAlias>) {
        for input in node.inputs().filter(|input| state_aliases.contains_key(input)) {
            self.writes_state = true;
            // What a C++ class keeps is its own, and no result shares it.
            if !is_native_object(input) {
                (self.writes_tensors, self.resizes_tensors) = (true, true);
                self.assigns_anything |= input.type_of().has_objects();
            }
        }
    }

    fn add_writes(
        &mut self,
        node: &Node,
        state_aliases: &HashMap<&GraphValue, StateAlias>,
        is_false: &impl Fn(&GraphValue) -> bool,
    ) {
        let name = base_kind(node).trim_start_matches("aten::");
        let changes_container = CHANGE_CONTAINER.split(' ').any(|known| known == name);
        for written in node.written_inputs().chain(undeclared_writes(node, is_false)) {
            let is_collection = matches!(written.type_of().kind(), TypeKind::List | TypeKind::Dict);
            match state_aliases.get(written) {
                Some(StateAlias::Direct) if is_collection && changes_container => {
                    self.writes_state = true
                }
                Some(_) if !(is_collection && changes_container) => {
                    (self.writes_state, self.writes_tensors) = (true, true);
                    // An operator resizes its `out` arguments to fit.
                    self.resizes_tensors |=
                        name.contains("resize") || name == "set" || node.input(0) != Some(written);
                }
                _ => {}
            }
        }
    }
}

impl Callee {
    fn of(node: &Node, state_aliases: &HashMap<&GraphValue, StateAlias>) -> Option<Self> {
        let name = called_code(node)?;
        let mut given: Vec<_> =
            node.inputs().map(|input| state_aliases.get(input).copied()).collect();
        match node.kind() {
            "prim::CallFunction" => _ = given.remove(0),
            // Any two of the list's elements are compared.
            "aten::sort" | "aten::sorted" => given = vec![given[0].map(|_| StateAlias::Direct); 2],
            _ => {}
        }
        Some(Self { name: name.into(), given })
    }
}

/// Dropout, which some layers have built in, counts only if it may be switched on.
fn draws_numbers(node: &Node, is_false: &impl Fn(&GraphValue) -> bool) -> bool {
    let is_off =
        ["train", "training"].into_iter().filter_map(|name| node.argument(name)).any(is_false);
    // A scripted attention layer computes its rate, which is 0 in eval mode.
    let has_no_rate = node.argument("dropout_p").is_some_and(|rate| {
        rate.constant().and_then(|rate| rate.as_double()).is_none_or(|rate| rate == 0.0)
    });
    node.is_random() && !is_off && !has_no_rate
}

fn is_native_object(value: &GraphValue) -> bool {
    value.type_of().to_string().starts_with("torch.classes.")
}

fn is_libtorchs(node: &Node) -> bool {
    ["aten::", "prim::", "quantized::", "sparse::", "torchscope::"]
        .iter()
        .any(|namespace| node.kind().starts_with(namespace))
}

/// Whether nothing can be known of what a node does to its inputs.
fn is_opaque(node: &Node) -> bool {
    if called_code(node).is_some() {
        return node.input(0).is_some_and(is_native_object);
    }
    // A schema marks no write to an object. Most of libtorch's own operators only read their packed weights.
    let may_write = !is_libtorchs(node) || compute_library::writes_to_weights(node.kind());
    has_unknown_effects(node)
        || (may_write && node.inputs().any(|input| input.type_of().has_objects()))
}

/// The inputs that one of libtorch's operators may write to, although its schema does not say so.
pub(super) fn undeclared_writes<'g>(
    node: &'g Node,
    is_false: &impl Fn(&GraphValue) -> bool,
) -> Vec<&'g GraphValue> {
    let is_off = |flag| node.argument(flag).is_some_and(is_false);
    let learns = !(is_off("training") || is_off("use_input_stats") || node.kind().contains("_no_"));
    let statistics =
        ["running_mean", "running_var"].map(|name| node.argument(name).filter(|_| learns));
    let in_place =
        node.input(0).filter(|_| node.argument("inplace").is_some() && !is_off("inplace"));
    // These make a tensor share another's storage, so a later write to it goes unseen.
    let shared = node.input(1).filter(|_| matches!(node.kind(), "aten::set_" | "aten::set_data"));
    statistics.into_iter().chain([in_place, shared]).flatten().collect()
}

fn reachable<'g>(
    block: &'g Block,
    is_false: &impl Fn(&GraphValue) -> bool,
    nodes: &mut Vec<&'g Node>,
) {
    for node in block.exit().followers() {
        nodes.push(node);
        let skips_first = node.kind() == "prim::If" && node.input(0).is_some_and(is_false);
        for block in node.blocks().skip(skips_first.into()).chain(node.subgraph()) {
            reachable(block, is_false, nodes);
        }
    }
}

/// Recognises `False`, `self.training`, and what is chosen by those, such as `self.training and x`.
pub(super) fn is_false(condition: &GraphValue, stays_in_eval: bool) -> bool {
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
                .all(|operand| operand.is_some_and(|operand| is_false(operand, stays_in_eval)))
        }
        _ => condition.constant().and_then(|value| value.as_bool()) == Some(false),
    }
}
