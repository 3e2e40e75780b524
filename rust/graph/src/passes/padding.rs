//! Folds the zeros that are put around an image into the convolution that takes it.
//!
//! The convolution gets the argument `pad`, with the widths from the last dimension on.

use super::catalog::Role;
use super::fusion::{Fusion, Pass, Search};
use crate::graph::{Argument, Constant};

pub(super) const PASS: Pass = Pass { name: "padding", find };

fn find(search: &Search, last: usize) -> Option<Fusion> {
    let (graph, layer) = (search.graph, search.node(last));
    let (first, padding) = search.source(layer, "input")?;
    let adds_zeros = matches!(padding.operator.as_str(), "pad" | "constant_pad_nd")
        && (graph.is_none(padding, "value") || graph.is_absent_or(padding, "value", 0.0))
        && (graph.is_none(padding, "mode")
            || graph.constant(padding, "mode") == Some(&Constant::Text("constant".into())));
    if !adds_zeros || search.role(last) != Role::Layer || layer.operator == "linear" {
        return None;
    }
    let mut arguments = vec![
        Argument::new("input", padding.argument("self")?),
        Argument::new("pad", padding.argument("pad")?),
    ];
    arguments.extend(layer.arguments.iter().filter(|argument| argument.name != "input").cloned());
    Some(Fusion { operator: layer.operator.clone(), arguments, members: vec![first, last] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn a_convolution_takes_the_zeros_before_it() {
        assert_rewrites(
            &[PASS],
            "graph(%0)
             %1 = constant_pad_nd(self=%0, pad=[0,1], value=0)
             %2 = conv2d(input=%1, weight=Tensor4d)
             return %2",
            "graph(%0)
             %2 = conv2d(input=%0, pad=[0,1], weight=Tensor4d)
               %1 = constant_pad_nd(self=%0, pad=[0,1], value=0)
               %2 = conv2d(input=%1, weight=Tensor4d)
             return %2",
        );
    }

    #[test]
    fn another_value_stays() {
        assert_keeps(
            &[PASS],
            "graph(%0)
             %1 = constant_pad_nd(self=%0, pad=[0,1], value=1)
             %2 = conv2d(input=%1, weight=Tensor4d)
             return %2",
        );
    }
}
