//! What a layer does to its sums before they leave the cache.

use crate::floats::Floats;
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

impl Finish<'_> {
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

    /// Finishes up to one vector of sums, which belong at `column` of the row that starts at `row`.
    #[inline(always)]
    pub fn apply<S: Isa>(
        &self,
        mut sums: Vector<S>,
        row: usize,
        column: usize,
        count: usize,
    ) -> Vector<S> {
        let simd = sums.simd;
        if let Some(scale) = self.scale {
            sums = sums * scale.load(simd, column, count);
        }
        if let Some(shift) = self.shift {
            sums = sums + shift.load(simd, column, count);
        }
        if let Some(addend) = self.addend {
            sums = sums + addend.load(simd, row + column, count);
        }
        match self.clamp {
            Some([low, high]) => sums.at_least(low).at_most(high),
            None => sums,
        }
    }
}
