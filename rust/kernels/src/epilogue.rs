//! What a layer does to its sums before they leave the cache.

use crate::floats::{Floats, Output};
use crate::isa::Isa;
use crate::pointwise::Chain;
use crate::vector::Vector;

/// Applied in the order of its fields. The output is seen as a matrix with a column for each channel.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// A factor for each column, as a batch norm has.
    pub scale: Option<Floats<'a>>,
    /// An addend for each column.
    pub shift: Option<Floats<'a>>,
    /// Its operand 0 is the layer's result.
    pub chain: Option<Chain<'a>>,
}

/// The part of an epilogue that is done in registers, in the order of its fields.
#[derive(Clone, Copy)]
pub(crate) struct Finish<'a> {
    pub scale: Option<Floats<'a>>,
    pub shift: Option<Floats<'a>>,
    /// In the output's layout.
    pub addend: Option<Floats<'a>>,
    pub clamp: Option<[f32; 2]>,
}

impl<'a> Epilogue<'a> {
    /// What is done in registers, and the chain if it must run after that.
    pub(crate) fn split(&self, columns: usize) -> (Finish<'a>, Option<Chain<'a>>) {
        let finish = Finish { scale: self.scale, shift: self.shift, ..Finish::NOTHING };
        let Some(chain) = self.chain else { return (finish, None) };
        let Some((addend, clamp)) = chain.program.as_sum_and_clamp() else {
            return (finish, Some(chain));
        };
        match addend.map(|index| chain.others[index - 1]) {
            Some(other) if (other.row_stride, other.column_stride) != (columns, 1) => {
                (finish, Some(chain))
            }
            other => (Finish { addend: other.map(|other| other.data), clamp, ..finish }, None),
        }
    }
}

impl<'a> Finish<'a> {
    pub const NOTHING: Self = Self { scale: None, shift: None, addend: None, clamp: None };

    #[inline(always)]
    pub fn starting_at(&self, column: usize) -> Self {
        let mut all = [self.scale, self.shift, self.addend];
        for each in all.iter_mut().flatten() {
            *each = each.skip(column);
        }
        let [scale, shift, addend] = all;
        Self { scale, shift, addend, clamp: self.clamp }
    }

    /// Loads what it needs for up to one vector of columns.
    #[inline(always)]
    pub fn of_columns<S: Isa>(&self, simd: S, column: usize, count: usize) -> ColumnsFinish<'a, S> {
        // These change no float, not even the sign of a zero.
        let (mut scale, mut shift) = (Vector::splat(simd, 1.0), Vector::splat(simd, -0.0));
        let clamp = self.clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        if let Some(all) = self.scale {
            scale = all.load(simd, column, count);
        }
        if let Some(all) = self.shift {
            shift = all.load(simd, column, count);
        }
        ColumnsFinish { scale, shift, addend: self.addend, clamp, column, count }
    }
}

/// A [`Finish`] for up to one vector of columns, in any row.
pub(crate) struct ColumnsFinish<'a, S: Isa> {
    scale: Vector<S>,
    shift: Vector<S>,
    addend: Option<Floats<'a>>,
    clamp: [f32; 2],
    column: usize,
    count: usize,
}

impl<S: Isa> ColumnsFinish<'_, S> {
    /// Finishes some sums, and stores them in the row that starts at `row`.
    #[inline(always)]
    pub fn store(&self, sums: Vector<S>, output: Output, row: usize) {
        let (at, [low, high]) = (row + self.column, self.clamp);
        let mut values = sums.mul_add(self.scale, self.shift);
        if let Some(addend) = self.addend {
            values = values + addend.load(sums.simd, at, self.count);
        }
        output.store(at, self.count, values.at_least(low).at_most(high));
    }
}
