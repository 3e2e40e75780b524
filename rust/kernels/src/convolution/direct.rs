//! A convolution as a matrix product whose rows are the output's pixels, read straight from the image.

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
    let grid = [out.height, out.width];
    let extent = [0, 1].map(|axis| (grid[axis] - 1) * window.stride[axis] + window.extent(axis));
    let pixels = layer.pixels(context, window.padding, extent)?;
    let (padded, inputs) = (pixels.sizes, weights.shape.inputs);

    // The taps of one row of the filter lie side by side, unless other pixels or groups come between.
    let run = if window.dilation[1] == 1 && weights.shape.groups == 1 { window.taps[1] } else { 1 };
    let segment = |tap: usize| Segment {
        left: padded.at(
            0,
            tap / window.taps[1] * window.dilation[0],
            tap % window.taps[1] * window.dilation[1],
        ),
        panel_row: tap * inputs,
        len: run * inputs,
    };
    let segments: Segments = (0..window.taps[0] * window.taps[1])
        .step_by(run)
        .flat_map(|tap| segment(tap).cut())
        .collect();

    let product = LayerProduct {
        left: pixels.data(),
        segments: &segments,
        weights,
        rows: out.pixels(),
        epilogue: &layer.epilogue,
        output,
    };
    product.run(simd, context, |rows| {
        locate_pixels(rows, grid, |image, y, x| Row {
            left: padded.at(image, y * window.stride[0], x * window.stride[1]),
            output: out.at(image, y, x),
        })
    })
}
