//! Folds a batch norm into the convolution before it.
//!
//! The convolution gets the norm's arguments, each with `norm_` before its name.

use super::catalog::Role;
use super::fusion::{Fusion, Pass, Search};
use crate::graph::Argument;

pub(super) const PASS: Pass = Pass { name: "norms", find };

fn find(search: &Search, last: usize) -> Option<Fusion> {
    let norm = search.node(last);
    let (first, layer) = search.source(norm, "input").filter(|_| norm.operator == "batch_norm")?;
    // A norm in training mode is not pointwise, and a linear layer's channels are in another dimension.
    if search.role(last) != Role::Pointwise
        || search.role(first) != Role::Layer
        || layer.operator == "linear"
    {
        return None;
    }
    let mut arguments = layer.arguments.clone();
    for name in ["weight", "bias", "running_mean", "running_var", "eps"] {
        arguments.push(Argument::new(&format!("norm_{name}"), norm.argument(name)?));
    }
    Some(Fusion { operator: layer.operator.clone(), arguments, members: vec![first, last] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_keeps, assert_rewrites};

    const NORM: &str =
        "weight=None, bias=None, running_mean=Tensor1d, running_var=Tensor1d, eps=0.1";

    #[test]
    fn a_convolution_takes_the_norm_after_it() {
        assert_rewrites(
            &[PASS],
            &format!(
                "graph(%0)\n%1 = conv2d(input=%0, weight=Tensor4d)\n%2 = batch_norm(input=%1, {NORM})\nreturn %2"
            ),
            &format!(
                "graph(%0)
                 %2 = conv2d(input=%0, weight=Tensor4d, norm_{})
                   %1 = conv2d(input=%0, weight=Tensor4d)
                   %2 = batch_norm(input=%1, {NORM})
                 return %2",
                NORM.replace(", ", ", norm_")
            ),
        );
    }

    #[test]
    fn a_linear_layer_or_a_result_with_another_use_does_not() {
        for (layer, outputs) in [("linear", "%2"), ("conv2d", "%2, %1")] {
            assert_keeps(
                &[PASS],
                &format!(
                    "graph(%0)\n%1 = {layer}(input=%0)\n%2 = batch_norm(input=%1, {NORM})\nreturn {outputs}"
                ),
            );
        }
    }
}
