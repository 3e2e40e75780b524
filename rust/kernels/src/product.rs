//! The matrix product that linear layers, convolutions and attention share.
//!
//! A tile of sums stays in registers while one panel of the right side goes by. The left side is read
//! where it lies. Each sum adds its terms in order, so a row's bits depend on no other row.

use std::ops::Range;

use smallvec::SmallVec;

use crate::context::{Context, Pieces, Result};
use crate::epilogue::{Epilogue, Finish};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, vectorized};
use crate::panels::Panel;
use crate::strided::Block;
use crate::vector::Vector;
use crate::weights::Weights;

/// The most rows in one piece of work. It is a multiple of every tile's height.
pub(crate) const MOST_ROWS: usize = 96;
/// So many rows of a panel stay in the second-level cache, beside the left side's.
const PASS_DEPTH: usize = 1024;

/// Where one row's terms start in the left side, and where its results go.
#[derive(Clone, Copy, Default)]
pub(crate) struct Row {
    pub left: usize,
    pub output: usize,
}

/// Terms that are consecutive in the left side, and the row of the panel that the first one meets.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub left: usize,
    pub panel_row: usize,
    pub len: usize,
}

pub(crate) type Segments = SmallVec<Segment, 8>;

impl Segment {
    pub fn whole(len: usize) -> Segments {
        Self { left: 0, panel_row: 0, len }.cut().collect()
    }

    /// The same terms in equal segments that each fit a pass.
    pub fn cut(self) -> impl Iterator<Item = Self> {
        let most = self.len.div_ceil(self.len.div_ceil(PASS_DEPTH).max(1)).max(1);
        (0..self.len).step_by(most).map(move |at| Self {
            left: self.left + at,
            panel_row: self.panel_row + at,
            len: most.min(self.len - at),
        })
    }
}

/// Some rows times one panel.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub left: Floats<'a>,
    pub segments: &'a [Segment],
    pub panel: Panel<'a>,
    /// Starts at the panel's first column, as `finish` does.
    pub output: Output<'a>,
    pub finish: &'a Finish<'a>,
    /// Whether the sums go on from what the output holds.
    pub resumes: bool,
}

/// The rows of two matrices, at these strides.
pub(crate) fn rows_at(rows: Range<usize>, left: usize, output: usize) -> SmallVec<Row, MOST_ROWS> {
    rows.map(|row| Row { left: row * left, output: row * output }).collect()
}

impl Product<'_> {
    #[inline(never)]
    pub fn run<S: Isa>(&self, simd: S, rows: &[Row]) {
        let (mut rest, mut resumes) = (self.segments, self.resumes);
        loop {
            let (mut depth, mut count) = (0, 0);
            while count < rest.len() && depth + rest[count].len <= PASS_DEPTH.max(rest[0].len) {
                (depth, count) = (depth + rest[count].len, count + 1);
            }
            let segments;
            (segments, rest) = rest.split_at(count);
            let finish = if rest.is_empty() { self.finish } else { &Finish::NOTHING };
            Product { segments, finish, resumes, ..*self }.pass(simd, rows, depth);
            if rest.is_empty() {
                return;
            }
            resumes = true;
        }
    }

    #[inline(always)]
    fn pass<S: Isa>(&self, simd: S, rows: &[Row], depth: usize) {
        let vectors = self.panel.width.div_ceil(S::LANES);
        // A narrow tile is taller, so that it has enough sums to keep the multipliers busy.
        let height = if vectors * 2 <= S::TILE_VECTORS { 8 } else { 6 };
        // What follows this part of the panel is needed next. Fetching it is spread over all tiles.
        let end =
            self.segments.last().map_or(0, |last| last.panel_row + last.len) * self.panel.width;
        let step = self.panel.width.div_ceil(rows.len().div_ceil(height).max(1)).min(16);
        let mut ahead = Lookahead { address: self.panel.data.address().wrapping_add(end), step };
        for rows in rows.chunks(height) {
            macro_rules! tiles {
                ($($vectors:literal: $($rows:literal)+;)+) => {
                    match (vectors, rows.len()) {
                        $($(($vectors, $rows) if $vectors <= S::TILE_VECTORS => self.tile::<S, $rows, $vectors>(simd, rows, ahead),)+)+
                        _ => unreachable!("no tile has that shape"),
                    }
                };
            }
            tiles!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6; 4: 1 2 3 4 5 6;);
            ahead.address = ahead.address.wrapping_add(depth * step);
        }
    }

    #[inline(never)]
    #[allow(unsafe_code, reason = "the innermost loop checks its bounds once, before it starts")]
    fn tile<S: Isa, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        rows: &[Row],
        mut ahead: Lookahead,
    ) {
        vectorized!(simd, {
            let (rows, width) = (&rows[..ROWS], self.panel.width);
            let mut tile = Tile::<S, ROWS, VECTORS>::zeros(simd, width);
            if self.resumes {
                tile.add(*self.output, rows);
            }
            for segment in self.segments {
                let mut left = [self.left.address(); ROWS];
                for row in 0..ROWS {
                    left[row] =
                        self.left.part(rows[row].left + segment.left, segment.len).address();
                }
                // The vectors of the very last rows would reach past the end.
                let panel = self.panel.data.skip(segment.panel_row * width);
                let mut whole = segment.len;
                while whole > 0 && (whole - 1) * width + VECTORS * S::LANES > panel.len() {
                    whole -= 1;
                }
                let mut right = panel.address();
                for term in 0..whole {
                    let mut weights = [Vector::splat(simd, 0.0); VECTORS];
                    for vector in 0..VECTORS {
                        // SAFETY: the first `whole` rows are within the panel.
                        weights[vector].lanes =
                            unsafe { right.cast::<S::f32s>().add(vector).read_unaligned() };
                    }
                    // SAFETY: `term` is within the parts that were checked above.
                    unsafe { tile.add_products(&left, term, weights) };
                    right = right.wrapping_add(width);
                    simd.prefetch(ahead.address);
                    ahead.address = ahead.address.wrapping_add(ahead.step);
                }
                for term in whole..segment.len {
                    // SAFETY: as above.
                    unsafe { tile.add_products(&left, term, tile.load_row(panel, term * width)) };
                }
            }
            tile.finish(self.finish, self.output, rows);
        });
    }
}

/// A cursor through memory that will be read soon.
#[derive(Clone, Copy)]
struct Lookahead {
    address: *const f32,
    /// The floats that it moves for each term.
    step: usize,
}

/// Sums in registers.
pub(crate) struct Tile<S: Isa, const ROWS: usize, const VECTORS: usize> {
    pub sums: [[Vector<S>; VECTORS]; ROWS],
    simd: S,
    /// The columns in the last vector.
    last: usize,
}

impl<S: Isa, const ROWS: usize, const VECTORS: usize> Tile<S, ROWS, VECTORS> {
    #[inline(always)]
    pub fn zeros(simd: S, width: usize) -> Self {
        let last = width - (VECTORS - 1) * S::LANES;
        assert!((1..=S::LANES).contains(&last));
        Self { sums: [[Vector::splat(simd, 0.0); VECTORS]; ROWS], simd, last }
    }

    #[inline(always)]
    fn width(&self) -> usize {
        (VECTORS - 1) * S::LANES + self.last
    }

    #[inline(always)]
    fn count(&self, vector: usize) -> usize {
        if vector + 1 < VECTORS { S::LANES } else { self.last }
    }

    /// One row's worth of floats.
    #[inline(always)]
    pub fn load_row(&self, from: Floats, at: usize) -> [Vector<S>; VECTORS] {
        let (from, mut row) = (from.part(at, self.width()), self.sums[0]);
        for vector in 0..VECTORS {
            row[vector] = from.load(self.simd, vector * S::LANES, self.count(vector));
        }
        row
    }

    /// Adds one term to each sum.
    ///
    /// # Safety
    /// Each row of `left` is valid for reading at `term`.
    #[inline(always)]
    #[allow(unsafe_code, reason = "the innermost loop checks its bounds once, before it starts")]
    unsafe fn add_products(
        &mut self,
        left: &[*const f32; ROWS],
        term: usize,
        weights: [Vector<S>; VECTORS],
    ) {
        for row in 0..ROWS {
            // SAFETY: by the caller's promise.
            let value = Vector::splat(self.simd, unsafe { left[row].add(term).read() });
            for vector in 0..VECTORS {
                self.sums[row][vector] = value.mul_add(weights[vector], self.sums[row][vector]);
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, addend: Floats, rows: &[Row]) {
        for row in 0..ROWS {
            let others = self.load_row(addend, rows[row].output);
            for vector in 0..VECTORS {
                self.sums[row][vector] = self.sums[row][vector] + others[vector];
            }
        }
    }

    /// Applies `finish`, and stores the result.
    #[inline(always)]
    pub fn finish(mut self, finish: &Finish, output: Output, rows: &[Row]) {
        if finish.scale.is_some() || finish.shift.is_some() {
            let [mut scale, mut shift] = [
                [Vector::splat(self.simd, 1.0); VECTORS],
                [Vector::splat(self.simd, 0.0); VECTORS],
            ];
            if let Some(values) = finish.scale {
                scale = self.load_row(values, 0);
            }
            if let Some(values) = finish.shift {
                shift = self.load_row(values, 0);
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    self.sums[row][vector] =
                        self.sums[row][vector].mul_add(scale[vector], shift[vector]);
                }
            }
        }
        if let Some(addend) = finish.addend {
            self.add(addend, rows);
        }
        if let Some([low, high]) = finish.clamp {
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    self.sums[row][vector] = self.sums[row][vector].at_least(low).at_most(high);
                }
            }
        }
        for row in 0..ROWS {
            let output = output.part(rows[row].output, self.width());
            for vector in 0..VECTORS {
                output.store(vector * S::LANES, self.count(vector), self.sums[row][vector]);
            }
        }
    }
}

/// The product of a whole layer, which the team shares by blocks of rows and by panels.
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
        locate: impl Fn(Range<usize>) -> SmallVec<Row, MOST_ROWS> + Sync,
    ) -> Result {
        let Weights { shape, panels, .. } = *self.weights;
        let (columns, pieces_in_block) =
            (shape.groups * shape.outputs, shape.groups * panels.count());
        let block_rows = rows_in_block(self.rows, pieces_in_block, context.threads());
        let depth = self.segments.iter().map(|segment| segment.len).sum();
        let pieces = Pieces {
            count: self.rows.div_ceil(block_rows) * pieces_in_block,
            cycles_each: cycles::<S>(block_rows.min(self.rows), depth, panels.width),
        };
        let (finish, chain) = self.epilogue.split(columns);
        context.for_each(pieces, |piece| {
            let (row, index) = (piece / pieces_in_block * block_rows, piece % pieces_in_block);
            let (group, rows) =
                (index / panels.count(), locate(row..self.rows.min(row + block_rows)));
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
            product.run(simd, &rows);
            if let Some(chain) = chain {
                chain.apply(
                    simd,
                    self.output,
                    columns,
                    Block { row, column, rows: rows.len(), columns: panel.width },
                );
            }
        })
    }
}

/// Even blocks of whole tiles, and enough of them to give each thread a few pieces.
fn rows_in_block(rows: usize, pieces_in_block: usize, threads: usize) -> usize {
    let wanted = if threads > 1 { (4 * threads).div_ceil(pieces_in_block) } else { 1 };
    rows.div_ceil(rows.div_ceil(MOST_ROWS).max(wanted)).next_multiple_of(6).max(6)
}

/// Roughly what some rows times one panel take. With few rows, reading the panel sets the time.
pub(crate) fn cycles<S: Isa>(rows: usize, depth: usize, width: usize) -> usize {
    rows.max(8) * (depth / 2 + 2) * (width / S::LANES)
}
