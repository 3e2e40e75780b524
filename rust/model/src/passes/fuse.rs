//! Replaces each layer, with the batch norm, residual sum and activation after it, by one kernel.

use std::collections::HashMap;
use std::sync::Arc;

use torchscope_torch::{Graph, Node, Result, Value, Wire};

use super::patterns::{
    CONVOLUTIONS, addend, base_kind, constant, has_out, is_in_place, next_in_chain,
};
use crate::kernels::{
    Activation, CONVOLUTION, Fused, LINEAR, Layer, Layout, Registration, Sources, Sum,
};

pub(super) fn layers(
    graph: &mut Graph,
    layers: &HashMap<usize, Arc<Layer>>,
) -> Result<Vec<Registration>> {
    let mut kernels = Vec::new();
    for head in graph.body().own_nodes() {
        let weight = head.argument("weight").and_then(Wire::constant_tensor);
        if let (Some(layer), Some(input)) =
            (weight.and_then(|weight| layers.get(&weight.identity())), head.input(0))
        {
            kernels.push(fuse(graph, head, input, layer)?);
        }
    }
    graph.sweep()?;
    Ok(kernels)
}

fn fuse(graph: &Graph, head: &Node, input: &Wire, layer: &Arc<Layer>) -> Result<Registration> {
    // A folded norm is this layer's sole user, wherever the layer is used.
    let norm = head.output().and_then(Wire::sole_user).filter(|_| layer.has_folded_norm());
    let mut chain: Vec<_> = [head].into_iter().chain(norm).collect();
    let mut last = norm.unwrap_or(head);
    let mut extend = |accept: &mut dyn FnMut(&Node, &Node) -> bool| {
        if let Some(next) = next_in_chain(last).filter(|next| accept(last, next)) {
            chain.push(next);
            last = next;
        }
    };
    let (mut sum, mut activation) = (None, None);
    extend(&mut |last, next| {
        sum = residual(last, next, layer);
        sum.is_some()
    });
    extend(&mut |_, next| {
        activation = activation_of(next);
        activation.is_some()
    });

    let addend = sum.and_then(|sum| {
        chain[1 + usize::from(layer.has_folded_norm())].input(usize::from(sum != Sum::OtherFirst))
    });
    let kernel = Registration::new(Fused {
        layer: layer.clone(),
        sum,
        activation,
        copies_output: chain[1..].iter().any(|node| !is_in_place(node)),
        sources: Sources { input: source_of(input), addend: addend.and_then(source_of) },
        stands_alone: false.into(),
        feeds_only_convolutions: false.into(),
    });
    let addend = addend.map_or_else(|| last.insert_constant(Value::none()), Ok)?;
    let mut operands = vec![last.insert_constant(kernel.id())?, input, addend];
    let kind = if layer.is_convolution() {
        // The layout pass replaces these two.
        operands.extend([last.insert_constant(Layout::Unchanged)?; 2]);
        CONVOLUTION.kind()
    } else {
        LINEAR.kind()
    };
    let fused = last.insert(kind, &operands, input.type_of(), head)?;
    last.outputs().try_for_each(|output| output.replace_uses(fused))?;
    chain.into_iter().for_each(|node| graph.remove(node));
    Ok(kernel)
}

/// The fused convolution that made `wire`, unless something may write to it or to a view of it.
fn source_of(wire: &Wire) -> Option<i64> {
    let only_reads = |(user, _): (&Node, usize)| {
        let is_known = CONVOLUTIONS.contains(&user.kind())
            || user.kind() == CONVOLUTION.kind()
            || matches!(base_kind(user), "aten::add" | "aten::size" | "aten::dim");
        is_known && user.written_inputs().all(|written| written != wire)
    };
    let maker = Some(wire.producer()).filter(|node| node.kind() == CONVOLUTION.kind())?;
    maker.input(0).filter(|_| wire.uses().into_iter().all(only_reads))?.constant()?.as_int()
}

fn residual(last: &Node, next: &Node, layer: &Layer) -> Option<Sum> {
    if addend(next)? != last.output()? {
        return Some(if is_in_place(next) { Sum::InPlace } else { Sum::OtherSecond });
    }
    // The first operand sets the sum's layout, which is known for what a convolution made.
    let layout_is_known =
        !layer.is_convolution() || next.input(0)?.producer().kind() == CONVOLUTION.kind();
    (layout_is_known && !is_in_place(next)).then_some(Sum::OtherFirst)
}

pub(super) fn activation_of(node: &Node) -> Option<Activation> {
    let number = |name| constant(node, name)?.as_number().filter(|number| number.is_finite());
    let activation = match base_kind(node) {
        "aten::relu" => Activation::Relu,
        "aten::relu6" => Activation::Clamp(0.0, 6.0),
        "aten::hardtanh" => {
            let (low, high) = (number("min_val")?, number("max_val")?);
            (low <= high).then_some(Activation::Clamp(low, high))?
        }
        "aten::leaky_relu" => Activation::LeakyRelu(number("negative_slope")?),
        "aten::gelu" => match constant(node, "approximate")?.as_bytes()? {
            b"none" => Activation::Gelu("none"),
            b"tanh" => Activation::Gelu("tanh"),
            _ => return None,
        },
        "aten::silu" => Activation::Silu,
        "aten::sigmoid" => Activation::Sigmoid,
        "aten::tanh" => Activation::Tanh,
        "aten::hardswish" => Activation::HardSwish,
        "aten::hardsigmoid" => Activation::HardSigmoid,
        _ => return None,
    };
    (!has_out(node)).then_some(activation)
}
