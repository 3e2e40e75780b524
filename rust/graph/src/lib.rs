//! A straight-line graph of operators, and the passes that fuse them.
//!
//! Every value is written once, and nothing changes a value that anything else can still see. So a
//! node may run at any point between its inputs and its users. This crate knows nothing of libtorch.

mod graph;
mod liveness;
mod passes;
mod print;
#[cfg(test)]
mod testing;
mod uses;

pub use graph::{Argument, Constant, EPILOGUE, Graph, Node, POINTWISE, Value};
pub use liveness::last_uses;
pub use passes::{
    Catalog, GATHERED_PRODUCT, INDEX_BY_EACH, Role, WEIGHTED_SUM, WRITTEN_RMS_NORM, optimize,
};
