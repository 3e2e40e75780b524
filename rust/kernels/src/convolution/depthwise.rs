//! Convolutions in which each channel has a filter of its own.

use std::ops::Range;

use super::layer::Convolution;
use crate::context::{Context, Pieces, Result};
use crate::epilogue::Finish;
use crate::floats::{Floats, Output};
use crate::isa::{Isa, vectorized};
use crate::strided::Block;
use crate::tile::{Row, Tile};

/// Neighbours in a row that share each load of the weights.
const PIXELS: usize = 4;
/// A piece of work is at most this wide, so that a long signal is shared too.
const MOST_PIXELS: usize = 256;

pub(super) fn run<S: Isa>(
    simd: S,
    context: &Context,
    layer: &Convolution,
    output: Output,
) -> Result {
    let (out, panels) = (layer.output_sizes, layer.weights.panels);
    let pixels = layer.pixels(context, [0, 0], [0, 0])?;
    let (finish, chain) = layer.epilogue.split(out.channels);
    let strips = out.width.div_ceil(MOST_PIXELS);
    let cycles_each =
        out.width.min(MOST_PIXELS) * out.channels.div_ceil(S::LANES) * (panels.depth + 2);
    context.for_each_run(Pieces { count: out.batch * out.height * strips, cycles_each }, |run| {
        for (line, start) in run.map(|index| (index / strips, index % strips * MOST_PIXELS)) {
            let end = out.width.min(start + MOST_PIXELS);
            let (image, y) = (line / out.height, line % out.height);
            let strip = Strip { layer, input: pixels.data(), finish: &finish, output, image, y };
            let (even, last) = (0..out.channels / panels.width, panels.count() - 1);
            strip.run::<S, true>(simd, start..end, even.clone());
            strip.run::<S, false>(simd, start..end, even.end..last + 1);
            if let Some(chain) = chain {
                let block = Block {
                    row: line * out.width + start,
                    column: 0,
                    rows: end - start,
                    columns: out.channels,
                };
                chain.apply(simd, output, out.channels, block);
            }
        }
    })
}

/// One row of the output.
struct Strip<'a> {
    layer: &'a Convolution<'a>,
    input: Floats<'a>,
    finish: &'a Finish<'a>,
    output: Output<'a>,
    image: usize,
    y: usize,
}

impl Strip<'_> {
    /// The panels have one width, which `IS_WHOLE` says is in whole vectors.
    fn run<S: Isa, const IS_WHOLE: bool>(
        &self,
        simd: S,
        pixels: Range<usize>,
        panels: Range<usize>,
    ) {
        if panels.is_empty() {
            return;
        }
        match self.layer.weights.panels.span(panels.start).1.div_ceil(S::LANES) {
            1 => self.tiles::<S, 1, IS_WHOLE>(simd, pixels, panels),
            2 => self.tiles::<S, 2, IS_WHOLE>(simd, pixels, panels),
            3 => self.tiles::<S, 3, IS_WHOLE>(simd, pixels, panels),
            _ => self.tiles::<S, 4, IS_WHOLE>(simd, pixels, panels),
        }
    }

    /// All panels of a few pixels go before the next few, so that memory is read in order.
    #[inline(never)]
    fn tiles<S: Isa, const VECTORS: usize, const IS_WHOLE: bool>(
        &self,
        simd: S,
        pixels: Range<usize>,
        panels: Range<usize>,
    ) {
        vectorized!(simd, {
            if pixels.len() < PIXELS {
                for x in pixels {
                    self.tile::<S, 1, VECTORS, IS_WHOLE>(simd, x, panels.clone());
                }
            } else {
                // The last tile overlaps the one before it, and writes the same there.
                for x in pixels.clone().step_by(PIXELS) {
                    self.tile::<S, PIXELS, VECTORS, IS_WHOLE>(
                        simd,
                        x.min(pixels.end - PIXELS),
                        panels.clone(),
                    );
                }
            }
        });
    }

    #[inline(always)]
    #[allow(
        unsafe_code,
        reason = "the innermost loop's one comparison is for the padding and the bounds"
    )]
    fn tile<S: Isa, const ROWS: usize, const VECTORS: usize, const IS_WHOLE: bool>(
        &self,
        simd: S,
        x: usize,
        panels: Range<usize>,
    ) {
        let Convolution { window, weights, input_sizes: sizes, output_sizes: out, .. } =
            *self.layer;
        let tap_rows = window.taps_inside(0, self.y, sizes.height);
        // In floats from the start of a line. In the padding before it, they wrap around.
        let (mut rows, tap_step) = ([Row::default(); ROWS], window.dilation[1] * sizes.channels);
        for pixel in 0..ROWS {
            let left = window.input_at(1, x + pixel, 0).wrapping_mul(sizes.channels);
            rows[pixel] = Row { left, output: out.at(self.image, self.y, x + pixel) };
        }
        let last_pixel = (sizes.width - 1) * sizes.channels;
        for index in panels {
            let panel = weights.panel(0, index);
            let width = if IS_WHOLE { VECTORS * S::LANES } else { panel.width };
            let mut tile = Tile::<S, ROWS, VECTORS>::zeros(simd, width);
            for tap_row in tap_rows.clone() {
                let start = sizes.at(self.image, window.input_at(0, self.y, tap_row), 0);
                let line = self.input.part(start + panel.column, last_pixel + width);
                for tap in 0..window.taps[1] {
                    let factors =
                        tile.load_row(panel.data, (tap_row * window.taps[1] + tap) * width);
                    for pixel in 0..ROWS {
                        let at = rows[pixel].left.wrapping_add(tap * tap_step);
                        if at <= last_pixel {
                            let values = match IS_WHOLE {
                                // SAFETY: the line has that many floats after its last pixel's start.
                                true => unsafe { tile.read_row(line.address().add(at)) },
                                false => tile.load_row(line, at),
                            };
                            for vector in 0..VECTORS {
                                tile.sums[pixel][vector] = values[vector]
                                    .mul_add(factors[vector], tile.sums[pixel][vector]);
                            }
                        }
                    }
                }
            }
            tile.finish(
                &self.finish.starting_at(panel.column),
                self.output.skip(panel.column),
                &rows,
            );
        }
    }
}
