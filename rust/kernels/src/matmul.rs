//! Products of matrices of which neither is a weight.

use crate::context::{Context, Pieces, Result};
use crate::epilogue::Finish;
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch};
use crate::panels::Panels;
use crate::product::{MOST_ROWS, Product, Rows, Segment, cycles};
use crate::strided::Strided;

/// Multiplies each matrix of `left`, whose columns must be consecutive, by the same one of `right`.
///
/// `sizes` are those of the row-major output: any batch dimensions, the rows and the columns.
pub fn matmul(
    context: &Context,
    sizes: &[usize],
    depth: usize,
    [left, right]: [Strided; 2],
    output: &mut [f32],
) -> Result {
    dispatch!(context.instruction_set, simd => run(simd, context, sizes, depth, [left, right], output.into()))
}

fn run<S: Isa>(
    simd: S,
    context: &Context,
    sizes: &[usize],
    depth: usize,
    [left, right]: [Strided; 2],
    output: Output,
) -> Result {
    /// A piece packs its columns, which this many rows pay for.
    const PIECE_ROWS: usize = 4 * MOST_ROWS;
    /// They take about this many floats, so that a shallow product writes long runs of its output.
    const PIECE_FLOATS: usize = 4096;
    let (batch, &[rows, columns]) = sizes.split_last_chunk().expect("the output has matrices");
    assert!(left.strides[batch.len() + 1] == 1 || depth == 1);
    let width = Panels::new(simd, depth, columns).width;
    let span = (PIECE_FLOATS / depth).clamp(1, columns).next_multiple_of(width);
    let (spans, blocks) = (columns.div_ceil(span), rows.div_ceil(PIECE_ROWS));
    let count = batch.iter().product::<usize>() * blocks * spans;
    let pieces = Pieces { count, cycles_each: cycles::<S>(rows.min(PIECE_ROWS), depth, span) };
    let step = if span > width { MOST_ROWS / 4 } else { MOST_ROWS };
    context.for_each_with_scratch(pieces, depth.saturating_mul(span), |piece, room| {
        let (rest, column) = (piece / spans, piece % spans * span);
        let (index, first) = (rest / blocks, rest % blocks * PIECE_ROWS);
        let (own, left) =
            (Panels::new(simd, depth, span.min(columns - column)), left.matrix(batch, index));
        own.pack(simd, right.matrix(batch, index).starting_at(0, column), room);
        let output = output.skip(index * rows * columns + column);
        for row in (first..rows.min(first + PIECE_ROWS)).step_by(step) {
            let places = Rows::at(row..rows.min(row + step), left.row_stride, columns);
            multiply(simd, left.data, &places, own, *room, [depth, own.columns], output);
        }
    })
}

/// Some rows times the first `depth` rows of a packed matrix, for at least its first `columns`.
pub(crate) fn multiply<S: Isa>(
    simd: S,
    left: Floats,
    rows: &Rows,
    panels: Panels,
    packed: Floats,
    [depth, columns]: [usize; 2],
    output: Output,
) {
    let segments = &Segment::whole(depth);
    for panel in (0..columns.div_ceil(panels.width)).map(|index| panels.get(packed, index)) {
        Product {
            left,
            segments,
            panel,
            output: output.skip(panel.column),
            finish: &Finish::NOTHING,
            resumes: false,
        }
        .run(simd, rows);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Array, assert_close, config, on_every_context};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn it_matches_float64(batch in 1..4_usize, rows in prop_oneof![1..20_usize, 1..420_usize], columns in 1..100_usize, depth in 1..40_usize, seed: u64) {
            let (left, right) = (Array::random(&[batch, rows, depth], seed), Array::scattered(&[batch, depth, columns], !seed));
            let sum = |at: usize| {
                let (index, row, column) = (at / columns / rows, at / columns % rows, at % columns);
                (0..depth).map(|term| left.at(&[index, row, term]) * right.at(&[index, term, column])).sum()
            };
            let expected: Vec<_> = (0..batch * rows * columns).map(sum).collect();
            let results = on_every_context(expected.len(), |context, output| {
                matmul(context, &[batch, rows, columns], depth, [left.strided(), right.strided()], output)
            });
            assert_close(&results, &expected, 1e-5);
        }
    }
}
