//! 3×3 convolutions by Winograd's F(4×4, 3×3), with a quarter of the multiplications.
//!
//! A tile of 6×6 inputs and each filter are transformed, multiplied position by position in 36 matrix
//! products, and transformed back into 4×4 outputs. The filters are transformed in each call: kept,
//! they would take four times the memory, and reading that takes longer than computing it.

mod spread;
mod transforms;

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::layer::Convolution;
use crate::context::{Context, Pieces, Result, scratch};
use crate::epilogue::Finish;
use crate::floats::{Floats, Output};
use crate::isa::{Isa, MOST_LANES, vectorized};
use crate::panels::Panel;
use crate::pointwise::Chain;
use crate::product::{Product, Rows, Segment};
use crate::strided::Block;
use crate::vector::{Vector, for_each_vector};
use spread::Spread;

const POSITIONS: usize = 36;
/// The side of a tile's output.
const SIDE: usize = 4;
/// With at most this many tiles, transformed filters are used at once and never all stored.
const FEW_TILES: usize = 64;
/// Then this many input channels are transformed at a time.
const CHANNELS_AT_ONCE: usize = 32;
/// Roughly the cycles that transforming one vector of a tile takes, and one of a filter.
const TRANSFORM_CYCLES: usize = 150;
const FILTER_CYCLES: usize = 200;

/// By the shapes alone, so that a request always gets the same algorithm.
pub(super) fn is_faster<S: Isa>(layer: &Convolution) -> bool {
    let (window, shape) = (layer.window, layer.weights.shape);
    if (window.taps, window.stride, window.dilation, shape.groups) != ([3, 3], [1, 1], [1, 1], 1) {
        return false;
    }
    let (input_vectors, output_vectors) =
        (shape.inputs.div_ceil(S::LANES), shape.outputs.div_ceil(S::LANES));
    let filters = shape.inputs * output_vectors;
    let each_tile = POSITIONS * (filters + 4 * output_vectors) / 2
        + (input_vectors + output_vectors) * TRANSFORM_CYCLES;
    let winograd = tile_count(layer) * each_tile + filters * FILTER_CYCLES;
    winograd * 9 / 8 < layer.output_sizes.pixels() * filters * 9 / 2
}

fn tile_count(layer: &Convolution) -> usize {
    let out = layer.output_sizes;
    out.batch * out.height.div_ceil(SIDE) * out.width.div_ceil(SIDE)
}

/// Returns false if the output is of no use: the transforms spread NaN, infinity and the rounding
/// errors of outliers over a whole tile.
pub(super) fn run<S: Isa>(
    simd: S,
    context: &Context,
    layer: &Convolution,
    output: Output,
) -> Result<bool> {
    let pixels = layer.pixels(context, [0, 0], [0, 0])?;
    let (finish, chain) = layer.epilogue.split(layer.output_sizes.channels);
    let winograd = Winograd {
        simd,
        layer,
        input: pixels.data(),
        finish,
        chain,
        output,
        is_finite: true.into(),
        spread: Mutex::new(Spread::EMPTY),
    };
    if tile_count(layer) <= FEW_TILES && layer.weights.panels.count() > 1 {
        winograd.by_panels(context)?;
    } else {
        winograd.by_tiles(context)?;
    }
    Ok(winograd.is_finite.into_inner() && winograd.spread.into_inner().is_moderate())
}

struct Winograd<'a, S> {
    simd: S,
    layer: &'a Convolution<'a>,
    input: Floats<'a>,
    finish: Finish<'a>,
    chain: Option<Chain<'a>>,
    output: Output<'a>,
    is_finite: AtomicBool,
    spread: Mutex<Spread>,
}

/// A matrix for each position of a tile.
#[derive(Clone, Copy)]
struct Planes<'a> {
    data: Output<'a>,
    row_stride: usize,
    plane_stride: usize,
}

impl<'a> Planes<'a> {
    /// The floats that they take. A gap after each plane keeps their rows in different cache sets.
    fn len(rows: usize, columns: usize) -> usize {
        POSITIONS * (((rows * columns).next_multiple_of(2 * MOST_LANES)) + MOST_LANES)
    }

    fn new(data: Output<'a>, rows: usize, columns: usize) -> Self {
        let len = Self::len(rows, columns);
        Self { data: data.part(0, len), row_stride: columns, plane_stride: len / POSITIONS }
    }

    /// What starts at this row of the first plane.
    #[inline(always)]
    fn row(self, row: usize) -> Output<'a> {
        self.data.skip(row * self.row_stride)
    }
}

impl<S: Isa> Winograd<'_, S> {
    /// For many tiles. All filters are transformed first, and each piece takes a few tiles all the way.
    fn by_tiles(&self, context: &Context) -> Result {
        /// A piece's transformed inputs should take no more floats than this, to stay in the cache.
        const INPUT_FLOATS: usize = 48 << 10;
        let (weights, tiles) = (self.layer.weights, tile_count(self.layer));
        let (panels, inputs) = (weights.panels, weights.shape.inputs);
        let each_panel = Planes::len(inputs, panels.width);
        let mut filters = scratch(panels.count() * each_panel)?;
        let filters = Output::from(&mut *filters);
        let filters_of = |index: usize| {
            let panel = weights.panel(0, index);
            (
                panel,
                Planes::new(
                    filters.skip(index * each_panel),
                    inputs,
                    panel.width.next_multiple_of(S::LANES),
                ),
            )
        };
        let cycles_each = panels.width / S::LANES * FILTER_CYCLES;
        context.for_each_run(Pieces { count: panels.count() * inputs, cycles_each }, |run| {
            for (index, channel) in run.map(|item| (item / inputs, item % inputs)) {
                let (panel, planes) = filters_of(index);
                self.transform_filters(panel, channel, planes, channel);
            }
        })?;

        let padded_inputs = inputs.next_multiple_of(S::LANES);
        let most = (INPUT_FLOATS / POSITIONS / padded_inputs).clamp(24, 48);
        let block = tiles
            .div_ceil(tiles.div_ceil(most).next_multiple_of(context.threads()))
            .next_multiple_of(6);
        // To spare the cache, a lone panel's products go over the inputs, each plane over the one before its own.
        let overlaps = panels.count() == 1 && panels.width == padded_inputs;
        let inputs_at = Planes::len(block, panels.width) / if overlaps { POSITIONS } else { 1 };
        let pieces = Pieces {
            count: tiles.div_ceil(block),
            cycles_each: self.cycles(block) * panels.count(),
        };
        context.for_each_with_scratch(
            pieces,
            inputs_at + Planes::len(block, padded_inputs),
            |piece, room| {
                let own = piece * block..tiles.min((piece + 1) * block);
                let transformed = Planes::new(room.skip(inputs_at), block, padded_inputs);
                let mut spread = Spread::EMPTY;
                for tile in own.clone() {
                    spread.merge(self.transform_input(
                        tile,
                        0..inputs,
                        transformed,
                        tile - own.start,
                    ));
                }
                self.spread.lock().merge(spread);
                for (panel, filters) in (0..panels.count()).map(filters_of) {
                    let products = Planes::new(room, block, filters.row_stride);
                    self.multiply(own.len(), transformed, 0..inputs, filters, products);
                    self.write_outputs(own.clone(), panel, products);
                }
            },
        )
    }

    /// For few tiles. All inputs are transformed first, and each piece takes one panel of filters.
    fn by_panels(&self, context: &Context) -> Result {
        let (weights, tiles) = (self.layer.weights, tile_count(self.layer));
        let (panels, inputs) = (weights.panels, weights.shape.inputs);
        // Each group of channels has planes of its own, so that a piece reads them all in order.
        let groups = (0..inputs)
            .step_by(CHANNELS_AT_ONCE)
            .map(|first| first..inputs.min(first + CHANNELS_AT_ONCE));
        let each_group = Planes::len(tiles, CHANNELS_AT_ONCE);
        let mut transformed = scratch(groups.len() * each_group)?;
        let transformed = Output::from(&mut *transformed);
        let planes_of = |channels: &Range<usize>| {
            Planes::new(
                transformed.skip(channels.start / CHANNELS_AT_ONCE * each_group),
                tiles,
                CHANNELS_AT_ONCE,
            )
        };
        let cycles_each = inputs.div_ceil(S::LANES) * TRANSFORM_CYCLES;
        context.for_each_run(Pieces { count: tiles, cycles_each }, |run| {
            let mut spread = Spread::EMPTY;
            for tile in run {
                for channels in groups.clone() {
                    spread.merge(self.transform_input(
                        tile,
                        channels.clone(),
                        planes_of(&channels),
                        tile,
                    ));
                }
            }
            self.spread.lock().merge(spread);
        })?;

        let filters_len = Planes::len(CHANNELS_AT_ONCE, panels.width);
        let pieces = Pieces { count: panels.count(), cycles_each: self.cycles(tiles) };
        context.for_each_with_scratch(
            pieces,
            filters_len + Planes::len(tiles, panels.width),
            |index, room| {
                let panel = weights.panel(0, index);
                let filters =
                    Planes::new(room, CHANNELS_AT_ONCE, panel.width.next_multiple_of(S::LANES));
                let products = Planes::new(room.skip(filters_len), tiles, filters.row_stride);
                for channels in groups.clone() {
                    channels.clone().for_each(|channel| {
                        self.transform_filters(panel, channel, filters, channel - channels.start)
                    });
                    self.multiply(tiles, planes_of(&channels), channels, filters, products);
                }
                self.write_outputs(0..tiles, panel, products);
            },
        )
    }

    /// Roughly what some tiles take for one panel.
    fn cycles(&self, tiles: usize) -> usize {
        let weights = self.layer.weights;
        tiles * weights.panels.width / S::LANES
            * (POSITIONS * weights.shape.inputs / 2 + TRANSFORM_CYCLES)
    }

    /// A tile's image, and the row and column of its first output.
    fn origin(&self, tile: usize) -> (usize, usize, usize) {
        let out = self.layer.output_sizes;
        let (down, across) = (out.height.div_ceil(SIDE), out.width.div_ceil(SIDE));
        (tile / across / down, tile / across % down * SIDE, tile % across * SIDE)
    }

    /// Adds the products over some input channels, which are the first in `inputs` and `filters`.
    fn multiply(
        &self,
        tiles: usize,
        inputs: Planes,
        channels: Range<usize>,
        filters: Planes,
        products: Planes,
    ) {
        let (rows, segments) = (
            Rows::at(0..tiles, inputs.row_stride, products.row_stride),
            Segment::whole(channels.len()),
        );
        for position in 0..POSITIONS {
            let product = Product {
                left: *inputs.data.skip(position * inputs.plane_stride),
                segments: &segments,
                panel: Panel {
                    data: *filters.data.skip(position * filters.plane_stride),
                    column: 0,
                    width: filters.row_stride,
                },
                output: products.data.skip(position * products.plane_stride),
                finish: &Finish::NOTHING,
                resumes: channels.start > 0,
            };
            product.run(self.simd, &rows);
        }
    }

    #[inline(never)]
    fn transform_filters(&self, panel: Panel, channel: usize, to: Planes, row: usize) {
        let (simd, inputs, target) = (self.simd, self.layer.weights.shape.inputs, to.row(row));
        vectorized!(simd, {
            let zero = Vector::splat(simd, 0.0);
            for_each_vector!(S, panel.width, |at, count| {
                let mut columns = [[zero; 6]; 3];
                for x in 0..3 {
                    let mut taps = [zero; 3];
                    for y in 0..3 {
                        let place = ((y * 3 + x) * inputs + channel) * panel.width + at;
                        taps[y] = panel.data.load(simd, place, count);
                        simd.prefetch(panel.data.address().wrapping_add(place + 8 * panel.width));
                    }
                    columns[x] = transforms::of_filter(taps);
                }
                for y in 0..6 {
                    let line = transforms::of_filter([columns[0][y], columns[1][y], columns[2][y]]);
                    for x in 0..6 {
                        target.store((y * 6 + x) * to.plane_stride + at, S::LANES, line[x]);
                    }
                }
            });
        });
    }

    #[inline(never)]
    fn transform_input(
        &self,
        tile: usize,
        channels: Range<usize>,
        to: Planes,
        row: usize,
    ) -> Spread {
        let (simd, sizes, target) = (self.simd, self.layer.input_sizes, to.row(row));
        let ((image, top, left), padding) = (self.origin(tile), self.layer.window.padding);
        let (top, left) = (top.wrapping_sub(padding[0]), left.wrapping_sub(padding[1]));
        let is_inside =
            top < sizes.height.saturating_sub(5) && left < sizes.width.saturating_sub(5);
        let input = self.input.skip(channels.start);
        vectorized!(simd, {
            let zero = Vector::splat(simd, 0.0);
            let mut squares = [zero; 3];
            for_each_vector!(S, channels.len(), |at, count| {
                let mut lines = [[zero; 6]; 6];
                for y in 0..6 {
                    let pixel = (image * sizes.height)
                        .wrapping_add(top)
                        .wrapping_add(y)
                        .wrapping_mul(sizes.width)
                        .wrapping_add(left);
                    let start = pixel.wrapping_mul(sizes.channels).wrapping_add(at);
                    if is_inside {
                        for x in 0..6 {
                            lines[y][x] = input.load(simd, start + x * sizes.channels, count);
                        }
                    } else if top.wrapping_add(y) < sizes.height {
                        for x in 0..6 {
                            if left.wrapping_add(x) < sizes.width {
                                lines[y][x] =
                                    input.load(simd, start.wrapping_add(x * sizes.channels), count);
                            }
                        }
                    }
                    if at % 16 == 0 {
                        // The pixels that are new in the tile after the next.
                        for x in 10..14 {
                            simd.prefetch(
                                input
                                    .address()
                                    .wrapping_add(start.wrapping_add(x * sizes.channels)),
                            );
                        }
                    }
                    lines[y] = transforms::of_input(lines[y]);
                    // Between them, these three have every pixel of the line.
                    for x in [0, 1, 5] {
                        squares[y / 2] = lines[y][x].mul_add(lines[y][x], squares[y / 2]);
                    }
                }
                for x in 0..6 {
                    let column = transforms::of_input([
                        lines[0][x],
                        lines[1][x],
                        lines[2][x],
                        lines[3][x],
                        lines[4][x],
                        lines[5][x],
                    ]);
                    for y in 0..6 {
                        target.store((y * 6 + x) * to.plane_stride + at, S::LANES, column[y]);
                    }
                }
            });
            let mut spread = Spread::EMPTY;
            for lines in squares {
                spread.add(lines.sum_of_lanes());
            }
            spread
        })
    }

    fn write_outputs(&self, tiles: Range<usize>, panel: Panel, products: Planes) {
        let out = self.layer.output_sizes;
        for (row, tile) in tiles.enumerate() {
            let (image, top, left) = self.origin(tile);
            let sizes = [SIDE.min(out.height - top), SIDE.min(out.width - left)];
            self.transform_products(products, row, panel, out.at(image, top, left), sizes);
            if let Some(chain) = self.chain {
                for row in
                    (top..top + sizes[0]).map(|y| (image * out.height + y) * out.width + left)
                {
                    chain.apply(
                        self.simd,
                        self.output,
                        out.channels,
                        Block { row, column: panel.column, rows: sizes[1], columns: panel.width },
                    );
                }
            }
        }
    }

    /// Writes the outputs of one tile that are inside the image, from the pixel at `start` on.
    #[inline(never)]
    fn transform_products(
        &self,
        from: Planes,
        row: usize,
        panel: Panel,
        start: usize,
        [height, width]: [usize; 2],
    ) {
        let (simd, out, source, finish, output) =
            (self.simd, self.layer.output_sizes, from.row(row), self.finish, self.output);
        let is_finite = vectorized!(simd, {
            let zero = Vector::splat(simd, 0.0);
            // Zero times a sum of results is 0, unless one is NaN or infinite.
            let mut zeros = zero;
            for_each_vector!(S, panel.width, |at, count| {
                let mut columns = [[zero; SIDE]; 6];
                for x in 0..6 {
                    let mut column = [zero; 6];
                    for y in 0..6 {
                        column[y] =
                            source.load(simd, (y * 6 + x) * from.plane_stride + at, S::LANES);
                    }
                    columns[x] = transforms::of_products(column);
                }
                let finish = finish.of_columns(simd, panel.column + at, count);
                for y in 0..SIDE {
                    let line = transforms::of_products([
                        columns[0][y],
                        columns[1][y],
                        columns[2][y],
                        columns[3][y],
                        columns[4][y],
                        columns[5][y],
                    ]);
                    zeros = ((line[0] + line[1]) + (line[2] + line[3])).mul_add(0.0, zeros);
                    for x in 0..SIDE {
                        if y < height && x < width {
                            finish.store(line[x], output, start + out.at(0, y, x));
                        }
                    }
                }
            });
            zeros.sum_of_lanes() == 0.0
        });
        if !is_finite {
            self.is_finite.store(false, Relaxed);
        }
    }
}
