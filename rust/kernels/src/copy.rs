//! Copies between any two layouts.

use std::array;

use pulp::bytemuck::Pod;

use crate::context::{Context, Pieces, Result};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, MOST_LANES, dispatch, vectorized};
use crate::strided::{Block, Blocks, Loops, Matrix, Strided, Target, offset_of};
use crate::vector::{Vector, for_each_vector};

/// The floats in one block of a copy.
const BLOCK: usize = 4096;

pub fn copy(context: &Context, sizes: &[usize], from: Strided, to: Target) -> Result {
    let copy = StridedCopy::new(sizes, from.strides, to.strides);
    let (output, blocks) = (Output::from(to.data), copy.blocks());
    let cycles_each = sizes.iter().product::<usize>() / blocks.count.max(1) / 4;
    let set = context.instruction_set;
    context.for_each_run(Pieces { count: blocks.count, cycles_each }, |run| {
        for index in run {
            dispatch!(set, simd => copy.run_block(simd, blocks.get(index), from.data, output));
        }
    })
}

pub fn fill(context: &Context, sizes: &[usize], value: f32, to: Target) -> Result {
    let strides: crate::Dims = sizes.iter().map(|_| 0).collect();
    copy(context, sizes, Strided { data: [value][..].into(), strides: &strides }, to)
}

/// The loops of a copy. The last follows the target, and the one before it the source.
pub(crate) struct StridedCopy(Loops);

impl StridedCopy {
    pub fn new(sizes: &[usize], from: &[usize], to: &[usize]) -> Self {
        let mut loops = Loops::over(sizes, &[to, from]);
        let last = loops.sizes.len() - 1;
        if loops.strides[1][last] > 1
            && let Some(dense) = loops.strides[1].iter().rposition(|&stride| stride == 1)
        {
            loops.sizes[dense..last].rotate_left(1);
            loops.strides.iter_mut().for_each(|strides| strides[dense..last].rotate_left(1));
        }
        Self(loops)
    }

    /// Copies all of it on this thread.
    pub fn run<S: Isa>(&self, simd: S, from: Floats, to: Output) {
        let blocks = self.blocks();
        (0..blocks.count).for_each(|index| self.run_block(simd, blocks.get(index), from, to));
    }

    fn blocks(&self) -> Blocks {
        let (outer, [rows, columns]) = self.0.split();
        // A transposition takes squares, so that it uses whole cache lines on both sides.
        let most_columns = if self.0.strides[1][outer.len() + 1] > 1 {
            BLOCK / rows.clamp(1, 64).next_power_of_two()
        } else {
            BLOCK
        };
        let columns = columns.clamp(1, most_columns);
        self.0.blocks([(BLOCK / columns.next_power_of_two()).max(1), columns])
    }

    fn run_block<S: Isa>(&self, simd: S, (index, block): (usize, Block), from: Floats, to: Output) {
        let (outer, _) = self.0.split();
        let from = Strided { data: from, strides: &self.0.strides[1] }.matrix(outer, index);
        let strides = &self.0.strides[0];
        let (row_stride, column_stride) = (strides[outer.len()], strides[outer.len() + 1]);
        let to = to.skip(
            offset_of(index, outer, strides)
                + block.row * row_stride
                + block.column * column_stride,
        );
        let from = from.starting_at(block.row, block.column);
        if column_stride == 1 {
            copy_matrix(simd, [block.rows, block.columns], from, to, row_stride);
        } else {
            copy_elements([block.rows, block.columns], from, to, [row_stride, column_stride]);
        }
    }
}

/// Copies a matrix into rows of consecutive floats, which are `row_stride` apart.
pub(crate) fn copy_matrix<S: Isa>(
    simd: S,
    [rows, columns]: [usize; 2],
    from: Matrix,
    to: Output,
    row_stride: usize,
) {
    vectorized!(simd, {
        if from.column_stride <= 1 {
            for row in 0..rows {
                let (source, target) =
                    (from.data.skip(row * from.row_stride), to.part(row * row_stride, columns));
                if from.column_stride == 0 {
                    let value = Vector::splat(simd, source.get(0));
                    for_each_vector!(S, columns, |at, count| { target.store(at, count, value) });
                } else {
                    let source = source.part(0, columns);
                    for_each_vector!(S, columns, |at, count| {
                        target.store(at, count, source.load(simd, at, count))
                    });
                }
            }
        } else if (from.row_stride, columns, row_stride) == (1, 3, 3) {
            interleave::<3>(rows, from, to);
        } else if (from.row_stride, columns, row_stride) == (1, 4, 4) {
            interleave::<4>(rows, from, to);
        } else if from.row_stride == 1 {
            for_each_vector!(S, rows, |row, height| {
                for_each_vector!(S, columns, |column, width| {
                    let target = to.skip(row * row_stride + column);
                    transpose_square(
                        simd,
                        [height, width],
                        from.starting_at(row, column),
                        target,
                        row_stride,
                    );
                });
            });
        } else {
            copy_elements([rows, columns], from, to, [row_stride, 1]);
        }
    });
}

/// Copies a few columns, such as an image's colours, into rows with no gap between them. A square would be mostly empty.
#[inline(always)]
fn interleave<const COLUMNS: usize>(rows: usize, from: Matrix, to: Output)
where
    [f32; COLUMNS]: Pod,
{
    let mut columns = [from.data; COLUMNS];
    for column in 0..COLUMNS {
        columns[column] = from.data.part(column * from.column_stride, rows);
    }
    let to = to.part(0, rows * COLUMNS).cast::<[f32; COLUMNS]>().part(0, rows);
    for row in 0..rows {
        to.set(row, array::from_fn(|column| columns[column].get(row)));
    }
}

/// Copies up to a vector's worth of rows and columns, from a matrix whose columns are consecutive.
#[inline(always)]
fn transpose_square<S: Isa>(
    simd: S,
    [rows, columns]: [usize; 2],
    from: Matrix,
    to: Output,
    row_stride: usize,
) {
    let mut vectors = [simd.splat_f32s(0.0); MOST_LANES];
    for column in 0..S::LANES {
        if column < columns {
            vectors[column] = from.data.load(simd, column * from.column_stride, rows).lanes;
        }
    }
    // Each round moves one bit of an element's lane into its vector's index, and one bit back.
    for _ in 0..S::LANES.ilog2() {
        let before = vectors;
        for pair in 0..S::LANES / 2 {
            [vectors[2 * pair], vectors[2 * pair + 1]] =
                simd.zip(before[pair], before[pair + S::LANES / 2]);
        }
    }
    for row in 0..S::LANES {
        if row < rows {
            to.store(row * row_stride, columns, Vector { simd, lanes: vectors[row] });
        }
    }
}

fn copy_elements([rows, columns]: [usize; 2], from: Matrix, to: Output, strides: [usize; 2]) {
    for row in 0..rows {
        for column in 0..columns {
            let value = from.data.get(row * from.row_stride + column * from.column_stride);
            to.set(row * strides[0] + column * strides[1], value);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Array, config, on_every_context};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn every_element_arrives(sizes in prop::collection::vec(prop_oneof![1..4_usize, 1..80_usize], 0..4), seed: u64) {
            let (from, to) = (Array::scattered(&sizes, seed), Array::permuted(&sizes, !seed));
            let copied = on_every_context(to.data.len(), |context, data| {
                copy(context, &sizes, from.strided(), Target { data, strides: &to.strides })
            });
            for data in copied {
                prop_assert_eq!(Array { data, ..to.clone() }.values(), from.values());
            }
        }

        #[test]
        fn planes_become_pixels(pixels in 1..3000_usize, colours in 2..6_usize, seed: u64) {
            let planes = Array::random(&[colours, pixels], seed);
            let expected: Vec<_> = (0..pixels * colours).map(|at| planes.data[at % colours * pixels + at / colours]).collect();
            let copied = on_every_context(expected.len(), |context, data| {
                copy(context, &planes.sizes, planes.strided(), Target { data, strides: &[1, colours] })
            });
            prop_assert!(copied.iter().all(|data| *data == expected));
        }
    }
}
