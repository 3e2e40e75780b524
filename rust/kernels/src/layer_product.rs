//! The product of a whole layer, which the team shares by blocks of rows and by runs of panels.

use std::ops::Range;

use crate::context::{Context, Pieces, Result};
use crate::encoding::{Encoding, Float32};
use crate::epilogue::Epilogue;
use crate::floats::{Floats, Output};
use crate::isa::Isa;
use crate::product::{MOST_ROWS, Product, Rows, Segment, cycles};
use crate::strided::Block;
use crate::weights::Weights;

/// A block's part of the left side takes at most this many floats, to stay in the second-level cache.
const LEFT_FLOATS: usize = 48 << 10;
/// A piece takes enough panels to be worth about this many cycles.
const PIECE_CYCLES: usize = 60_000;
/// Unless a thread would get fewer pieces than this, which would leave some idle at the end.
const PIECES_FOR_EACH_THREAD: usize = 8;

pub(crate) struct LayerProduct<'a> {
    pub left: Floats<'a>,
    /// For the first group. Each further group's terms follow those of the one before.
    pub segments: &'a [Segment],
    pub weights: &'a Weights,
    pub rows: usize,
    pub epilogue: &'a Epilogue<'a>,
    pub output: Output<'a>,
}

impl LayerProduct<'_> {
    /// `locate` says where some rows are. With a pointwise chain, their results must be consecutive.
    pub fn run<S: Isa>(
        &self,
        simd: S,
        context: &Context,
        locate: impl Fn(Range<usize>) -> Rows + Sync,
    ) -> Result {
        self.run_as::<S, Float32>(simd, context, locate)
    }

    pub fn run_as<S: Isa, E: Encoding>(
        &self,
        simd: S,
        context: &Context,
        locate: impl Fn(Range<usize>) -> Rows + Sync,
    ) -> Result {
        let Weights { shape, panels, .. } = *self.weights;
        let (columns, all_panels) = (shape.groups * shape.outputs, shape.groups * panels.count());
        let depth = self.segments.iter().map(|segment| segment.len * E::PARTS).sum();
        let (block_rows, run) = self.cut::<S>(depth, all_panels, context.threads());
        let runs = all_panels.div_ceil(run);
        let pieces = Pieces {
            count: self.rows.div_ceil(block_rows) * runs,
            cycles_each: run * cycles::<S>(block_rows.min(self.rows), depth, panels.width),
        };
        let (finish, chain) = self.epilogue.split(columns);
        context.for_each(pieces, |piece| {
            let (row, first) = (piece / runs * block_rows, piece % runs * run);
            let rows = locate(row..self.rows.min(row + block_rows));
            let mut block = Block { row, column: columns, rows: rows.len(), columns: 0 };
            for index in first..all_panels.min(first + run) {
                let group = index / panels.count();
                let panel = self.weights.panel(group, index % panels.count());
                let column = group * shape.outputs + panel.column;
                let product = Product {
                    left: self.left.skip(group * shape.inputs),
                    segments: self.segments,
                    panel,
                    output: self.output.skip(column),
                    finish: &finish.starting_at(column),
                    resumes: false,
                };
                product.run_as::<S, E>(simd, &rows);
                (block.column, block.columns) =
                    (block.column.min(column), block.columns + panel.width);
            }
            if let Some(chain) = chain {
                chain.apply(simd, self.output, columns, block);
            }
        })
    }

    /// The rows and the panels in one piece. Blocks of rows are even, and of whole tiles.
    fn cut<S: Isa>(&self, depth: usize, panels: usize, threads: usize) -> (usize, usize) {
        let wanted = if threads > 1 { PIECES_FOR_EACH_THREAD * threads } else { 1 };
        // Neighbouring pixels of a convolution share most of their terms.
        let most_rows =
            (LEFT_FLOATS / self.weights.shape.inputs).clamp(MOST_ROWS / 2, MOST_ROWS) / 6 * 6;
        let blocks = self.rows.div_ceil(most_rows).max(wanted.div_ceil(2 * panels));
        let rows = self.rows.div_ceil(blocks).next_multiple_of(6);
        let worthwhile = PIECE_CYCLES.div_ceil(cycles::<S>(
            rows.min(self.rows),
            depth,
            self.weights.panels.width,
        ));
        let runs = panels.div_ceil(worthwhile).max(wanted.div_ceil(self.rows.div_ceil(rows)));
        (rows, panels.div_ceil(runs))
    }
}
