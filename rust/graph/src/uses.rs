//! Which nodes make and take each value.

use rustc_hash::FxHashMap;

use crate::graph::{Graph, Value};

/// Nodes are named by their positions.
pub(crate) struct Uses {
    producers: FxHashMap<Value, usize>,
    /// Once for each use. An output of the graph has one past the last node.
    users: FxHashMap<Value, Vec<usize>>,
    end: usize,
}

impl Uses {
    pub fn of(graph: &Graph) -> Self {
        let mut uses = Self {
            producers: FxHashMap::default(),
            users: FxHashMap::default(),
            end: graph.nodes.len(),
        };
        for (position, node) in graph.nodes.iter().enumerate() {
            uses.producers.extend(node.outputs.iter().map(|&output| (output, position)));
            node.inputs()
                .into_iter()
                .for_each(|input| uses.users.entry(input).or_default().push(position));
        }
        graph
            .outputs
            .iter()
            .for_each(|&output| uses.users.entry(output).or_default().push(uses.end));
        uses
    }

    pub fn producer(&self, value: Value) -> Option<usize> {
        self.producers.get(&value).copied()
    }

    pub fn users(&self, value: Value) -> &[usize] {
        self.users.get(&value).map_or(&[], Vec::as_slice)
    }

    /// The node that has the value's one use.
    pub fn sole_user(&self, value: Value) -> Option<usize> {
        match *self.users(value) {
            [user] if user != self.end => Some(user),
            _ => None,
        }
    }

    /// The node that makes a value which has one use.
    pub fn exclusive_producer(&self, value: Value) -> Option<usize> {
        self.sole_user(value).and(self.producer(value))
    }
}
