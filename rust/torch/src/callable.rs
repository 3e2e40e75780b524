//! One node of a graph, to be run outside that graph.

use cxx::UniquePtr;

use crate::bridge::{self, GraphValue, Node, Operation};
use crate::{Error, Executable, Graph, Result, Stack};

// SAFETY: the interpreter shares the same operation among all threads that run its code.
unsafe impl Send for Operation {}
// SAFETY: as above.
unsafe impl Sync for Operation {}

/// It outlives the graph, and fails with the same traceback as the node would there.
pub struct Callable {
    body: Body,
    arity: usize,
}

enum Body {
    Operator(UniquePtr<Operation>),
    /// For what the interpreter does by itself, such as a branch.
    Code(Executable),
}

impl Callable {
    /// `given` is all that the node and its blocks take from outside, starting with its own inputs.
    pub fn of(node: &Node, given: &[&GraphValue], method: &str) -> Result<Self> {
        let body = if node.schema().is_some_and(|schema| !schema.is_variadic()) {
            Body::Operator(bridge::operation_of(node, method)?)
        } else {
            let addresses: Vec<_> =
                given.iter().map(|&value| std::ptr::from_ref(value).addr()).collect();
            Body::Code(Graph::new(bridge::isolate(node, &addresses)?).emit(method)?)
        };
        Ok(Self { body, arity: given.len() })
    }

    /// How many values it is given.
    pub fn arity(&self) -> usize {
        self.arity
    }

    /// Replaces what the node is given with its outputs.
    pub fn run(&self, stack: &mut Stack) -> Result<()> {
        match &self.body {
            Body::Code(code) => code.run(stack),
            Body::Operator(operation) => {
                bridge::run_operation(operation, stack.pin_mut()).map_err(|exception| {
                    let Error { kind, message } = exception.into();
                    let traceback = bridge::traceback(operation).unwrap_or_default();
                    Error::new(kind, format!("{message}\n\n{}", traceback.trim_end()))
                })
            }
        }
    }
}
