//! Questions that several passes ask of a graph, and the clean-up that makes patterns visible.

use torchscope_torch::{Graph, GraphValue, Node, Result, Tag, Value};

/// The kind of a node without the underscore that marks its in-place form.
pub(super) fn base_kind(node: &Node) -> &str {
    node.kind().strip_suffix('_').unwrap_or(node.kind())
}

pub(super) fn constant_value(node: &Node) -> Option<Value> {
    (node.kind() == "prim::Constant").then(|| node.output()?.constant())?
}

pub(super) fn constant(node: &Node, argument: &str) -> Option<Value> {
    node.argument(argument)?.constant()
}

pub(super) fn is_none(operand: &GraphValue) -> bool {
    operand.constant().is_some_and(|value| value.tag() == Tag::None)
}

pub(super) fn simplify(graph: &mut Graph) -> Result<()> {
    for node in graph.body().own_nodes() {
        let (Some(input), Some(output)) = (node.input(0), node.output()) else { continue };
        match base_kind(node) {
            "aten::dropout" | "aten::feature_dropout" if is_inactive_dropout(node) => {
                output.replace_uses(input)?;
                graph.remove(node);
            }
            // A scripted batch norm checks its input's rank, which would keep it from being fused.
            "aten::dim" if is_convolution_before_norm(input) => {
                let layer = input.producer();
                let image: Vec<_> = layer.inputs().take(1).collect();
                output.replace_uses(layer.insert(
                    "aten::dim",
                    &image,
                    output.type_of(),
                    node,
                )?)?;
            }
            _ => {}
        }
    }
    graph.canonicalize()
}

/// Whether a convolution makes the value, and nothing can change its rank.
fn is_convolution_before_norm(value: &GraphValue) -> bool {
    let only_reads =
        |(user, _): (&Node, usize)| matches!(user.kind(), "aten::batch_norm" | "aten::dim");
    matches!(
        value.producer().kind(),
        "aten::conv1d" | "aten::conv2d" | "aten::conv_transpose1d" | "aten::conv_transpose2d"
    ) && value.uses().into_iter().all(only_reads)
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
