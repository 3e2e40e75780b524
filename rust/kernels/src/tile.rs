//! A few rows of a few vectors of sums, which stay in registers.
#![allow(unsafe_code, reason = "the innermost loop's bounds are checked once, before it starts")]

use crate::encoding::Encoding;
use crate::epilogue::Finish;
use crate::floats::{Floats, Output};
use crate::isa::Isa;
use crate::vector::Vector;

/// Where one row's terms start in the left side, and where its results go.
#[derive(Clone, Copy, Default)]
pub(crate) struct Row {
    pub left: usize,
    pub output: usize,
}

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

    /// The same in whole vectors.
    ///
    /// # Safety
    /// That many floats are valid for reading.
    #[inline(always)]
    pub unsafe fn read_row(&self, from: *const f32) -> [Vector<S>; VECTORS] {
        let mut row = self.sums[0];
        for vector in 0..VECTORS {
            // SAFETY: by the caller's promise.
            row[vector].lanes = unsafe { from.cast::<S::f32s>().add(vector).read_unaligned() };
        }
        row
    }

    /// Starts to fetch what [`Self::finish`] will read and write.
    #[inline(always)]
    pub fn prefetch(&self, finish: &Finish, output: Output, rows: &[Row]) {
        for row in 0..ROWS {
            for at in (0..VECTORS * S::LANES).step_by(16) {
                self.simd.prefetch(output.address().wrapping_add(rows[row].output + at));
                if let Some(addend) = finish.addend {
                    self.simd.prefetch(addend.address().wrapping_add(rows[row].output + at));
                }
            }
        }
    }

    /// Adds one part of a row of the panel to each sum.
    ///
    /// # Safety
    /// Each row of `left` is valid for reading at the words that meet that row.
    #[inline(always)]
    pub unsafe fn add_products<E: Encoding>(
        &mut self,
        left: &[*const f32; ROWS],
        term: usize,
        part: usize,
        mut weights: [Vector<S>; VECTORS],
    ) {
        for vector in 0..VECTORS {
            weights[vector] = E::part(weights[vector], part);
        }
        for row in 0..ROWS {
            // SAFETY: by the caller's promise.
            let value =
                Vector::splat(self.simd, unsafe { left[row].add(term * E::PARTS + part).read() });
            for vector in 0..VECTORS {
                self.sums[row][vector] =
                    E::accumulate(self.sums[row][vector], value, weights[vector]);
            }
        }
    }

    /// Turns integer sums into floats, by the factor that stands before each row of `left`.
    #[inline(always)]
    pub fn scale_integers(&mut self, left: Floats, rows: &[Row]) {
        for row in 0..ROWS {
            let factor = left.get(rows[row].left - 1);
            for vector in 0..VECTORS {
                let sums = self.sums[row][vector];
                self.sums[row][vector] =
                    sums.with(self.simd.integers_to_floats(sums.lanes)) * factor;
            }
        }
    }

    #[inline(always)]
    pub fn add(&mut self, addend: Floats, rows: &[Row]) {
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
