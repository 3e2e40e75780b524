//! Convolutions in which each channel has a filter of its own.

use super::layer::Convolution;
use crate::context::{Context, Pieces, Result};
use crate::epilogue::Finish;
use crate::floats::{Floats, Output};
use crate::isa::{Isa, vectorized};
use crate::panels::Panel;
use crate::tile::{Row, Tile};
use crate::strided::Block;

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
            for panel in (0..panels.count()).map(|index| layer.weights.panel(0, index)) {
                let strip = Strip {
                    layer,
                    input: pixels.data().skip(panel.column),
                    panel,
                    finish: &finish.starting_at(panel.column),
                    output: output.skip(panel.column),
                    image: line / out.height,
                    y: line % out.height,
                };
                match panel.width.div_ceil(S::LANES) {
                    1 => strip.run::<S, 1>(simd, start, end),
                    2 => strip.run::<S, 2>(simd, start, end),
                    3 => strip.run::<S, 3>(simd, start, end),
                    _ => strip.run::<S, 4>(simd, start, end),
                }
            }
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

/// One panel's channels, in one row of the output.
struct Strip<'a> {
    layer: &'a Convolution<'a>,
    input: Floats<'a>,
    panel: Panel<'a>,
    finish: &'a Finish<'a>,
    output: Output<'a>,
    image: usize,
    y: usize,
}

impl Strip<'_> {
    #[inline(never)]
    fn run<S: Isa, const VECTORS: usize>(&self, simd: S, start: usize, end: usize) {
        vectorized!(simd, {
            if end - start < PIXELS {
                for x in start..end {
                    self.tile::<S, 1, VECTORS>(simd, x);
                }
            } else {
                // The last tile overlaps the one before it, and writes the same there.
                for x in (start..end).step_by(PIXELS) {
                    self.tile::<S, PIXELS, VECTORS>(simd, x.min(end - PIXELS));
                }
            }
        });
    }

    #[inline(always)]
    fn tile<S: Isa, const ROWS: usize, const VECTORS: usize>(&self, simd: S, x: usize) {
        let Convolution { window, input_sizes: sizes, output_sizes: out, .. } = self.layer;
        let mut tile = Tile::<S, ROWS, VECTORS>::zeros(simd, self.panel.width);
        for tap_row in window.taps_inside(0, self.y, sizes.height) {
            let line = sizes.at(self.image, window.input_at(0, self.y, tap_row), 0);
            for tap in 0..window.taps[1] {
                let weights = tile
                    .load_row(self.panel.data, (tap_row * window.taps[1] + tap) * self.panel.width);
                for pixel in 0..ROWS {
                    let column = window.input_at(1, x + pixel, tap);
                    if column < sizes.width {
                        let values = tile.load_row(self.input, line + column * sizes.channels);
                        for vector in 0..VECTORS {
                            tile.sums[pixel][vector] =
                                values[vector].mul_add(weights[vector], tile.sums[pixel][vector]);
                        }
                    }
                }
            }
        }
        let mut rows = [Row::default(); ROWS];
        for pixel in 0..ROWS {
            rows[pixel].output = out.at(self.image, self.y, x + pixel);
        }
        tile.finish(self.finish, self.output, &rows);
    }
}
