//! When each value can be freed.

use rustc_hash::FxHashSet;

use crate::graph::{Node, Value};

/// For each node, the values that nothing needs after it, apart from those that are kept.
pub fn last_uses(nodes: &[Node], is_kept: impl Fn(Value) -> bool) -> Vec<Vec<Value>> {
    let mut needed_later = FxHashSet::default();
    let mut ending_at = |node: &Node| {
        let touched = node.inputs().into_iter().chain(node.outputs.iter().copied());
        touched.filter(|&value| !is_kept(value) && needed_later.insert(value)).collect()
    };
    let mut all: Vec<_> = nodes.iter().rev().map(&mut ending_at).collect();
    all.reverse();
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::parse;

    #[test]
    fn a_value_goes_after_its_last_use_or_at_once_if_it_has_none() {
        let graph = parse(
            "graph(%0)
             %1 = relu(self=%0)
             %2, %3 = max(self=%1)
             %4 = add(self=%2, other=%0)
             return %4",
        );
        let freed = last_uses(&graph.nodes, |value| graph.outputs.contains(&value));
        assert_eq!(freed, [vec![], vec![Value(1), Value(3)], vec![Value(2), Value(0)]]);
    }
}
