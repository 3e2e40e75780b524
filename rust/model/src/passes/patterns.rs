//! Questions that several passes ask of a graph, and the clean-up that makes patterns visible.

use torchscope_torch::{Graph, Node, Result, Tag, TypeKind, Value, Wire};

pub(super) const CONVOLUTIONS: [&str; 3] =
    ["aten::conv2d", "aten::_convolution", "aten::convolution"];

/// The kind of a node without the underscore that marks its in-place form.
pub(super) fn base_kind(node: &Node) -> &str {
    node.kind().strip_suffix('_').unwrap_or(node.kind())
}

pub(super) fn is_in_place(node: &Node) -> bool {
    node.written_inputs().next().is_some()
}

/// Whether the node is an `out=` form, which writes into a tensor of the caller's.
pub(super) fn has_out(node: &Node) -> bool {
    node.argument("out").is_some()
}

pub(super) fn constant_value(node: &Node) -> Option<Value> {
    (node.kind() == "prim::Constant").then(|| node.output()?.constant())?
}

pub(super) fn constant(node: &Node, argument: &str) -> Option<Value> {
    node.argument(argument)?.constant()
}

pub(super) fn is_none(wire: &Wire) -> bool {
    wire.constant().is_some_and(|value| value.tag() == Tag::None)
}

/// A constant list of integers that nothing can change.
pub(super) fn integers(wire: &Wire) -> Option<Vec<i64>> {
    let only_read = |&(user, _): &(&Node, usize)| {
        user.schema().is_some() && user.written_inputs().all(|other| other != wire)
    };
    if !wire.uses().iter().all(only_read) {
        return None;
    }
    match wire.constant() {
        Some(list) if list.tag() == Tag::List => {
            list.parts().ok()?.iter().map(|item| item.as_int()).collect()
        }
        None if wire.producer().kind() == "prim::ListConstruct" => {
            wire.producer().inputs().map(|item| item.constant()?.as_int()).collect()
        }
        _ => None,
    }
}

/// The one node that uses `node`'s result, if it is later in the same block and nothing between
/// them changes any value. Then `node` can run where that user does.
pub(super) fn next_in_chain(node: &Node) -> Option<&Node> {
    node.output()?.sole_user().filter(|user| follows_undisturbed(node, user))
}

fn follows_undisturbed(first: &Node, second: &Node) -> bool {
    /// Bounds the time spent on graphs whose layers are far from their users.
    const REACH: usize = 400;
    first.followers().take(REACH).find(|&other| other == second || may_write(other)) == Some(second)
}

fn may_write(node: &Node) -> bool {
    is_in_place(node)
        || called_code(node).is_some()
        || node.subgraph().is_some()
        || node.kind() == "prim::SetAttr"
        || has_unknown_effects(node)
        || node.blocks().flat_map(|block| block.exit().followers()).any(may_write)
}

/// The second operand of a plain `a + b` or `a += b` on tensors.
pub(super) fn addend(node: &Node) -> Option<&Wire> {
    let is_sum = base_kind(node) == "aten::add"
        && !has_out(node)
        && constant(node, "alpha")?.as_int() == Some(1);
    node.argument("other").filter(|other| is_sum && other.type_of().kind() == TypeKind::Tensor)
}

pub(super) fn simplify(graph: &mut Graph) -> Result<()> {
    for node in graph.body().own_nodes() {
        let (Some(input), Some(output)) = (node.input(0), node.output()) else { continue };
        match base_kind(node) {
            "aten::dropout" | "aten::feature_dropout" if is_inactive_dropout(node) => {
                output.replace_uses(input)?;
                graph.remove(node);
            }
            // A batch norm checks its input's rank, which a convolution does not change.
            "aten::dim" if input.producer().kind() == "aten::conv2d" => {
                if let Some(image) = input
                    .producer()
                    .input(0)
                    .filter(|_| follows_undisturbed(input.producer(), node))
                {
                    node.replace_input(0, image)?;
                }
            }
            _ => {}
        }
    }
    graph.sweep()
}

fn is_inactive_dropout(node: &Node) -> bool {
    let rate = constant(node, "p").and_then(|rate| rate.as_number());
    constant(node, "train").and_then(|train| train.as_bool()) == Some(false)
        && rate.is_some_and(|rate| (0.0..=1.0).contains(&rate))
}

/// The name of the function or method that a node runs without inlining it.
pub(super) fn called_code(node: &Node) -> Option<&str> {
    let compares_objects = || node.input(0).is_some_and(|list| list.type_of().has_objects());
    match node.kind() {
        "prim::CallMethod" => node.member().ok(),
        "prim::CallFunction" => node.input(0)?.producer().member().ok(),
        "prim::Enter" => Some("__enter__"),
        "prim::Exit" => Some("__exit__"),
        "aten::sort" | "aten::sorted" if compares_objects() => Some("__lt__"),
        _ => None,
    }
}

/// Whether the node may write to an input that no schema marks.
pub(super) fn has_unknown_effects(node: &Node) -> bool {
    /// The interpreter runs these by itself, or libtorch analyses them as special cases.
    const ONLY_READ: &str = "prim::Constant prim::CreateObject prim::DictConstruct prim::GetAttr \
        prim::If prim::ListConstruct prim::ListUnpack prim::Loop prim::ModuleContainerIndex \
        prim::Param prim::Print prim::RaiseException prim::TupleConstruct prim::TupleIndex prim::TupleSlice \
        prim::TupleUnpack prim::Uninitialized prim::fork prim::isinstance prim::tolist \
        prim::unchecked_cast aten::einsum aten::format aten::percentFormat aten::wait aten::warn";
    !(node.schema().is_some_and(|schema| schema.declares_effects())
        || node.kind().starts_with("torchscope::")
        || ONLY_READ.split(' ').any(|kind| kind == node.kind()))
}
