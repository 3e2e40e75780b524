//! Each pass finds groups of nodes that one kernel can run, and puts one node in the place of each.
//!
//! The group stays in that node as its parts. So a pass cannot know or need to know a shape or a
//! dtype: a kernel that meets one that it cannot take has the parts run instead.

mod attention;
mod catalog;
mod fusion;
mod indexing;
mod linear;
mod norms;
mod padding;
mod pointwise;
mod pooled;
mod products;
mod rms_norm;

pub use catalog::{Catalog, Role};
pub(crate) use fusion::Pass;
pub use indexing::INDEX_BY_EACH;
pub use products::{GATHERED_PRODUCT, WEIGHTED_SUM};
pub use rms_norm::WRITTEN_RMS_NORM;

use crate::graph::Graph;

/// In this order, because each takes nodes that a later one would.
const PIPELINE: [Pass; 10] = [
    indexing::PASS,
    linear::PASS,
    attention::PASS,
    products::GATHERS,
    products::WEIGHTED_SUMS,
    rms_norm::PASS,
    padding::PASS,
    norms::PASS,
    pointwise::CHAINS,
    pointwise::EPILOGUES,
];

pub fn optimize(graph: &mut Graph, catalog: &Catalog) {
    PIPELINE.iter().for_each(|pass| pass.apply(graph, catalog));
}
