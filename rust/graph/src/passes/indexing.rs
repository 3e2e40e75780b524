//! Joins `x[:, i, j]` with the list of its indices, which a kernel could not otherwise look into.
//!
//! The new node has `self`, and then each index or `None`.

use super::fusion::{Fusion, Pass, Search};
use crate::graph::Argument;

pub const INDEX_BY_EACH: &str = "index_by_each";

pub(super) const PASS: Pass = Pass { name: "indexing", find };

fn find(search: &Search, last: usize) -> Option<Fusion> {
    let lookup = Some(search.node(last)).filter(|node| node.operator == "index")?;
    let (first, list) = search.source(lookup, "indices")?;
    matches!(list.operator.as_str(), "ListConstruct" | "tensor_list").then_some(())?;
    let mut arguments = vec![Argument::new("self", lookup.argument("self")?)];
    arguments.extend(list.arguments.iter().cloned());
    Some(Fusion { operator: INDEX_BY_EACH.into(), arguments, members: vec![first, last] })
}
