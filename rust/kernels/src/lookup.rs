//! Reads an array at positions that other arrays give: `embedding`, `gather`, `index` and `index_select`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use crate::context::{Context, Pieces, Result, Stopped};
use crate::floats::{Elements, Output};
use crate::integers::BLOCK;
use crate::isa::{dispatch, vectorized};
use crate::strided::{Block, Loops};
use crate::typed::{Place, Typed, TypedTarget, with_type};

/// The elements in a block whose rows are copied whole.
const BLOCK_OF_ROWS: usize = 4096;

/// All strides are along the output's axes.
pub struct Lookup<'a> {
    pub sizes: &'a [usize],
    /// Its strides lead to the element for which each index is 0.
    pub source: Typed<'a>,
    pub indices: &'a [Index<'a>],
    /// Whether a negative index counts from the end.
    pub allows_negative: bool,
}

/// Positions along one of the source's axes, which has `size` and `stride`.
pub struct Index<'a> {
    pub positions: Typed<'a>,
    /// Subtracted from each position, for a source that lacks the start of the axis.
    pub first: i64,
    pub size: usize,
    pub stride: usize,
}

impl Lookup<'_> {
    /// It also stops at an index that is out of range.
    pub fn run(&self, context: &Context, target: TypedTarget) -> Result {
        assert_eq!(self.source.element, target.element);
        let strides: SmallVec<_, 4> = [target.strides, self.source.strides]
            .into_iter()
            .chain(self.indices.iter().map(|index| index.positions.strides))
            .collect();
        let loops = Loops::over(self.sizes, &strides);
        let takes_rows = loops.strides[2..].iter().all(|strides| strides.last() == Some(&0));
        let most = if takes_rows { BLOCK_OF_ROWS } else { BLOCK };
        let columns = loops.split().1[1].min(most);
        let blocks = loops.blocks([(most / columns).min(BLOCK), columns]);
        let (output, is_out_of_range) = (Output::from(target.bytes), AtomicBool::new(false));
        let set = context.instruction_set;
        context.for_each_run(Pieces { count: blocks.count, cycles_each: 4 * BLOCK }, |run| {
            let (loops, blocks, is_out_of_range) = (&loops, &blocks, &is_out_of_range);
            dispatch!(set, simd => vectorized!(simd, {
                let (mut offsets, mut positions) = ([0; BLOCK], [0; BLOCK]);
                for index in run {
                    let position @ (_, block) = blocks.get(index);
                    let each_row = if takes_rows { 1 } else { block.columns };
                    let offsets = &mut offsets[..block.rows * each_row];
                    offsets.fill(0);
                    for (at, index) in self.indices.iter().enumerate() {
                        index.positions.load(Place::of(loops, at + 2, position), each_row, &mut positions[..offsets.len()]);
                        if !index.add_offsets(&positions, self.allows_negative, offsets) {
                            return is_out_of_range.store(true, Relaxed);
                        }
                    }
                    let places = [Place::of(loops, 1, position), Place::of(loops, 0, position)];
                    with_type!(target.element, T => copy::<T>(self.source.bytes.cast(), output.cast(), places, block, offsets));
                }
            }));
        })?;
        if is_out_of_range.into_inner() { Err(Stopped) } else { Ok(()) }
    }
}

impl Index<'_> {
    /// Returns whether all positions are in range.
    #[inline(always)]
    fn add_offsets(&self, positions: &[i64], allows_negative: bool, offsets: &mut [usize]) -> bool {
        let (wrap, mut fits) = (if allows_negative { self.size as i64 } else { 0 }, true);
        for (offset, &position) in offsets.iter_mut().zip(positions) {
            let position =
                if position < 0 { position + wrap } else { position - self.first } as usize;
            fits &= position < self.size;
            *offset = offset.wrapping_add(position.wrapping_mul(self.stride));
        }
        fits
    }
}

/// `offsets` has one for each element, or one for each row.
#[inline(always)]
fn copy<T: Copy>(
    source: Elements<T>,
    output: Output<T>,
    [from, to]: [Place; 2],
    Block { rows, columns, .. }: Block,
    offsets: &[usize],
) {
    for (row, offsets) in offsets.chunks_exact(offsets.len() / rows).enumerate() {
        let source = source.skip(from.start + row * from.row_stride);
        let target = output.part(to.start + row * to.row_stride, columns);
        match (offsets, from.column_stride) {
            (&[offset], 1) => target.write(source.part(offset, columns).iter()),
            (&[offset], stride) => {
                target.write((0..columns).map(|at| source.get(offset + at * stride)))
            }
            (_, stride) => target.write(
                (0..columns).zip(offsets).map(|(at, offset)| source.get(offset + at * stride)),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulp::bytemuck::cast_slice_mut;

    use super::*;
    use crate::ElementType::{Float32, Int64};
    use crate::row_major_strides;
    use crate::testing::{Array, assert_close, config, contexts, on_every_context};

    const ROWS: usize = 7;

    /// `output[i][j] = table[ids[i][j]][j]`, where `ids` has the layout of `places`.
    fn pick(
        context: &Context,
        table: &Array,
        places: &Array,
        ids: &[i64],
        output: &mut [f32],
    ) -> Result {
        let index = Index {
            positions: places.typed(Int64, ids),
            first: 0,
            size: ROWS,
            stride: table.strides[0],
        };
        let source = Typed { strides: &[0, table.strides[1]], ..table.typed(Float32, &table.data) };
        let target = TypedTarget {
            element: Float32,
            bytes: cast_slice_mut(output),
            strides: &row_major_strides(&places.sizes),
        };
        Lookup { sizes: &places.sizes, source, indices: &[index], allows_negative: true }
            .run(context, target)
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn it_reads_what_the_indices_name_and_stops_at_a_bad_one(
            sizes in [1..400_usize, 1..300_usize], seed: u64,
            bad in prop::sample::select(&[i64::MIN, -8, 7, i64::MAX]),
        ) {
            let (table, places) = (Array::scattered(&[ROWS, sizes[1]], !seed), Array::scattered(&sizes, seed));
            let mut ids: Vec<_> = places.data.iter().map(|value| (value * ROWS as f32).floor() as i64).collect();
            let named = |(at, place): (usize, usize)| table.at(&[ids[place].rem_euclid(ROWS as i64) as usize, at % sizes[1]]);
            let expected: Vec<_> = places.offsets().enumerate().map(named).collect();
            assert_close(&on_every_context(expected.len(), |context, output| pick(context, &table, &places, &ids, output)), &expected, 0.0);

            ids[places.offsets().last().unwrap()] = bad;
            for context in contexts() {
                prop_assert_eq!(pick(&context, &table, &places, &ids, &mut vec![0.0; expected.len()]), Err(Stopped));
            }
        }
    }
}
