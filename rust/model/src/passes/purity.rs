//! Decides which nodes may join a region.
//!
//! In a region, no node changes anything that another can see. Whatever is not known to be so stays out.

use std::collections::HashSet;

use torchscope_torch::{GraphValue, Node, Schema, Type, TypeKind};

use super::effects::{is_false, undeclared_writes};
use super::fresh::declares_its_aliases;
use super::patterns::{base_kind, is_none};
use crate::plan::names;

/// Ours that only compute or check.
const PURE_PRIMITIVES: &str = "arithmetic assert_that follow_model retype wrap_number";
/// In place, these change the elements of their first argument and nothing else.
const POINTWISE_IN_PLACE: &str = "abs add clamp clamp_max clamp_min clip div elu erf exp gelu \
    hardsigmoid hardswish hardtanh leaky_relu masked_fill mish mul neg pow relu relu6 rsqrt sigmoid \
    silu sqrt sub tanh";

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// What a region calls the node, if it may follow these members.
pub(super) fn operator_in_region<'g>(node: &'g Node, members: &HashSet<&Node>) -> Option<&'g str> {
    let (namespace, name) = node.kind().split_once("::")?;
    let mut values = given_to(node).into_iter().chain(node.outputs());
    values.all(|value| is_plain(value.type_of())).then_some(())?;
    match (namespace, name) {
        ("prim", "If") => only_raises(node).or(only_compares(node).then_some(name)),
        ("prim", "ListConstruct") => Some(match node.output()?.type_of().contained()[0].kind() {
            TypeKind::Int => names::INT_LIST,
            TypeKind::Tensor => names::TENSOR_LIST,
            _ => name,
        }),
        ("prim", "ListUnpack") => Some(names::UNPACK),
        // Run by itself, the node would let an unused chunk be missing. In the interpreter that is an error.
        ("prim", "ConstantChunk") => {
            node.outputs().all(|chunk| !chunk.uses().is_empty()).then_some(name)
        }
        ("torchscope", _) => {
            (is_among(name, PURE_PRIMITIVES) && !may_return_its_list(node)).then_some(name)
        }
        ("aten" | "prim", _) => is_pure_operator(node, members).then_some(name),
        _ => None,
    }
}

/// The node's inputs, and then what its blocks take from outside.
pub(super) fn given_to(node: &Node) -> Vec<&GraphValue> {
    let inner: Vec<_> = node.blocks().flat_map(|block| block.own_nodes()).collect();
    let is_outer = |value: &&GraphValue| !inner.contains(&value.producer());
    let users = inner.iter().copied().chain(node.blocks().map(|block| block.exit()));
    node.inputs().chain(users.flat_map(Node::inputs).filter(is_outer)).collect()
}

/// Tensors, scalars, and flat lists of them.
fn is_plain(of: &Type) -> bool {
    use TypeKind::*;
    let is_single = |of: &Type| {
        let of = if of.kind() == Optional { of.contained()[0] } else { of };
        matches!(of.kind(), None | Tensor | Bool | Int | Float | Complex | Number | String | Device)
    };
    match of.kind() {
        Optional => is_plain(of.contained()[0]),
        List => is_single(of.contained()[0]),
        _ => is_single(of),
    }
}

fn is_pure_operator(node: &Node, members: &HashSet<&Node>) -> bool {
    let Some(schema) = node.schema() else { return false };
    let hidden_writes = undeclared_writes(node, &|flag| is_false(flag, false));
    (schema.declares_effects() || node.kind() == "aten::einsum")
        && !schema.is_variadic()
        && !node.has_side_effects()
        && !may_return_its_list(node)
        && hidden_writes.into_iter().all(is_none)
        && node.written_inputs().all(|written| may_overwrite(node, written, members))
}

/// A region copies lists as it likes, so no two of its values may be the same list.
fn may_return_its_list(node: &Node) -> bool {
    let has_list = |of: &Type| {
        of.kind() == TypeKind::List
            || of.contained().iter().any(|inner| inner.kind() == TypeKind::List)
    };
    let parameters = node.schema().into_iter().flat_map(|schema| schema.parameters());
    node.outputs().any(|output| has_list(output.type_of()))
        && parameters.zip(node.inputs()).any(|(parameter, input)| {
            has_list(input.type_of()) && (parameter.is_aliased() || !has_list(parameter.type_of()))
        })
}

/// Only a tensor that the region has just made, and that nothing else uses.
fn may_overwrite(node: &Node, written: &GraphValue, members: &HashSet<&Node>) -> bool {
    let maker = written.producer();
    let is_new = maker.schema().is_some_and(|schema| {
        declares_its_aliases(schema) && !schema.returns().any(|result| result.is_aliased())
    });
    node.kind().ends_with('_')
        && is_among(base_kind(node).trim_start_matches("aten::"), POINTWISE_IN_PLACE)
        && written.type_of().kind() == TypeKind::Tensor
        && written.sole_user().is_some()
        && members.contains(maker)
        && (is_new || maker.written_inputs().next().is_some())
}

/// Recognises `if condition: raise ...`, and the same for the other branch.
fn only_raises(branch: &Node) -> Option<&'static str> {
    let blocks: Vec<Vec<_>> = branch.blocks().map(|block| block.nodes().collect()).collect();
    let raises = |nodes: &[&Node]| {
        nodes.iter().any(|node| node.kind() == "prim::RaiseException")
            && nodes.iter().all(|node| node.blocks().next().is_none() && node.subgraph().is_none())
    };
    match &blocks[..] {
        _ if branch.outputs().next().is_some() => None,
        [then, otherwise] if otherwise.is_empty() && raises(then) => Some(names::RAISE_IF),
        [then, otherwise] if then.is_empty() && raises(otherwise) => Some(names::RAISE_UNLESS),
        _ => None,
    }
}

/// Recognises `a != 2 and a != 3`, as in the check before a 1-D batch norm.
fn only_compares(branch: &Node) -> bool {
    let compares = |node: &Node| {
        matches!(node.kind(), "prim::Constant" | "aten::eq" | "aten::ne")
            && node.inputs().all(|input| input.type_of().kind() == TypeKind::Int)
    };
    branch.output().is_some_and(|output| output.type_of().kind() == TypeKind::Bool)
        && branch.blocks().all(|block| block.nodes().all(compares))
}

/// Whether nothing can change a list, or keep it.
pub(super) fn is_only_read(list: &GraphValue) -> bool {
    list.uses().into_iter().all(|(user, position)| {
        let parameter = user.schema().and_then(|schema| schema.parameters().nth(position));
        parameter.is_some_and(|parameter| {
            !parameter.is_aliased()
                && is_plain(parameter.type_of())
                && user.kind().starts_with("aten::")
        })
    })
}

/// Whether the node neither writes to this input, nor returns it or a view of it.
pub(super) fn only_reads(node: &Node, position: usize) -> bool {
    let is_read =
        |schema: &Schema| schema.parameters().nth(position).is_some_and(|own| !own.is_aliased());
    node.schema().is_some_and(|schema| declares_its_aliases(schema) && is_read(schema))
        && undeclared_writes(node, &|flag| is_false(flag, false)).into_iter().all(is_none)
}
