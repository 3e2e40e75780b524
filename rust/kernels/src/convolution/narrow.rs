//! Convolutions from many channels to very few, as in the last layer of a model that makes an image.
//!
//! A matrix product has a lane for each output, and would leave most of them idle. Here each lane sums
//! some of the input's channels, and the lanes are added up at the end.

use std::ops::Range;

use super::layer::Convolution;
use crate::context::{Context, Pieces, Result, scratch};
use crate::epilogue::Finish;
use crate::floats::{Floats, Output, StackFloats};
use crate::isa::{Isa, MOST_LANES, vectorized};
use crate::strided::Block;
use crate::vector::Vector;

const MOST_OUTPUTS: usize = 4;
/// With fewer in an image's row, too many would be at its edge.
const LEAST_WIDTH: usize = 24;
/// A piece of work is at most this wide, so that a long signal is shared too.
const MOST_PIXELS: usize = 512;

/// By the shapes alone, so that a request always gets the same algorithm.
pub(super) fn is_faster<S: Isa>(layer: &Convolution) -> bool {
    let (shape, dilation) = (layer.weights.shape, layer.window.dilation[1]);
    let is_narrow = shape.outputs <= MOST_OUTPUTS && S::LANES > MOST_OUTPUTS;
    let has_whole_runs =
        shape.groups == 1 && dilation == 1 && shape.inputs.is_multiple_of(S::LANES);
    is_narrow && has_whole_runs && layer.output_sizes.width >= LEAST_WIDTH
}

pub(super) fn run<S: Isa>(
    simd: S,
    context: &Context,
    layer: &Convolution,
    output: Output,
) -> Result {
    let (out, depth) = (layer.output_sizes, layer.weights.shape.depth());
    // For each vector of terms, a vector for each output.
    let (packed, mut weights) = (layer.weights.panel(0, 0).data, scratch(depth * MOST_OUTPUTS)?);
    for (index, vector) in weights.chunks_exact_mut(S::LANES).enumerate() {
        let (first, own) = (index / MOST_OUTPUTS * S::LANES, index % MOST_OUTPUTS);
        for (term, weight) in (first..).zip(vector) {
            *weight = if own < out.channels { packed.get(term * out.channels + own) } else { 0.0 };
        }
    }
    let pixels = layer.pixels(context, [0, 0], [0, 0])?;
    let (finish, chain) = layer.epilogue.split(out.channels);
    let narrow =
        Narrow { layer, input: pixels.data(), weights: weights[..].into(), finish, output };
    let strips = out.width.div_ceil(MOST_PIXELS);
    let cycles_each = out.width.min(MOST_PIXELS) * (depth / S::LANES * MOST_OUTPUTS / 2 + 10);
    context.for_each_run(Pieces { count: out.batch * out.height * strips, cycles_each }, |run| {
        for (line, start) in run.map(|index| (index / strips, index % strips * MOST_PIXELS)) {
            let end = out.width.min(start + MOST_PIXELS);
            narrow.fill(simd, line / out.height, line % out.height, start..end);
            if let Some(chain) = chain {
                let (row, rows) = (line * out.width + start, end - start);
                let block = Block { row, rows, column: 0, columns: out.channels };
                chain.apply(simd, output, out.channels, block);
            }
        }
    })
}

#[derive(Clone, Copy)]
struct Narrow<'a> {
    layer: &'a Convolution<'a>,
    input: Floats<'a>,
    weights: Floats<'a>,
    finish: Finish<'a>,
    output: Output<'a>,
}

impl Narrow<'_> {
    /// Writes some pixels of one row, in tiles that have as many sums as a vector has lanes.
    #[inline(never)]
    fn fill<S: Isa>(self, simd: S, image: usize, y: usize, pixels: Range<usize>) {
        let Convolution { window, input_sizes: sizes, output_sizes: out, .. } = *self.layer;
        let (tap_rows, tile) = (window.taps_inside(0, y, sizes.height), S::LANES / MOST_OUTPUTS);
        vectorized!(simd, {
            let finish = self.finish.of_columns(simd, 0, out.channels);
            let mut room = StackFloats::<MOST_LANES>::new();
            let (totals, mut x) = (room.output(), pixels.start);
            while x < pixels.end {
                // A pixel at the edge has taps of its own, and a tile to itself.
                let taps = window.taps_inside(1, x, sizes.width);
                let is_alike = x + tile <= pixels.end
                    && window.taps_inside(1, x + tile - 1, sizes.width) == taps;
                let (count, step) =
                    if is_alike { (tile, window.stride[1] * sizes.channels) } else { (1, 0) };
                let mut sums = [Vector::splat(simd, 0.0); MOST_LANES];
                for tap_row in tap_rows.start..if taps.is_empty() { 0 } else { tap_rows.end } {
                    let start = sizes.at(
                        image,
                        window.input_at(0, y, tap_row),
                        window.input_at(1, x, taps.start),
                    );
                    let first_term = (tap_row * window.taps[1] + taps.start) * sizes.channels;
                    let weights = self.weights.skip(first_term * MOST_OUTPUTS);
                    add_terms(
                        &mut sums,
                        self.input.skip(start),
                        step,
                        weights,
                        taps.len() * sizes.channels,
                    );
                }
                totals.store(0, S::LANES, sum_of_each(simd, sums));
                for pixel in 0..count {
                    let own = totals.load(simd, pixel * MOST_OUTPUTS, MOST_OUTPUTS);
                    finish.store(own, self.output, out.at(image, y, x + pixel));
                }
                x += count;
            }
        });
    }
}

/// Adds `len` consecutive terms to the sums of each pixel. Those of the next are `step` further on.
#[inline(always)]
fn add_terms<S: Isa>(
    sums: &mut [Vector<S>; MOST_LANES],
    input: Floats,
    step: usize,
    weights: Floats,
    len: usize,
) {
    let (simd, pixels) = (sums[0].simd, S::LANES / MOST_OUTPUTS);
    let mut runs = [input; MOST_LANES / MOST_OUTPUTS];
    for pixel in 0..pixels {
        runs[pixel] = input.part(pixel * step, len);
    }
    for at in (0..len).step_by(S::LANES) {
        let weights = weights.part(at * MOST_OUTPUTS, MOST_OUTPUTS * S::LANES);
        for pixel in 0..pixels {
            let values = runs[pixel].load(simd, at, S::LANES);
            for own in 0..MOST_OUTPUTS {
                let sum = &mut sums[pixel * MOST_OUTPUTS + own];
                *sum = values.mul_add(weights.load(simd, own * S::LANES, S::LANES), *sum);
            }
        }
        // The filter's last row is over pixels that are read for the first time.
        simd.prefetch(runs[0].address().wrapping_add(at + 4 * pixels * step));
    }
}

/// Adds up the lanes of each of the first vectors, into a lane of the result.
#[inline(always)]
fn sum_of_each<S: Isa>(simd: S, mut vectors: [Vector<S>; MOST_LANES]) -> Vector<S> {
    for round in 1..=S::LANES.ilog2() {
        let half = S::LANES >> round;
        for pair in 0..MOST_LANES / 2 {
            if pair < half {
                let [low, high] = simd.zip(vectors[pair].lanes, vectors[pair + half].lanes);
                vectors[pair].lanes = simd.add_f32s(low, high);
            }
        }
    }
    vectors[0]
}
