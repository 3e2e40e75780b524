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
