//! Lets a deadline or a closed scope stop a loop that never allocates.

use torchscope_memory::Operation;

use crate::Result;
use crate::error::bail;
use crate::torch::{Graph, Primitive};

pub(super) static GO_ON: Primitive = Primitive {
    schema: "torchscope::go_on(bool condition) -> bool",
    body: |arguments| {
        if Operation::must_stop() {
            bail!(Cancelled, "the call was stopped");
        }
        Ok(arguments[0].into())
    },
};

/// Routes the condition at the end of each loop's body through [`GO_ON`].
pub(super) fn make_interruptible(graph: &Graph) -> Result<()> {
    for node in graph.body().own_nodes().into_iter().filter(|node| node.kind() == "prim::Loop") {
        for exit in node.blocks().map(|body| body.exit()) {
            if let Some(condition) = exit.input(0) {
                exit.replace_input(
                    0,
                    exit.insert(GO_ON.kind(), &[condition], condition.type_of(), node)?,
                )?;
            }
        }
    }
    Ok(())
}
