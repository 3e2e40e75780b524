//! What all passes share: the search for groups, and the rewrite.

use std::cell::OnceCell;

use super::catalog::{Catalog, Role};
use super::pooled::Pooled;
use crate::graph::{Argument, Graph, Node};
use crate::uses::Uses;

pub(crate) struct Pass {
    pub name: &'static str,
    /// Finds the group whose last node is at a position.
    pub find: fn(&Search, usize) -> Option<Fusion>,
}

pub(crate) struct Search<'g> {
    pub graph: &'g Graph,
    pub uses: Uses,
    catalog: &'g Catalog<'g>,
    pooled: OnceCell<Pooled>,
}

/// Only the last member's outputs may be used outside the group.
pub(crate) struct Fusion {
    pub operator: String,
    pub arguments: Vec<Argument>,
    /// Positions, in any order.
    pub members: Vec<usize>,
}

impl Search<'_> {
    pub fn node(&self, position: usize) -> &Node {
        &self.graph.nodes[position]
    }

    pub fn role(&self, position: usize) -> Role {
        (self.catalog)(self.graph, self.node(position))
    }

    /// Whether one node's result is pooled and the other's is not.
    pub fn is_more_pooled(&self, position: usize, other: usize) -> bool {
        let pooled = self.pooled.get_or_init(|| Pooled::of(self.graph, self.catalog));
        pooled.contains(self.node(position)) && !pooled.contains(self.node(other))
    }

    /// The node that makes an argument, if nothing else uses what it makes.
    pub fn source(&self, node: &Node, argument: &str) -> Option<(usize, &Node)> {
        let position = self.uses.exclusive_producer(node.argument(argument)?)?;
        self.node(position).output().map(|_| (position, self.node(position)))
    }
}

impl Pass {
    pub fn apply(&self, graph: &mut Graph, catalog: &Catalog) {
        let search = Search { graph, uses: Uses::of(graph), catalog, pooled: OnceCell::new() };
        let (mut is_taken, mut fusions) = (vec![false; graph.nodes.len()], Vec::new());
        for last in (0..graph.nodes.len()).rev() {
            if !is_taken[last]
                && let Some(fusion) = (self.find)(&search, last)
                && !fusion.members.iter().any(|&member| is_taken[member])
            {
                fusion.members.iter().for_each(|&member| is_taken[member] = true);
                fusions.push((last, fusion));
            }
        }

        let mut nodes: Vec<_> = graph.nodes.drain(..).map(Some).collect();
        for (last, Fusion { operator, arguments, mut members }) in fusions {
            members.sort_unstable();
            let parts: Vec<_> =
                members.into_iter().filter_map(|member| nodes[member].take()).collect();
            let outputs = parts.last().map(|part| part.outputs.clone()).unwrap_or_default();
            log::trace!(
                "{} makes one {operator} of {} node(s), for {outputs:?}",
                self.name,
                parts.len()
            );
            nodes[last] = Some(Node { operator, arguments, outputs, parts, origin: 0 });
        }
        graph.nodes.extend(nodes.into_iter().flatten());
    }
}
