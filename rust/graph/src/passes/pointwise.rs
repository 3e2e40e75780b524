//! Joins pointwise nodes into chains, and each chain to the layer before it.

use super::catalog::Role;
use super::fusion::{Fusion, Pass, Search};
use crate::graph::{EPILOGUE, POINTWISE};

/// A kernel keeps the result of each node of a chain in the first-level cache.
const MOST_NODES: usize = 12;

pub(super) const CHAINS: Pass = Pass { name: "chains", find: find_chain };
pub(super) const EPILOGUES: Pass = Pass { name: "epilogues", find: find_epilogue };

/// Grows a group backwards by each node whose users are all in it.
fn find_chain(search: &Search, last: usize) -> Option<Fusion> {
    if search.role(last) != Role::Pointwise {
        return None;
    }
    let mut members = vec![last];
    while members.len() < MOST_NODES {
        let is_inner =
            |value: &_| search.uses.users(*value).iter().all(|user| members.contains(user));
        let inputs =
            members.iter().flat_map(|&member| search.node(member).inputs()).filter(is_inner);
        let producers = inputs.filter_map(|input| search.uses.producer(input));
        match producers
            .filter(|producer| {
                !members.contains(producer)
                    && search.role(*producer) == Role::Pointwise
                    && !search.is_more_pooled(*producer, last)
            })
            .max()
        {
            Some(producer) => members.push(producer),
            None => break,
        }
    }
    (members.len() > 1).then(|| Fusion {
        operator: POINTWISE.into(),
        arguments: Vec::new(),
        members,
    })
}

/// Of several layers before a chain, the last is taken. The others' results are ready by then.
fn find_epilogue(search: &Search, last: usize) -> Option<Fusion> {
    let chain = search.node(last);
    if chain.operator != POINTWISE && search.role(last) != Role::Pointwise {
        return None;
    }
    let inputs = chain
        .inputs()
        .into_iter()
        .filter(|&input| search.uses.users(input).iter().all(|&user| user == last));
    let layer = inputs
        .filter_map(|input| search.uses.producer(input))
        .filter(|&producer| {
            search.role(producer) == Role::Layer && !search.is_more_pooled(producer, last)
        })
        .max()?;
    Some(Fusion { operator: EPILOGUE.into(), arguments: Vec::new(), members: vec![layer, last] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn a_residual_block_ends_in_its_last_layer() {
        assert_rewrites(
            &[CHAINS, EPILOGUES],
            "graph(%0)
             %1 = conv2d(input=%0)
             %2 = conv2d(input=%0)
             %3 = add_(self=%1, other=%2)
             %4 = relu_(self=%3)
             return %4",
            "graph(%0)
             %1 = conv2d(input=%0)
             %4 = epilogue()
               %2 = conv2d(input=%0)
               %4 = pointwise()
                 %3 = add_(self=%1, other=%2)
                 %4 = relu_(self=%3)
             return %4",
        );
    }

    #[test]
    fn a_chain_may_use_a_value_twice_and_ends_at_one_that_others_need() {
        assert_rewrites(
            &[CHAINS, EPILOGUES],
            "graph(%0)
             %1 = linear(input=%0)
             %2 = relu(self=%1)
             %3 = add(self=%2, other=1)
             %4 = sigmoid(self=%3)
             %5 = mul(self=%3, other=%4)
             return %5, %2",
            "graph(%0)
             %2 = epilogue()
               %1 = linear(input=%0)
               %2 = relu(self=%1)
             %5 = pointwise()
               %3 = add(self=%2, other=1)
               %4 = sigmoid(self=%3)
               %5 = mul(self=%3, other=%4)
             return %5, %2",
        );
    }

    #[test]
    fn a_pooled_gate_is_computed_before_it_meets_the_image() {
        assert_rewrites(
            &[CHAINS, EPILOGUES],
            "graph(%0)
             %1 = mean(self=%0)
             %2 = conv2d(input=%1)
             %3 = sigmoid(self=%2)
             %4 = mul(self=%0, other=%3)
             %5 = relu(self=%4)
             return %5",
            "graph(%0)
             %1 = mean(self=%0)
             %3 = epilogue()
               %2 = conv2d(input=%1)
               %3 = sigmoid(self=%2)
             %5 = pointwise()
               %4 = mul(self=%0, other=%3)
               %5 = relu(self=%4)
             return %5",
        );
    }

    #[test]
    fn a_layer_whose_result_others_need_keeps_it() {
        assert_keeps(
            &[CHAINS, EPILOGUES],
            "graph(%0)
             %1 = linear(input=%0)
             %2 = relu(self=%1)
             %3 = softmax(self=%1)
             return %2, %3",
        );
    }
}
