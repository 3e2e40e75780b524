//! Convolutions in one and two dimensions, with the batch norm and the pointwise nodes after them.

use torchscope_graph::{Node, Value as Slot};
use torchscope_kernels::{Convolution, Epilogue, Image, WeightShape, Window};

use super::chain::{Chain, after_layer};
use super::norms::BatchNorm;
use super::windows::{for_both_axes, pair};
use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::{Layout, channels_last_order};
use crate::plan::weight::Packing;

/// A transposed convolution runs a product for each step of its strides.
const MOST_PHASES: usize = 1024;
const MOST_PADDING: usize = 256;

/// The argument that has [`norm_factors`], if they were worked out at load.
pub(in crate::plan) const NORM_FACTORS: &str = "norm_factors";

pub(super) fn is_convolution(operator: &str) -> bool {
    matches!(
        operator,
        "_convolution"
            | "_convolution_mode"
            | "conv1d"
            | "conv2d"
            | "conv_transpose1d"
            | "conv_transpose2d"
            | "convolution"
    )
}

fn is_transposed(call: Call) -> Option<bool> {
    let by_name = call.node.operator.starts_with("conv_transpose");
    Some(call.optional("transposed", Call::flag)?.unwrap_or(by_name))
}

/// Gives a signal a height of 1.
fn as_image(layout: &Layout) -> Layout {
    if layout.rank() == 3 { layout.unsqueezed(2) } else { layout.clone() }
}

pub(super) fn packing(call: Call) -> Option<Packing> {
    let (weight, operator) = (call.weight_layout("weight")?, &call.node.operator);
    let suits = match weight.rank() {
        3 => !operator.ends_with("2d"),
        4 => !operator.ends_with("1d"),
        _ => false,
    };
    let Layout { sizes, strides, .. } = suits.then(|| as_image(weight))?;
    let groups = call.count("groups").filter(|&groups| sizes[0].is_multiple_of(groups))?;
    let (each, taps) = (sizes[0] / groups, [sizes[2], sizes[3]]);
    let group_stride = each * strides[0];
    if is_transposed(call)? {
        let shape = WeightShape { groups, outputs: sizes[1], taps, inputs: each };
        let strides = [group_stride, strides[1], strides[2], strides[3], strides[0]];
        (!shape.is_depthwise()).then_some(Packing { shape, strides })
    } else {
        let shape = WeightShape { groups, outputs: each, taps, inputs: sizes[1] };
        let strides = [group_stride, strides[0], strides[2], strides[3], strides[1]];
        Some(Packing { shape, strides })
    }
}

pub(super) fn convolution(call: Call, chain: Option<&Chain>) -> Option<Item> {
    let (input, packing) = (call.array("input")?, packing(call)?);
    let (shape, is_transposed) = (packing.shape, is_transposed(call)?);
    let weight = match call.array("weight") {
        Some(weight) => weight.nominal(),
        None => call.weight_layout("weight")?,
    };
    let (rank, channels) = (weight.rank(), shape.groups * shape.outputs);
    let fits = input.rank() == rank && input.sizes()[1] == shape.groups * shape.inputs;
    (fits && !(is_transposed && chain.is_some())).then_some(())?;

    let pixels = as_image(input.actual()).permuted(&channels_last_order(4));
    let &[batch, height, width, inputs] = &pixels.sizes[..] else { return None };
    let ([before, after], mut padded_input) =
        (zeros_around(call, rank - 2)?, input.nominal().clone());
    let sides = [height + before[0] + after[0], width + before[1] + after[1]];
    let (mut window, extents) = geometry(call, shape, rank - 2, sides)?;
    if call.has("pad") {
        (!is_transposed).then_some(())?;
        window.padding = [0, 1].map(|axis| window.padding[axis] + before[axis]);
        let sizes = [&[batch, inputs], &sides[4 - rank..]].concat();
        padded_input = Layout::in_format(&sizes, padded_input.suggests_channels_last());
    }
    // The kernel pads a copy of the image, which a widely dilated filter would make far larger than both.
    let padded = (height + window.extent(0)).saturating_mul(width + window.extent(1));
    (padded / MOST_PADDING
        <= (height * width).saturating_add(extents[0].saturating_mul(extents[1])))
    .then_some(())?;
    let mut nominal =
        result_layout(&padded_input, weight, [batch, channels, extents[0], extents[1]]);

    let mut epilogue = Epilogue::default();
    let factors = match BatchNorm::FOLDED.is_in(call) {
        true => Some(call.array(NORM_FACTORS).cloned().or_else(|| norm_factors(call))?),
        false => None,
    };
    if let Some(factors) = &factors {
        let both = (factors.sizes() == [2, channels]).then(|| factors.floats())?;
        (epilogue.scale, epilogue.shift) = (Some(both), Some(both.skip(channels)));
        nominal = nominal.after_batch_norm();
    } else {
        epilogue.shift = call.parameter("bias", &[channels])?;
    }
    let weights = call.weights("weight", &packing)?;
    after_layer(call, chain, nominal, &channels_last_order(rank), |chain, output| {
        let layer = Convolution {
            input: input.strided(&pixels),
            input_sizes: Image { batch, height, width, channels: inputs },
            output_sizes: Image { batch, height: extents[0], width: extents[1], channels },
            weights: &weights,
            window,
            is_transposed,
            epilogue: Epilogue { chain, ..epilogue },
        };
        layer.run(call.context(), output)
    })
}

/// The scale and the shift that stand for a convolution's bias and the batch norm after it.
pub(in crate::plan) fn norm_factors(call: Call) -> Option<Array> {
    let shape = packing(call).filter(|_| BatchNorm::FOLDED.is_in(call))?.shape;
    let channels = shape.groups * shape.outputs;
    BatchNorm::FOLDED.scale_and_shift(call, channels, call.parameter("bias", &[channels])?)
}

/// The values that [`norm_factors`] come from. `None` for a node without a batch norm.
pub(in crate::plan) fn norm_sources(node: &Node) -> Option<Vec<Slot>> {
    let BatchNorm { vectors, epsilon } = BatchNorm::FOLDED;
    vectors.into_iter().chain([epsilon, "bias"]).map(|name| node.argument(name)).collect()
}

/// The heights and widths of the zeros that a padding step would have put before the image, and after it.
fn zeros_around(call: Call, dimensions: usize) -> Option<[[usize; 2]; 2]> {
    let mut sides = [[0; 2]; 2];
    if call.has("pad") {
        let widths = call
            .ints("pad")
            .filter(|widths| widths.len() % 2 == 0 && widths.len() <= 2 * dimensions)?;
        // With nothing to add, PyTorch makes a plain copy, which may have other strides.
        (widths.iter().all(|width| (0..1 << 16).contains(width))
            && widths.iter().any(|&width| width > 0))
        .then_some(())?;
        for (index, &width) in widths.iter().enumerate() {
            sides[index % 2][1 - index / 2] = width as usize;
        }
    }
    Some(sides)
}

/// PyTorch makes a signal contiguous, and then treats it as an image.
fn result_layout(input: &Layout, weight: &Layout, sizes: [usize; 4]) -> Layout {
    let is_copied = input.rank() == 3 && !input.is_row_major();
    let is_channels_last = (!is_copied && as_image(input).suggests_channels_last())
        || as_image(weight).suggests_channels_last();
    let image = Layout::in_format(&sizes, is_channels_last);
    if input.rank() == 3 { image.selected(2, 0) } else { image }
}

/// The window, and the output's height and width.
fn geometry(
    call: Call,
    shape: WeightShape,
    dimensions: usize,
    input: [usize; 2],
) -> Option<(Window, [usize; 2])> {
    let read = |name, neutral| pair(call, name, dimensions, neutral);
    let (stride, dilation) = (read("stride", 1)?, read("dilation", 1)?);
    let mut window = Window { taps: shape.taps, stride, padding: [0, 0], dilation };
    match call.text("padding") {
        Some(b"same") if stride == [1, 1] => {
            window.padding = [0, 1].map(|axis| (window.extent(axis) - 1) / 2);
            return Some((window, input));
        }
        Some(b"valid") => {}
        _ => window.padding = read("padding", 0)?,
    }
    let extra = if call.has("output_padding") { read("output_padding", 0)? } else { [0, 0] };
    let is_transposed = is_transposed(call)?;
    let size = |axis: usize| {
        let (margins, extent) = (2 * window.padding[axis], window.extent(axis));
        if is_transposed {
            (extra[axis] < stride[axis] && stride[0] * stride[1] <= MOST_PHASES).then_some(())?;
            let whole = (input[axis] - 1).checked_mul(stride[axis])? + extent + extra[axis];
            whole.checked_sub(margins).filter(|&size| size > 0)
        } else {
            Some((input[axis] + margins).checked_sub(extent)? / stride[axis] + 1)
        }
    };
    Some((window, for_both_axes(size)?))
}
