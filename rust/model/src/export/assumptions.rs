//! What export and the compiler take for granted about dynamic sizes, and record in no guard.

use std::collections::HashSet;

use super::schema::{Argument, Graph, Node, Size, TensorMeta};

/// Operators with a `dim` that treat a size of 1 there as they treat any other.
const ANY_SIZE: [&str; 9] =
    ["sym_size", "unsqueeze", "sum", "mean", "amax", "amin", "softmax", "log_softmax", "cumsum"];

/// The symbols whose least size is really 2. Export takes `x[1]` or `x[:2]` to be within any dynamic
/// size, so that holds for each dimension that an operator picks from, cuts or squeezes.
pub(super) fn symbols_of_two_or_more(graph: &Graph) -> HashSet<String> {
    let mut symbols = HashSet::new();
    for (node, input) in nodes_with_input(graph) {
        let name = node.target.split('.').nth(3).unwrap_or_default();
        let is_whole_slice = name == "slice"
            && matches!(node.argument("start"), None | Some(Argument::None(_) | Argument::Int(0)))
            && matches!(
                node.argument("end"),
                None | Some(Argument::None(_) | Argument::Int(i64::MAX))
            );
        let dims = match node.argument("dim") {
            _ if ANY_SIZE.contains(&name) || is_whole_slice => continue,
            Some(&Argument::Int(dim)) => vec![dim],
            Some(Argument::Ints(dims)) => dims.clone(),
            _ if name.starts_with("squeeze") => (0..input.sizes.len() as i64).collect(),
            _ if ["slice", "split", "split_with_sizes", "chunk", "unbind"].contains(&name) => {
                vec![0]
            }
            _ => continue,
        };
        for dim in
            dims.into_iter().filter_map(|dim| dim.checked_rem_euclid(input.sizes.len() as i64))
        {
            if let Size::Dynamic { expr_str, .. } = &input.sizes[dim as usize] {
                // Symbols are the quoted parts, as in `Symbol('s0')`.
                symbols.extend(expr_str.split('\'').skip(1).step_by(2).map(String::from));
            }
        }
    }
    symbols
}

/// Whether a pool rounds up a dynamic height or width. The compiler drops that rounding if it made no
/// difference to the example.
pub(super) fn rounds_up_a_dynamic_size(graph: &Graph) -> bool {
    nodes_with_input(graph).into_iter().any(|(node, input)| {
        let pooled = ["1d", "2d", "3d"]
            .iter()
            .position(|rank| node.target.contains(rank))
            .map_or(0, |index| index + 1);
        matches!(node.argument("ceil_mode"), Some(Argument::Bool(true)))
            && input
                .sizes
                .iter()
                .rev()
                .take(pooled)
                .any(|size| matches!(size, Size::Dynamic { .. }))
    })
}

/// Each node whose first argument is a tensor, with those of subgraphs.
fn nodes_with_input(graph: &Graph) -> Vec<(&Node, &TensorMeta)> {
    let mut found = Vec::new();
    for node in &graph.nodes {
        let input =
            node.inputs.first().and_then(|input| graph.tensor_values.get(input.arg.name()?));
        found.extend(input.map(|input| (node, input)));
        for input in &node.inputs {
            if let Argument::Graph { graph } = &input.arg {
                found.extend(nodes_with_input(graph));
            }
        }
    }
    found
}
