//! Arrays whose elements lie at any strides, and loops over them.

use smallvec::SmallVec;

use crate::floats::Floats;

/// Sizes or strides, in elements.
pub type Dims = SmallVec<usize, 6>;

/// An input of any rank. The kernel's parameters have its sizes.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub data: Floats<'a>,
    pub strides: &'a [usize],
}

/// An output of any rank, whose strides give each element a place of its own.
pub struct Target<'a> {
    pub data: &'a mut [f32],
    pub strides: &'a [usize],
}

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub data: Floats<'a>,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Matrix<'a> {
    pub(crate) fn by_rows(data: Floats<'a>, row_stride: usize) -> Self {
        Self { data, row_stride, column_stride: 1 }
    }

    /// The part that starts at this element.
    #[inline(always)]
    pub(crate) fn starting_at(self, row: usize, column: usize) -> Self {
        Self { data: self.data.skip(row * self.row_stride + column * self.column_stride), ..self }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }
}

impl<'a> Strided<'a> {
    /// The matrix in the last two dimensions. `index` counts through the others, which have `sizes`.
    pub(crate) fn matrix(self, sizes: &[usize], index: usize) -> Matrix<'a> {
        Matrix {
            data: self.data.skip(offset_of(index, sizes, self.strides)),
            row_stride: self.strides[sizes.len()],
            column_stride: self.strides[sizes.len() + 1],
        }
    }
}

pub fn row_major_strides(sizes: &[usize]) -> Dims {
    let mut strides = Dims::from(sizes);
    strides.fill(1);
    for axis in (1..sizes.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(sizes[axis].max(1));
    }
    strides
}

/// Where the `index`th element lies, when they are counted with the last dimension fastest.
#[inline]
pub(crate) fn offset_of(mut index: usize, sizes: &[usize], strides: &[usize]) -> usize {
    let mut offset = 0;
    for (size, stride) in sizes.iter().zip(strides).rev() {
        if index == 0 {
            break;
        }
        offset += index % size * stride;
        index /= size;
    }
    offset
}

/// Nested loops over arrays of the same sizes, as few as the strides allow, and at least two.
/// One that is added for that has a size of 1, and strides that mean nothing.
pub(crate) struct Loops {
    pub sizes: Dims,
    /// For each array, in the order that they were given.
    pub strides: SmallVec<Dims, 4>,
}

impl Loops {
    /// The loops follow the first array's order in memory.
    pub fn over(sizes: &[usize], arrays: &[&[usize]]) -> Self {
        let mut axes: Dims = (0..sizes.len()).filter(|&axis| sizes[axis] != 1).collect();
        axes.sort_unstable_by_key(|&axis| std::cmp::Reverse(arrays[0][axis]));
        let mut loops =
            Self { sizes: Dims::new(), strides: arrays.iter().map(|_| Dims::new()).collect() };
        for axis in axes {
            let continues =
                |(outer, own): (&Dims, &&[usize])| outer.last() == Some(&(own[axis] * sizes[axis]));
            let mut size = sizes[axis];
            if loops.strides.iter().zip(arrays).all(continues) {
                size *= loops.sizes.pop().unwrap_or(1);
                loops.strides.iter_mut().for_each(|strides| _ = strides.pop());
            }
            loops.sizes.push(size);
            loops.strides.iter_mut().zip(arrays).for_each(|(strides, own)| strides.push(own[axis]));
        }
        while loops.sizes.len() < 2 {
            loops.sizes.insert(0, 1);
            loops.strides.iter_mut().for_each(|strides| strides.insert(0, 1));
        }
        loops
    }

    /// The sizes of all loops but the last two, and of those two.
    pub fn split(&self) -> (&[usize], [usize; 2]) {
        let (outer, inner) = self.sizes.split_last_chunk().expect("there are two loops");
        (outer, *inner)
    }

    /// Cuts the last two loops into blocks of at most this many rows and columns.
    pub fn blocks(&self, most: [usize; 2]) -> Blocks {
        let (outer, sizes) = self.split();
        let counts = [0, 1].map(|axis| sizes[axis].div_ceil(most[axis]));
        Blocks {
            count: outer.iter().product::<usize>() * counts[0] * counts[1],
            sizes,
            most,
            counts,
        }
    }
}

pub(crate) struct Blocks {
    pub count: usize,
    sizes: [usize; 2],
    most: [usize; 2],
    counts: [usize; 2],
}

/// A rectangle of a matrix.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub row: usize,
    pub column: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Blocks {
    /// The index in the outer loops, and the place in the last two.
    pub fn get(&self, index: usize) -> (usize, Block) {
        let (rest, column) = (index / self.counts[1], index % self.counts[1] * self.most[1]);
        let (outer, row) = (rest / self.counts[0], rest % self.counts[0] * self.most[0]);
        let (rows, columns) =
            (self.most[0].min(self.sizes[0] - row), self.most[1].min(self.sizes[1] - column));
        (outer, Block { row, column, rows, columns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loops_follow_the_first_array_and_merge_where_all_allow_it() {
        let (channels_last, per_channel) = ([60, 1, 15, 3], [0, 1, 0, 0]);
        let loops = Loops::over(&[2, 3, 4, 5], &[&channels_last, &per_channel]);
        assert_eq!(loops.sizes[..], [40, 3]);
        assert_eq!([&loops.strides[0][..], &loops.strides[1]], [[3, 1], [0, 1]]);
    }
}
