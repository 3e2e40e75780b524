//! What passes are told about the kernels.

use crate::graph::{Graph, Node};

/// What the kernels can do with a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Pointwise,
    /// Its kernel can run a pointwise chain on its result.
    Layer,
    Other,
}

pub type Catalog<'c> = dyn Fn(&Graph, &Node) -> Role + 'c;
