//! Keeps libtorch from assuming that a convolution's result has a batch dimension.
//!
//! As it inlines a method, it replaces `conv2d(...).dim()` with 4. For an image without a batch, the code
//! that follows then takes the wrong branch.

use torchscope_torch::{Graph, Node, RETYPE, Result};

fn is_convolution(node: &Node) -> bool {
    matches!(node.kind(), "aten::conv1d" | "aten::conv2d" | "aten::conv3d")
}

/// Passes each convolution's result through a node that libtorch knows nothing about.
pub(super) fn hide(nodes: &[&Node]) -> Result<()> {
    for &node in nodes.iter().filter(|node| is_convolution(node)) {
        let Some(result) = node.output() else { continue };
        let uses = result.uses();
        let hidden = node.next().insert(RETYPE.kind(), &[result], result.type_of(), node)?;
        uses.into_iter().try_for_each(|(user, position)| user.replace_input(position, hidden))?;
    }
    Ok(())
}

/// Takes those nodes out of a graph that has been inlined.
pub(super) fn reveal(graph: &mut Graph) -> Result<()> {
    for node in graph.body().own_nodes().into_iter().filter(|node| node.kind() == RETYPE.kind()) {
        if let (Some(result), Some(hidden)) = (node.input(0), node.output())
            && is_convolution(result.producer())
        {
            hidden.replace_uses(result)?;
            graph.remove(node);
        }
    }
    graph.sweep()
}
