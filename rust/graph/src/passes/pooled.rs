//! Finds the values that come from a mean, such as the gate of a squeeze-and-excitation block.
//!
//! They are usually far smaller than the tensors that they meet. A chain that computed one at the
//! size of those would repeat its work, so its kernel would decline.

use rustc_hash::FxHashSet;

use super::catalog::{Catalog, Role};
use crate::graph::{Constant, Graph, Node, POINTWISE, Value};

pub(crate) struct Pooled(FxHashSet<Value>);

impl Pooled {
    pub fn of(graph: &Graph, catalog: &Catalog) -> Self {
        let mut pooled = Self(FxHashSet::default());
        graph.nodes.iter().for_each(|node| pooled.visit(graph, catalog, node));
        pooled
    }

    /// Whether the node's result is pooled.
    pub fn contains(&self, node: &Node) -> bool {
        node.output().is_some_and(|output| self.0.contains(&output))
    }

    fn visit(&mut self, graph: &Graph, catalog: &Catalog, node: &Node) {
        if node.operator == POINTWISE {
            return node.parts.iter().for_each(|part| self.visit(graph, catalog, part));
        }
        let mut inputs = node.arguments.iter().map(|argument| argument.value);
        let has_pooled = inputs.clone().any(|input| self.0.contains(&input));
        let is_pooled = match node.function() {
            "mean" => true,
            "adaptive_avg_pool2d" => pools_to_one_pixel(graph, node),
            _ if !has_pooled => false,
            _ if catalog(graph, node) == Role::Pointwise => {
                inputs.all(|input| self.0.contains(&input) || graph.constants.contains_key(&input))
            }
            "flatten" | "reshape" | "squeeze" | "unsqueeze" | "view" => true,
            _ => catalog(graph, node) == Role::Layer,
        };
        self.0.extend(node.output().filter(|_| is_pooled));
    }
}

fn pools_to_one_pixel(graph: &Graph, node: &Node) -> bool {
    matches!(graph.constant(node, "output_size"), Some(Constant::Ints(sizes)) if sizes.iter().all(|&size| size == 1))
}
