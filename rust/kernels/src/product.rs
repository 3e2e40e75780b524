//! The matrix product that linear layers, convolutions and attention share.
//!
//! A tile of sums stays in registers while one panel of the right side goes by. The left side is read
//! where it lies. Each sum adds its terms in order, so a row's bits depend on no other row.

use std::ops::Range;

use smallvec::SmallVec;

use crate::encoding::{Encoding, Float32};
use crate::epilogue::Finish;
use crate::floats::{Floats, Output};
use crate::isa::{Isa, vectorized};
use crate::panels::Panel;
use crate::tile::{Row, Tile};

/// The most rows in one piece of work. It is a multiple of every tile's height.
pub(crate) const MOST_ROWS: usize = 96;
/// So many rows of a panel stay in the second-level cache, beside the left side's.
pub(crate) const PASS_DEPTH: usize = 1024;
/// The floats in a cache line.
const LINE: usize = 16;

/// Some rows of a product.
pub(crate) struct Rows {
    places: [Row; MOST_ROWS],
    len: usize,
    /// The last start in the left side, against which bounds are checked.
    furthest: usize,
}

impl Rows {
    #[inline(always)]
    pub fn new() -> Self {
        Self { places: [Row::default(); MOST_ROWS], len: 0, furthest: 0 }
    }

    /// Adds `count` rows, each of which lies `step` after the one before it.
    #[inline(always)]
    pub fn extend(&mut self, first: Row, step: Row, count: usize) {
        let mut row = first;
        for place in &mut self.places[self.len..][..count] {
            *place = row;
            row = Row { left: row.left + step.left, output: row.output + step.output };
        }
        self.len += count;
        self.furthest = self.furthest.max(first.left + count.saturating_sub(1) * step.left);
    }

    /// The rows of two matrices, at these strides.
    #[inline(always)]
    pub fn at(rows: Range<usize>, left: usize, output: usize) -> Self {
        Self::from_offset(0, rows, Row { left, output })
    }

    /// The same, where the left side has `floats` more before its first row.
    #[inline(always)]
    pub fn from_offset(floats: usize, rows: Range<usize>, step: Row) -> Self {
        let first = Row { left: floats + rows.start * step.left, output: rows.start * step.output };
        let mut all = Self::new();
        all.extend(first, step, rows.len());
        all
    }

    pub fn len(&self) -> usize {
        self.len
    }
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

impl Product<'_> {
    pub fn run<S: Isa>(&self, simd: S, rows: &Rows) {
        self.run_as::<S, Float32>(simd, rows);
    }

    /// Segments count the rows of the panel, on both sides.
    #[inline(never)]
    pub fn run_as<S: Isa, E: Encoding>(&self, simd: S, rows: &Rows) {
        // The innermost loop reads without checks of its own.
        for segment in self.segments {
            self.left.part(rows.furthest + segment.left * E::PARTS, segment.len * E::PARTS);
            self.panel
                .data
                .part(segment.panel_row * self.panel.width, segment.len * self.panel.width);
        }
        let (mut rest, mut resumes) = (self.segments, self.resumes);
        loop {
            let (mut depth, mut count) = (0, 0);
            while count < rest.len() && depth + rest[count].len <= PASS_DEPTH.max(rest[0].len) {
                (depth, count) = (depth + rest[count].len, count + 1);
            }
            let segments;
            (segments, rest) = rest.split_at(count);
            let finish = if rest.is_empty() { self.finish } else { &Finish::NOTHING };
            Product { segments, finish, resumes, ..*self }.pass::<S, E>(
                simd,
                &rows.places[..rows.len],
                depth,
            );
            if rest.is_empty() {
                return;
            }
            resumes = true;
        }
    }

    #[inline(always)]
    fn pass<S: Isa, E: Encoding>(&self, simd: S, rows: &[Row], depth: usize) {
        let (width, vectors) = (self.panel.width, self.panel.width.div_ceil(S::LANES));
        // A narrow tile is taller, so that it has enough sums to keep the multipliers busy.
        let height = if vectors * 2 <= S::TILE_VECTORS { 8 } else { 6 };
        // For the same reason, a very short last tile evens out with the one before it.
        let (tiles, left_over) = (rows.len().div_ceil(height), rows.len() % height);
        let last = if tiles > 1 && (1..height - 2).contains(&left_over) {
            height + left_over
        } else {
            left_over
        };
        let (full, last) = rows.split_at(rows.len() - last);
        let (second_last, last) =
            last.split_at(if last.len() > height { last.len() / 2 } else { 0 });

        // What follows this part of the panel is needed next. Fetching it is spread over all tiles.
        let end = self.segments.last().map_or(0, |last| last.panel_row + last.len) * width;
        let mut ahead = Lookahead {
            address: self.panel.data.address().wrapping_add(end),
            step: (E::UNROLL * width).div_ceil(tiles.max(1)).min(4 * LINE),
        };
        for rows in [full, second_last, last].into_iter().filter(|rows| !rows.is_empty()) {
            macro_rules! tiles {
                ($($vectors:literal: $($rows:literal)+;)+) => {
                    match (vectors, rows.len().min(height), width.is_multiple_of(S::LANES)) {
                        $($(
                            ($vectors, $rows, true) if $vectors <= S::TILE_VECTORS => self.tiles::<S, E, $rows, $vectors, true>(simd, rows, ahead),
                            ($vectors, $rows, false) if $vectors <= S::TILE_VECTORS => self.tiles::<S, E, $rows, $vectors, false>(simd, rows, ahead),
                        )+)+
                        _ => unreachable!("no tile has that shape"),
                    }
                };
            }
            tiles!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6; 4: 1 2 3 4 5 6;);
            ahead.address = ahead
                .address
                .wrapping_add(rows.len().div_ceil(height) * (depth / E::UNROLL) * ahead.step);
        }
    }

    /// `IS_WHOLE` says that the panel's rows are whole vectors.
    #[inline(never)]
    #[allow(unsafe_code, reason = "the innermost loop's bounds are checked once, before it starts")]
    fn tiles<S: Isa, E: Encoding, const ROWS: usize, const VECTORS: usize, const IS_WHOLE: bool>(
        &self,
        simd: S,
        rows: &[Row],
        mut ahead: Lookahead,
    ) {
        let Self { left, segments, panel, output, resumes, .. } = *self;
        let finish = self.finish;
        vectorized!(simd, {
            let width = if IS_WHOLE { VECTORS * S::LANES } else { panel.width };
            // A vector reaches into the next rows, so those from here on are read with care.
            let near_end = (panel.data.len() + width).saturating_sub(VECTORS * S::LANES) / width;
            for rows in rows.as_chunks::<ROWS>().0 {
                let mut tile = Tile::<S, ROWS, VECTORS>::zeros(simd, width);
                if resumes && !E::IS_INTEGER {
                    tile.add(*output, rows);
                } else {
                    tile.prefetch(finish, output, rows);
                }
                for segment in segments {
                    let mut starts = [left.address(); ROWS];
                    for row in 0..ROWS {
                        starts[row] =
                            starts[row].wrapping_add(rows[row].left + segment.left * E::PARTS);
                    }
                    let right = panel.data.address().wrapping_add(segment.panel_row * width);
                    let whole = if IS_WHOLE {
                        segment.len
                    } else {
                        segment.len.min(near_end.saturating_sub(segment.panel_row))
                    };
                    // SAFETY: `run` has checked both sides' segments, and `whole` the vectors that overlap.
                    unsafe {
                        let terms = Terms { left: starts, right, width };
                        terms.add_to::<S, E, VECTORS>(&mut tile, whole, &mut ahead, simd);
                        for term in whole..segment.len {
                            let words =
                                tile.load_row(panel.data, (segment.panel_row + term) * width);
                            for part in 0..E::PARTS {
                                tile.add_products::<E>(&starts, term, part, words);
                            }
                        }
                    }
                }
                if E::IS_INTEGER {
                    tile.scale_integers(left, rows);
                    if resumes {
                        tile.add(*output, rows);
                    }
                }
                tile.finish(finish, output, rows);
            }
        });
    }
}

/// Where a tile's terms start, on each side.
struct Terms<const ROWS: usize> {
    left: [*const f32; ROWS],
    right: *const f32,
    width: usize,
}

impl<const ROWS: usize> Terms<ROWS> {
    /// # Safety
    /// Both sides are valid for reading `count` rows of the panel, in whole vectors.
    #[inline(always)]
    #[allow(unsafe_code, reason = "the innermost loop's bounds are checked once, before it starts")]
    unsafe fn add_to<S: Isa, E: Encoding, const VECTORS: usize>(
        &self,
        tile: &mut Tile<S, ROWS, VECTORS>,
        count: usize,
        ahead: &mut Lookahead,
        simd: S,
    ) {
        /// So many rows of a panel stay in the first-level cache.
        const RUN: usize = 32;
        macro_rules! add {
            ($term:expr, $part:expr) => {
                // SAFETY: by the caller's promise.
                unsafe {
                    tile.add_products::<E>(
                        &self.left,
                        $term,
                        $part,
                        tile.read_row(self.right.add($term * self.width)),
                    )
                }
            };
        }
        let mut first = 0;
        if E::PARTS == 1 {
            while first + E::UNROLL <= count {
                for term in first..first + E::UNROLL {
                    add!(term, 0);
                }
                ahead.advance(simd);
                first += E::UNROLL;
            }
            for term in first..count {
                add!(term, 0);
            }
        } else {
            // Both parts in one loop would need more registers than there are.
            while first < count {
                let end = count.min(first + RUN);
                for term in first..end {
                    add!(term, 0);
                    ahead.advance_over(simd, (VECTORS * S::LANES).div_ceil(LINE));
                }
                for term in first..end {
                    add!(term, 1);
                }
                first = end;
            }
        }
    }
}

/// A cursor through memory that will be read soon.
#[derive(Clone, Copy)]
struct Lookahead {
    address: *const f32,
    /// The floats that it moves at a time, which are at most four lines.
    step: usize,
}

impl Lookahead {
    #[inline(always)]
    fn advance<S: Isa>(&mut self, simd: S) {
        if self.step > LINE { self.advance_over(simd, 4) } else { self.advance_over(simd, 1) }
    }

    /// With a constant for `lines` it has no branch, which would keep a short loop's sums out of registers.
    #[inline(always)]
    fn advance_over<S: Isa>(&mut self, simd: S, lines: usize) {
        for line in 0..lines {
            simd.prefetch(self.address.wrapping_add(line * LINE));
        }
        self.address = self.address.wrapping_add(self.step);
    }
}

/// Roughly what some rows times one panel take. With few rows, reading the panel sets the time.
pub(crate) fn cycles<S: Isa>(rows: usize, depth: usize, width: usize) -> usize {
    rows.max(8) * (depth / 2 + 2) * (width / S::LANES)
}
