//! Keeps activations channels-last from one convolution to the next, and restores the layout that
//! PyTorch would have given them wherever other code could tell the difference, as `view` can.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use super::fuse::activation_of;
use super::patterns::{addend, base_kind, constant, has_out, is_in_place};
use crate::Result;
use crate::error::bail;
use crate::kernels::{self, CONVOLUTION};
use crate::torch::{Graph, Node, Primitive, Tensor, TypeKind, Wire};

pub(super) static IS_CHANNELS_LAST: Primitive = Primitive {
    schema: "torchscope::is_channels_last(Tensor image) -> bool",
    is_pure: true,
    body: |arguments| {
        Ok(arguments[0].as_tensor().is_some_and(|image| image.suggests_channels_last()).into())
    },
};

pub(super) static RESTORE: Primitive = Primitive {
    schema: "torchscope::restore_layout(Tensor(a) image, bool channels_last) -> Tensor(a)",
    is_pure: true,
    body: |arguments| match (arguments[0].as_tensor(), arguments[1].as_bool()) {
        (Some(image), Some(channels_last)) => Ok(restore(image, channels_last)?.into()),
        _ => bail!(Internal, "bad arguments"),
    },
};

/// Which operand's layout an elementwise result has: the first's, unless its shape fits both.
pub(super) static LAYOUT_OF_RESULT: Primitive = Primitive {
    schema: "torchscope::layout_of_result(Tensor first, bool its_layout, bool other_layout) -> bool",
    is_pure: true,
    body: |arguments| {
        let fits_both = |first: Tensor| matches!(first.sizes(), Ok([_, 1, _, _] | [_, _, 1, 1]));
        Ok(arguments[1 + usize::from(arguments[0].as_tensor().is_some_and(fits_both))].into())
    },
};

fn restore(image: Tensor, channels_last: bool) -> Result<Tensor> {
    let image = if channels_last { image } else { with_contiguous_rows(image)? };
    let image = image.in_layout(channels_last)?;
    match *image.sizes().unwrap_or_default() {
        // A shape that fits both layouts keeps its strides, and later operators go by those.
        [batch, channels, height, width]
            if image.is_strided() && image.suggests_channels_last() != channels_last =>
        {
            let (row, pixel) =
                if channels_last { (width * channels, channels) } else { (width, 1) };
            let strides = [
                channels * height * width,
                if channels_last { 1 } else { height * width },
                row,
                pixel,
            ];
            Ok(image.f_as_strided([batch, channels, height, width], strides, None)?.into())
        }
        _ => Ok(image),
    }
}

/// Does the hard half of leaving channels-last. `contiguous` would go element by element, whereas
/// shuffling channels transposes each row of pixels in vector registers.
fn with_contiguous_rows(image: Tensor) -> Result<Tensor> {
    let &[batch, channels, height, width] = image.sizes().unwrap_or_default() else {
        return Ok(image);
    };
    if !(image.is_cpu_float()
        && image.suggests_channels_last()
        && channels.min(width) >= 8
        && batch * height >= 8)
    {
        return Ok(image);
    }
    let rows = image
        .f_permute([0, 2, 3, 1])?
        .f_reshape([batch, height, 1, width * channels])?
        .f_permute([0, 3, 1, 2])?;
    Ok(rows
        .f_channel_shuffle(width)?
        .f_reshape([batch, channels, width, height])?
        .f_transpose(2, 3)?
        .into())
}

/// The values whose layout may differ from PyTorch's, each with a wire that says whether PyTorch's
/// would be channels-last.
type Region<'g> = HashMap<&'g Wire, &'g Wire>;

pub(super) fn restore_where_seen(graph: &mut Graph) -> Result<()> {
    let mut region = Region::new();
    let mut members = Vec::new();
    for node in graph.body().own_nodes() {
        let Some(output) = node.output() else { continue };
        let layout = if node.kind() == CONVOLUTION.kind() {
            Some(layout_after_convolution(node, &region)?)
        } else if let Some(list) = joined(node) {
            layout_after_cat(node, list, &region)?
        } else {
            layout_after_operator(node, &region)?
        };
        if let Some(layout) = layout {
            region.insert(output, layout);
            members.push(output);
        }
    }

    let can_tell = |wire: &Wire, user: &Node| !ignores_layout(wire, user, &region);
    for wire in members.iter().filter(|wire| wire.producer().kind() == CONVOLUTION.kind()) {
        let is_passed_on = wire
            .uses()
            .into_iter()
            .any(|(user, _)| !can_tell(wire, user) && !reads_only_shape(user));
        let node = wire.producer();
        if !is_passed_on && !node.inputs().any(|input| region.contains_key(input)) {
            kernels::find(node.input(0).and_then(Wire::constant).as_deref())?
                .stands_alone
                .store(true, Relaxed);
        }
    }
    members.retain(|wire| wire.uses().into_iter().any(|(user, _)| can_tell(wire, user)));
    // A restored value is a copy, so if anything may write to it, all users must get that one.
    let shared: Vec<_> = members
        .iter()
        .copied()
        .filter(|wire| wire.uses().into_iter().any(|(user, _)| !can_tell(wire, user)))
        .collect();
    let written = graph.written(&shared)?;
    for wire in members {
        let mut uses = wire.uses();
        uses.retain(|(user, _)| written.contains(wire) || can_tell(wire, user));
        let producer = wire.producer();
        let restored = producer.next().insert(
            RESTORE.kind(),
            &[wire, region[wire]],
            wire.type_of(),
            producer,
        )?;
        uses.into_iter().try_for_each(|(user, position)| user.replace_input(position, restored))?;
    }
    graph.sweep()
}

fn layout_after_convolution<'g>(node: &'g Node, region: &Region<'g>) -> Result<&'g Wire> {
    let inputs: Vec<_> = node.inputs().collect();
    let [id, input, addend] = inputs[..] else { bail!(Internal, "bad arity") };
    let kernel = kernels::find(id.constant().as_deref())?;
    let source = match kernel.sum {
        Some(kernels::Sum::OtherFirst) => addend,
        _ if kernel.layer.was_channels_last() => return node.insert_constant(true),
        _ => input,
    };
    layout_of(source, node, region)
}

fn layout_after_operator<'g>(node: &'g Node, region: &Region<'g>) -> Result<Option<&'g Wire>> {
    let Some((first, &layout)) =
        layout_source(node).and_then(|first| Some((first, region.get(first)?)))
    else {
        return Ok(None);
    };
    let other = node
        .argument("other")
        .filter(|other| other.type_of().kind() == TypeKind::Tensor && !is_in_place(node));
    Ok(Some(match other {
        // A reduction's result is contiguous whatever went in.
        _ if node.kind() == "aten::mean" => node.insert_constant(false)?,
        Some(other) if region.get(other) != Some(&layout) => node.insert(
            LAYOUT_OF_RESULT.kind(),
            &[first, layout, layout_of(other, node, region)?],
            layout.type_of(),
            node,
        )?,
        _ => layout,
    }))
}

/// A wire, valid at `node`, that says whether PyTorch would have `source` channels-last.
fn layout_of<'g>(source: &'g Wire, node: &'g Node, region: &Region<'g>) -> Result<&'g Wire> {
    match region.get(source) {
        Some(layout) => Ok(layout),
        None => {
            let boolean = node.insert_constant(false)?.type_of();
            node.insert(IS_CHANNELS_LAST.kind(), &[source], boolean, node)
        }
    }
}

/// `cat` is channels-last only if all of its inputs are.
fn layout_after_cat<'g>(
    cat: &'g Node,
    list: &'g Node,
    region: &Region<'g>,
) -> Result<Option<&'g Wire>> {
    let layouts: Option<Vec<_>> = list.inputs().map(|input| region.get(input).copied()).collect();
    let mut layouts = layouts.into_iter().flatten();
    let Some(first) = layouts.next() else { return Ok(None) };
    let both = |all: &'g Wire, one| {
        if all == one {
            Ok(all)
        } else {
            cat.insert("aten::__and__", &[all, one], all.type_of(), cat)
        }
    };
    layouts.try_fold(first, both).map(Some)
}

/// For a node that computes the same in any layout and makes a result in its input's: that input.
fn layout_source(node: &Node) -> Option<&Wire> {
    let first = node.input(0)?;
    let keeps_layout = match base_kind(node) {
        "aten::batch_norm" => !constant(node, "training")?.as_bool()?,
        "aten::max_pool2d"
        | "aten::avg_pool2d"
        | "aten::adaptive_avg_pool2d"
        | "aten::upsample_nearest2d"
        | "aten::upsample_bilinear2d"
        | "aten::add"
        | "aten::sub"
        | "aten::mul"
        | "aten::div" => true,
        "aten::mean" => constant(node, "keepdim")?.as_bool()?,
        "aten::conv_transpose2d" => has_plain_filters(node),
        "aten::_convolution" => constant(node, "transposed")?.as_bool()? && has_plain_filters(node),
        _ => activation_of(node).is_some(),
    };
    // In place, the result is the input under another name, so it must be the only name in use.
    let is_sole_name = !is_in_place(node) || first.sole_user().is_some();
    (keeps_layout && is_sole_name && !has_out(node) && first.type_of().kind() == TypeKind::Tensor)
        .then_some(first)
}

/// Channels-last filters would make the result so, whatever the input is.
fn has_plain_filters(convolution: &Node) -> bool {
    convolution.argument("weight").and_then(Wire::constant_tensor).is_some_and(|weight| {
        weight.sizes().is_ok_and(|sizes| sizes.len() == 4) && !weight.suggests_channels_last()
    })
}

/// The node that makes the list which a `cat` alone uses.
fn joined(cat: &Node) -> Option<&Node> {
    let list = cat
        .input(0)
        .filter(|list| cat.kind() == "aten::cat" && list.sole_user().is_some() && !has_out(cat))?;
    Some(list.producer()).filter(|node| node.kind() == "prim::ListConstruct")
}

fn reads_only_shape(node: &Node) -> bool {
    matches!(
        node.kind(),
        "aten::size" | "aten::dim" | "aten::numel" | "prim::dtype" | "prim::device"
    ) || node.kind() == LAYOUT_OF_RESULT.kind()
}

fn ignores_layout(wire: &Wire, user: &Node, region: &Region) -> bool {
    let is_member = |node: &Node| node.output().is_some_and(|output| region.contains_key(output));
    match user.kind() {
        _ if reads_only_shape(user) => true,
        "prim::ListConstruct" => user
            .output()
            .and_then(Wire::sole_user)
            .is_some_and(|cat| joined(cat).is_some() && is_member(cat)),
        // The result of `x += wire` is `x`, in the layout that it has.
        _ => {
            is_member(user)
                || (addend(user) == Some(wire) && is_in_place(user) && user.input(0) != Some(wire))
        }
    }
}
