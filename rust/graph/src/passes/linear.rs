//! Turns each product with a constant matrix into a `linear`, however it was written.
//!
//! The new node has `matrix` in place of `input` if only two dimensions are allowed, and
//! `weight_transposed` in place of `weight` if that has a column for each output.

use super::fusion::{Fusion, Pass, Search};
use crate::graph::{Argument, Constant, Graph, Node};

pub(super) const PASS: Pass = Pass { name: "linear", find };

fn find(search: &Search, last: usize) -> Option<Fusion> {
    let (graph, product) = (search.graph, search.node(last));
    let is_unscaled =
        || graph.is_absent_or(product, "alpha", 1.0) && graph.is_absent_or(product, "beta", 1.0);
    let (input, left, right, bias) = match product.operator.as_str() {
        "addmm" if is_unscaled() => ("matrix", "mat1", "mat2", product.argument("self")),
        "mm" => ("matrix", "self", "mat2", None),
        "matmul" => ("input", "self", "other", None),
        _ => return None,
    };
    let mut members = vec![last];
    let weight = match search.source(product, right) {
        Some((position, view)) if is_transposition(graph, view) => {
            members.push(position);
            Argument::new("weight", view.argument("self")?)
        }
        _ => Argument::new("weight_transposed", product.argument(right)?),
    };
    let is_plain = graph.constants.get(&weight.value) == Some(&Constant::Tensor { rank: 2 })
        && graph.is_none(product, "out_dtype");
    let mut arguments = vec![Argument::new(input, product.argument(left)?), weight];
    arguments.extend(bias.map(|bias| Argument::new("bias", bias)));
    is_plain.then(|| Fusion { operator: "linear".into(), arguments, members })
}

/// Whether the node swaps the dimensions of a matrix.
fn is_transposition(graph: &Graph, node: &Node) -> bool {
    use Constant::{Int, Ints};
    match (node.operator.as_str(), ["dims", "dim0", "dim1"].map(|name| graph.constant(node, name)))
    {
        ("t" | "numpy_T" | "mT", _) => true,
        ("permute", [Some(Ints(dims)), ..]) => dims[..] == [1, 0],
        ("transpose", [_, Some(Int(first @ -2..2)), Some(Int(second @ -2..2))]) => {
            (first - second) % 2 != 0
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn products_with_weights_become_linear_layers() {
        assert_rewrites(
            &[PASS],
            "graph(%0)
             %1 = addmm(self=Tensor1d, mat1=%0, mat2=Tensor2d, beta=1, alpha=1)
             %2 = transpose(self=Tensor2d, dim0=0, dim1=-1)
             %3 = matmul(self=%1, other=%2)
             return %3",
            "graph(%0)
             %1 = linear(matrix=%0, weight_transposed=Tensor2d, bias=Tensor1d)
               %1 = addmm(self=Tensor1d, mat1=%0, mat2=Tensor2d, beta=1, alpha=1)
             %3 = linear(input=%1, weight=Tensor2d)
               %2 = transpose(self=Tensor2d, dim0=0, dim1=-1)
               %3 = matmul(self=%1, other=%2)
             return %3",
        );
    }

    #[test]
    fn other_products_stay() {
        assert_keeps(
            &[PASS],
            "graph(%0)
             %1 = addmm(self=Tensor1d, mat1=%0, mat2=Tensor2d, beta=0, alpha=1)
             %2 = matmul(self=%1, other=%0)
             %3 = matmul(self=%2, other=Tensor3d)
             %4 = transpose(self=Tensor2d, dim0=1, dim1=-1)
             %5 = mm(self=%3, mat2=%4)
             return %5",
        );
    }
}
