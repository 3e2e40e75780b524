//! The layout of a matrix product's right side.
//!
//! The matrix is cut into panels of columns, as wide as a tile of the product. Each panel has its rows
//! one after the other, so the product reads it in order. Nothing is padded: a vector that reaches past
//! a row picks up the next one, in lanes that are never stored.

use crate::copy::copy_matrix;
use crate::floats::{Floats, Output};
use crate::isa::Isa;
use crate::strided::Matrix;

#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub depth: usize,
    pub columns: usize,
    /// Of all panels but the last.
    pub width: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Panel<'a> {
    /// From the panel's start to the end of all panels.
    pub data: Floats<'a>,
    pub column: usize,
    pub width: usize,
}

impl Panels {
    pub fn new<S: Isa>(_: S, depth: usize, columns: usize) -> Self {
        // Five vectors make panels of three and two, which are faster than those of four and one.
        let vectors = columns.div_ceil(S::LANES).max(1);
        let width = vectors.div_ceil(vectors.div_ceil(S::TILE_VECTORS)) * S::LANES;
        Self { depth, columns, width }
    }

    pub fn count(self) -> usize {
        self.columns.div_ceil(self.width)
    }

    /// The floats that all panels take.
    pub fn len(self) -> usize {
        self.depth.saturating_mul(self.columns)
    }

    /// The first column of a panel, and its width.
    #[inline(always)]
    pub fn span(self, index: usize) -> (usize, usize) {
        let column = index * self.width;
        (column, self.width.min(self.columns - column))
    }

    #[inline(always)]
    pub fn get(self, data: Floats<'_>, index: usize) -> Panel<'_> {
        let (column, width) = self.span(index);
        Panel { data: data.skip(column * self.depth), column, width }
    }

    pub fn pack<S: Isa>(self, simd: S, from: Matrix, to: Output) {
        for (column, width) in (0..self.count()).map(|index| self.span(index)) {
            copy_matrix(
                simd,
                [self.depth, width],
                from.starting_at(0, column),
                to.skip(column * self.depth),
                width,
            );
        }
    }
}
