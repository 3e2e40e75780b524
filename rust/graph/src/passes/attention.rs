//! Finds attention that is written out as `softmax(query @ keys * scale + bias + mask) @ value`.
//!
//! The scale, which may also be a divisor, the bias and the mask are optional.

use super::fusion::{Fusion, Pass, Search};
use super::products::right_side;
use crate::graph::{Argument, Node};

pub(super) const PASS: Pass = Pass { name: "attention", find };

fn find(search: &Search, last: usize) -> Option<Fusion> {
    let (graph, mixing) = (search.graph, search.node(last));
    let mut arguments = vec![Argument::new("value", right_side(mixing)?)];
    let (mut members, mut current) = (vec![last], mixing);
    // Steps back to the node that makes the first operand, if `accept` takes it.
    let mut take = |accept: &dyn Fn(&Node) -> bool| {
        let (position, node) = search.source(current, "self").filter(|(_, node)| accept(node))?;
        members.push(position);
        current = node;
        Some(node)
    };

    let softmax = take(&|node| node.operator == "softmax" && graph.is_none(node, "dtype"))?;
    arguments.push(Argument::new("dim", softmax.argument("dim")?));
    for name in ["mask", "bias"] {
        if let Some(sum) =
            take(&|node| node.function() == "add" && graph.is_absent_or(node, "alpha", 1.0))
        {
            arguments.push(Argument::new(name, sum.argument("other")?));
        }
    }
    if let Some(scaling) =
        take(&|node| matches!(node.function(), "mul" | "div") && node.arguments.len() == 2)
    {
        let name = if scaling.function() == "mul" { "scale" } else { "divisor" };
        arguments.push(Argument::new(name, scaling.argument("other")?));
    }
    let scores = take(&|node| node.operator == mixing.operator)?;
    arguments.extend([
        Argument::new("key_transposed", right_side(scores)?),
        Argument::new("query", scores.argument("self")?),
    ]);
    arguments.reverse();
    Some(Fusion { operator: "attention".into(), arguments, members })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn two_products_around_a_softmax_become_one_node() {
        assert_rewrites(
            &[PASS],
            "graph(%0, %1, %2, %3)
             %4 = matmul(self=%0, other=%1)
             %5 = div(self=%4, other=8.0)
             %6 = add_(self=%5, other=%3, alpha=1)
             %7 = softmax(self=%6, dim=-1, dtype=None)
             %8 = relu(self=%2)
             %9 = matmul(self=%7, other=%8)
             return %9",
            "graph(%0, %1, %2, %3)
             %8 = relu(self=%2)
             %9 = attention(query=%0, key_transposed=%1, divisor=8.0, mask=%3, dim=-1, value=%8)
               %4 = matmul(self=%0, other=%1)
               %5 = div(self=%4, other=8.0)
               %6 = add_(self=%5, other=%3, alpha=1)
               %7 = softmax(self=%6, dim=-1, dtype=None)
               %9 = matmul(self=%7, other=%8)
             return %9",
        );
    }

    #[test]
    fn weights_that_are_returned_too_are_kept() {
        assert_keeps(
            &[PASS],
            "graph(%0, %1, %2)
             %3 = matmul(self=%0, other=%1)
             %4 = softmax(self=%3, dim=-1, dtype=None)
             %5 = matmul(self=%4, other=%2)
             return %5, %4",
        );
    }
}
