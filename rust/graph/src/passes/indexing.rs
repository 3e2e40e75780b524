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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_keeps, assert_rewrites};

    const LOOKUP: &str =
        "graph(%0, %1)\n%2 = ListConstruct(a=None, b=%1)\n%3 = index(self=%0, indices=%2)";

    #[test]
    fn a_lookup_takes_in_its_list() {
        assert_rewrites(
            &[PASS],
            &format!("{LOOKUP}\nreturn %3"),
            "graph(%0, %1)
             %3 = index_by_each(self=%0, a=None, b=%1)
               %2 = ListConstruct(a=None, b=%1)
               %3 = index(self=%0, indices=%2)
             return %3",
        );
    }

    #[test]
    fn a_list_with_another_use_stays() {
        assert_keeps(&[PASS], &format!("{LOOKUP}\nreturn %3, %2"));
    }
}
