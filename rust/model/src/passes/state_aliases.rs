//! Follows a model's lasting state through a graph, to find every value that may be part of it.

use std::collections::HashMap;

use torchscope_torch::{Block, GraphValue, Node, Parameter, Type, TypeKind};

use super::fresh::{declares_its_aliases, is_product};
use super::patterns::{called_code, is_none};

/// How a value relates to lasting state.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd)]
pub(super) enum StateAlias {
    /// A container of the call's own, with state in it.
    Container,
    /// The state itself, a part of it, or a view of one of its tensors.
    Direct,
}

/// `given` says how the first of the body's inputs relate to state.
pub(super) fn aliases_of_state<'g>(
    body: &'g Block,
    nodes: &[&'g Node],
    given: &[Option<StateAlias>],
) -> HashMap<&'g GraphValue, StateAlias> {
    let mut state_aliases = Aliases::default();
    body.inputs().zip(given).for_each(|(input, &alias)| state_aliases.raise(input, alias));
    loop {
        state_aliases.changed = false;
        let mut state_was_stored = false;
        for node in nodes {
            state_aliases.follow(node);
            let stores = node.kind() == "prim::SetAttr" || node.written_inputs().any(is_container);
            state_was_stored |=
                stores && node.inputs().skip(1).any(|input| state_aliases.of(input).is_some());
            state_was_stored |= called_code(node).is_some() && node.inputs().any(can_hold_state);
        }
        // The container may have other names, so any of them may hold state now.
        if state_was_stored {
            let outputs = nodes.iter().flat_map(|node| node.outputs()).chain(body.inputs());
            outputs
                .filter(|value| can_hold_state(value))
                .for_each(|value| state_aliases.raise(value, Some(StateAlias::Container)));
        }
        if !state_aliases.changed {
            return state_aliases.found;
        }
    }
}

/// Such a parameter, as the default of `dict.get`, may come back with no mark in the schema.
fn is_generic(parameter: &Parameter) -> bool {
    parameter.type_of().kind() == TypeKind::Other
}

fn is_container(value: &GraphValue) -> bool {
    value.type_of().kind() != TypeKind::Tensor
}

/// Whether a value could refer to the model's state. Lists of integers never do.
fn can_hold_state(value: &GraphValue) -> bool {
    let of = value.type_of();
    of.is_open() || of.contained().into_iter().any(Type::is_mutable)
}

/// How a method's argument relates to state. Objects keep their identity between calls, whereas
/// containers are copied on the way in.
pub(super) fn alias_of_input(of: &Type) -> Option<StateAlias> {
    match of.kind() {
        TypeKind::Other | TypeKind::Any => Some(StateAlias::Direct),
        _ => of.contained().into_iter().find_map(alias_of_input).map(|_| StateAlias::Container),
    }
}

#[derive(Default)]
struct Aliases<'g> {
    found: HashMap<&'g GraphValue, StateAlias>,
    changed: bool,
}

impl<'g> Aliases<'g> {
    fn of(&self, value: &GraphValue) -> Option<StateAlias> {
        self.found.get(value).copied()
    }

    fn raise(&mut self, value: &'g GraphValue, alias: Option<StateAlias>) {
        if let Some(alias) =
            alias.filter(|&alias| self.of(value) < Some(alias) && value.type_of().is_mutable())
        {
            self.found.insert(value, if is_container(value) { alias } else { StateAlias::Direct });
            self.changed = true;
        }
    }

    fn pass(
        &mut self,
        from: impl Iterator<Item = &'g GraphValue>,
        to: impl Iterator<Item = &'g GraphValue>,
    ) {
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
            "prim::Constant" => node
                .outputs()
                .filter(|output| !is_none(output))
                .for_each(|output| self.raise(output, Some(StateAlias::Direct))),
            // Code that is not inlined may return a constant of its own.
            _ if called_code(node).is_some() => {
                node.outputs().for_each(|output| self.raise(output, Some(StateAlias::Direct)))
            }
            kind => {
                if let Some(subgraph) = node.subgraph() {
                    self.pass(node.inputs(), subgraph.inputs());
                    self.pass(subgraph.exit().inputs(), node.outputs());
                }
                if node.inputs().any(|input| self.of(input).is_some()) {
                    self.follow_operator(node, kind);
                }
            }
        }
    }

    fn follow_operator(&mut self, node: &'g Node, kind: &str) {
        // `x.add_(weight)` returns `x`, whatever else it read.
        if let Some(written) = node.written_inputs().next().filter(|value| !is_container(value)) {
            return node.outputs().for_each(|output| self.raise(output, self.of(written)));
        }
        let may_alias = |output: &GraphValue| {
            // A tensor cannot come out of a list of integers.
            let could_give = |input: &GraphValue| {
                self.of(input).is_some()
                    && (is_container(output) || !is_container(input) || can_hold_state(input))
            };
            match node.schema() {
                Some(schema) if schema.returns().any(|result| result.is_aliased()) => {
                    schema.parameters().zip(node.inputs()).any(|(parameter, input)| {
                        could_give(input)
                            && (parameter.is_aliased()
                                || is_generic(parameter)
                                || can_hold_state(input))
                    })
                }
                Some(schema) if declares_its_aliases(schema) || is_product(node) => false,
                // The second operand gives only its dtype.
                _ if kind == "aten::type_as" => node.input(0).is_some_and(could_give),
                _ => !kind.ends_with("Construct") && node.inputs().any(could_give),
            }
        };
        let aliases: Vec<_> = node.outputs().map(may_alias).collect();
        for (output, may_alias) in node.outputs().zip(aliases) {
            let alias = if may_alias {
                Some(StateAlias::Direct)
            } else {
                can_hold_state(output).then_some(StateAlias::Container)
            };
            self.raise(output, alias);
        }
    }
}
