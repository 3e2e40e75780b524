//! Joins a product of matrices with a neighbour that lets it do less.

use super::fusion::{Fusion, Pass, Search};
use crate::graph::{Argument, Node, Value};

/// `gather(self @ other, dim, index)`, which needs only the columns that the indices reach.
pub const GATHERED_PRODUCT: &str = "gathered_product";
/// `softmax(self, dim) @ other`, which needs no weight that is too small for a normal float.
pub const WEIGHTED_SUM: &str = "weighted_sum";

pub(super) const GATHERS: Pass = Pass { name: "gathers", find: find_gather };
pub(super) const WEIGHTED_SUMS: Pass = Pass { name: "weighted sums", find: find_weighted_sum };

pub(super) fn right_side(product: &Node) -> Option<Value> {
    match product.operator.as_str() {
        "matmul" => product.argument("other"),
        "bmm" if product.arguments.len() == 2 => product.argument("mat2"),
        _ => None,
    }
}

fn find_gather(search: &Search, last: usize) -> Option<Fusion> {
    let gather = Some(search.node(last)).filter(|node| node.operator == "gather")?;
    let (first, product) = search.source(gather, "self")?;
    let arguments = vec![
        Argument::new("self", product.argument("self")?),
        Argument::new("other", right_side(product)?),
        Argument::new("dim", gather.argument("dim")?),
        Argument::new("index", gather.argument("index")?),
    ];
    Some(Fusion { operator: GATHERED_PRODUCT.into(), arguments, members: vec![first, last] })
}

fn find_weighted_sum(search: &Search, last: usize) -> Option<Fusion> {
    let (product, is_softmax) = (search.node(last), |node: &Node| {
        node.operator == "softmax" && search.graph.is_none(node, "dtype")
    });
    let other = right_side(product)?;
    let (first, softmax) = search.source(product, "self").filter(|(_, node)| is_softmax(node))?;
    let arguments = vec![
        Argument::new("self", softmax.argument("self")?),
        Argument::new("dim", softmax.argument("dim")?),
        Argument::new("other", other),
    ];
    Some(Fusion { operator: WEIGHTED_SUM.into(), arguments, members: vec![first, last] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_rewrites;

    #[test]
    fn a_product_joins_the_gather_after_it_or_the_softmax_before_it() {
        assert_rewrites(
            &[GATHERS, WEIGHTED_SUMS],
            "graph(%0, %1, %2)
             %3 = bmm(self=%0, mat2=%1)
             %4 = gather(self=%3, dim=-1, index=%2)
             %5 = softmax(self=%4, dim=-1, dtype=None)
             %6 = matmul(self=%5, other=%0)
             return %6",
            "graph(%0, %1, %2)
             %4 = gathered_product(self=%0, other=%1, dim=-1, index=%2)
               %3 = bmm(self=%0, mat2=%1)
               %4 = gather(self=%3, dim=-1, index=%2)
             %6 = weighted_sum(self=%4, dim=-1, other=%0)
               %5 = softmax(self=%4, dim=-1, dtype=None)
               %6 = matmul(self=%5, other=%0)
             return %6",
        );
    }
}
