//! Lets a deadline or a closed scope stop code that does not come through our allocator.

use torchscope_memory::Operation;
use torchscope_torch::{Device, Graph, Node, Primitive, Result, TypeKind, bail};

/// On a GPU, this also enforces its limit.
pub(super) static CHECKPOINT: Primitive = Primitive {
    schema: "torchscope::checkpoint() -> bool",
    is_pure: false,
    body: |_| {
        crate::cuda::checkpoint()?;
        if Operation::must_stop() {
            bail!(Cancelled, "the call was stopped");
        }
        Ok(true.into())
    },
};

/// Ends each turn of a loop with a checkpoint. On a GPU, each operator that makes a tensor gets one.
pub(super) fn insert(nodes: &[&Node], device: Device) -> Result<()> {
    for &node in nodes {
        let makes_tensor = || {
            node.schema().is_some_and(|schema| {
                schema.returns().any(|result| {
                    !result.is_aliased() && result.type_of().kind() == TypeKind::Tensor
                })
            })
        };
        let place = match node.blocks().next() {
            Some(body) if node.kind() == "prim::Loop" => body.exit(),
            None if device.is_cuda() && makes_tensor() => node.next(),
            _ => continue,
        };
        place.insert_check(&CHECKPOINT, &[], node)?;
    }
    Ok(())
}

/// Puts a checkpoint after each node that is or holds a loop, in a graph that is otherwise final.
///
/// Without a node between them, libtorch's interpreter may run a loop while it gathers the operands of
/// the next node. A value that both use is then freed in the loop's first turn.
pub(super) fn separate_loops(graph: &Graph) -> Result<()> {
    let is_loop = |node: &Node| node.kind() == "prim::Loop";
    let loops = |node: &&Node| {
        is_loop(node) || node.blocks().any(|block| block.walk().into_iter().any(is_loop))
    };
    for node in graph.body().walk().into_iter().filter(loops) {
        node.next().insert_check(&CHECKPOINT, &[], node)?;
    }
    Ok(())
}
