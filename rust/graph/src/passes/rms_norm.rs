//! Finds an RMS norm that is written out as `x * rsqrt(mean(x ** 2, dim, keepdim=True) + eps)`.

use super::fusion::{Fusion, Pass, Search};
use crate::graph::{Argument, Constant};

pub const WRITTEN_RMS_NORM: &str = "written_rms_norm";

pub(super) const PASS: Pass = Pass { name: "rms_norm", find };

fn find(search: &Search, last: usize) -> Option<Fusion> {
    let (graph, product) = (search.graph, search.node(last));
    let source = |node, argument, operator: &str| {
        search.source(node, argument).filter(|(_, own)| own.operator == operator)
    };
    let root = source(product, "other", "rsqrt").filter(|_| product.operator == "mul")?;
    let sum = source(root.1, "self", "add")?;
    let mean = source(sum.1, "self", "mean")?;
    let square = source(mean.1, "self", "pow")?;
    let input = product.argument("self")?;
    let is_norm = square.1.argument("self") == Some(input)
        && graph.constant(square.1, "exponent")?.as_number() == Some(2.0)
        && graph.constant(mean.1, "dim") == Some(&Constant::Ints(vec![-1]))
        && graph.constant(mean.1, "keepdim") == Some(&Constant::Bool(true))
        && graph.is_none(mean.1, "dtype")
        && graph.is_absent_or(sum.1, "alpha", 1.0);
    let arguments =
        vec![Argument::new("input", input), Argument::new("eps", sum.1.argument("other")?)];
    let members = vec![square.0, mean.0, sum.0, root.0, last];
    is_norm.then(|| Fusion { operator: WRITTEN_RMS_NORM.into(), arguments, members })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_keeps, parse};

    const NORM: &str = "graph(%0, %1)
        %2 = pow(self=%0, exponent=2)
        %3 = mean(self=%2, dim=[-1], keepdim=true)
        %4 = add(self=%3, other=0.5)
        %5 = rsqrt(self=%4)
        %6 = mul(self=%0, other=%5)
        return %6";

    #[test]
    fn five_nodes_become_one() {
        let mut graph = parse(NORM);
        PASS.apply(&mut graph, &|_, _| crate::Role::Other);
        assert_eq!(
            graph.to_string().lines().nth(1),
            Some("%6 = written_rms_norm(input=%0, eps=0.5)")
        );
        assert_eq!(graph.nodes.len(), 1);
    }

    #[test]
    fn anything_else_stays() {
        for (own, other) in [
            ("mul(self=%0", "mul(self=%1"),
            ("exponent=2", "exponent=4"),
            ("[-1]", "[0]"),
            ("true", "false"),
            ("return %6", "return %6, %3"),
        ] {
            assert_keeps(&[PASS], &NORM.replace(own, other));
        }
    }
}
