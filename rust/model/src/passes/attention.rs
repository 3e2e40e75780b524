//! Finds attention that is written out as `softmax(q @ kT * scale + mask) @ v`.

use std::collections::HashSet;

use torchscope_torch::{Graph, Node, Result, TypeKind, Value};

use super::patterns::{addend, constant, has_out, is_in_place, is_none, next_in_chain};
use crate::kernels::ATTENTION;

struct Attention<'g> {
    scaling: Option<&'g Node>,
    masking: Option<&'g Node>,
    softmax: &'g Node,
    product: &'g Node,
}

pub(super) fn fuse(graph: &mut Graph) -> Result<()> {
    let mut taken = HashSet::new();
    for scores in graph.body().own_nodes() {
        let found = Attention::starting_at(scores).filter(|_| !taken.contains(scores));
        let Some(Attention { scaling, masking, softmax, product }) = found else { continue };
        let Some(output) = product.output() else { continue };
        let none = product.insert_constant(Value::none())?;
        let [values, scale, mask] = [Some(product), scaling, masking]
            .map(|node| node.and_then(|node| node.input(1)).unwrap_or(none));
        let divides =
            product.insert_constant(scaling.is_some_and(|node| node.kind() == "aten::div"))?;
        let operands: Vec<_> = scores.inputs().chain([values, scale, divides, mask]).collect();
        output.replace_uses(product.insert(
            ATTENTION.kind(),
            &operands,
            output.type_of(),
            scores,
        )?)?;
        taken.extend([scores, softmax, product].into_iter().chain(scaling).chain(masking));
    }
    taken.into_iter().for_each(|node| graph.remove(node));
    graph.sweep()
}

impl<'g> Attention<'g> {
    fn starting_at(scores: &'g Node) -> Option<Self> {
        let is_product = |node: &Node| node.kind() == "aten::matmul";
        let mut last = Some(scores).filter(|node| is_product(node) && !has_out(node))?;
        let mut step = |accept: &dyn Fn(&Node) -> bool| {
            let continues =
                |next: &&Node| next.input(0) == last.output() && !is_in_place(next) && accept(next);
            last = next_in_chain(last).filter(continues)?;
            Some(last)
        };
        Some(Self {
            scaling: step(&is_scaling),
            masking: step(&|node| addend(node).is_some()),
            softmax: step(&is_softmax_over_keys)?,
            product: step(&is_product)?,
        })
    }
}

fn is_scaling(node: &Node) -> bool {
    let is_factor = |kind| matches!(kind, TypeKind::Float | TypeKind::Int | TypeKind::Tensor);
    matches!(node.kind(), "aten::mul" | "aten::div")
        && node.inputs().count() == 2
        && node.input(1).is_some_and(|factor| is_factor(factor.type_of().kind()))
}

fn is_softmax_over_keys(node: &Node) -> bool {
    node.kind() == "aten::softmax"
        && constant(node, "dim").and_then(|dim| dim.as_int()) == Some(-1)
        && node.argument("dtype").is_some_and(is_none)
}
