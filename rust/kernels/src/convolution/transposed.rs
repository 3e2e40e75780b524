//! A transposed convolution as several plain ones.
//!
//! The outputs that are a stride apart are reached by the same taps. Each such phase is a convolution
//! of the input with those taps alone, so no zero that upsampling would insert is ever multiplied.

use super::layer::{Convolution, locate_pixels};
use crate::context::{Context, Result};
use crate::floats::Output;
use crate::isa::Isa;
use crate::layer_product::LayerProduct;
use crate::product::{Segment, Segments};
use crate::tile::Row;

pub(super) fn run<S: Isa>(
    simd: S,
    context: &Context,
    layer: &Convolution,
    output: Output,
) -> Result {
    let Convolution { window, weights, output_sizes: out, .. } = *layer;
    assert!(layer.epilogue.chain.is_none() && !weights.shape.is_depthwise());
    let (sizes, stride, inputs) = ([out.height, out.width], window.stride, weights.shape.inputs);
    // The first output's last tap reaches furthest before the input, and the last one's first tap after it.
    let before = [0, 1]
        .map(|axis| (window.extent(axis) - 1).saturating_sub(window.padding[axis]) / stride[axis]);
    let extent = [0, 1]
        .map(|axis| before[axis] + (sizes[axis] - 1 + window.padding[axis]) / stride[axis] + 1);
    let pixels = layer.pixels(context, before, extent)?;
    let padded = pixels.sizes;

    // The taps that reach a phase, each with the padded input that it reads for the phase's first output.
    let taps_of = |axis: usize, phase: usize| {
        (0..window.taps[axis]).filter_map(move |tap| {
            let place = (phase + window.padding[axis] + before[axis] * stride[axis])
                .checked_sub(tap * window.dilation[axis])?;
            place.is_multiple_of(stride[axis]).then_some((tap, place / stride[axis]))
        })
    };
    for top in 0..stride[0].min(out.height) {
        for left in 0..stride[1].min(out.width) {
            let segments: Segments = taps_of(0, top)
                .flat_map(|(row, y)| {
                    taps_of(1, left)
                        .map(move |(column, x)| (row * window.taps[1] + column, padded.at(0, y, x)))
                })
                .flat_map(|(tap, at)| {
                    Segment { left: at, panel_row: tap * inputs, len: inputs }.cut()
                })
                .collect();
            let grid =
                [(out.height - top).div_ceil(stride[0]), (out.width - left).div_ceil(stride[1])];
            let rows = out.batch * grid[0] * grid[1];
            let product = LayerProduct {
                left: pixels.data(),
                segments: &segments,
                weights,
                rows,
                epilogue: &layer.epilogue,
                output,
            };
            product.run(simd, context, |rows| {
                locate_pixels(rows, grid, |image, y, x| Row {
                    left: padded.at(image, y, x),
                    output: out.at(image, top + y * stride[0], left + x * stride[1]),
                })
            })?;
        }
    }
    Ok(())
}
