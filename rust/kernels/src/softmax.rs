//! Softmax over rows of consecutive floats.

use crate::context::{Context, Pieces, Result};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch, vectorized};
use crate::vector::{Vector, for_each_vector};

/// Roughly what one vector takes.
pub(crate) const CYCLES: usize = 12;

pub fn softmax(context: &Context, input: Floats, columns: usize, output: &mut [f32]) -> Result {
    let rows = Pieces { count: output.len() / columns, cycles_each: (columns / 16 + 4) * CYCLES };
    let output = Output::from(output);
    let set = context.instruction_set;
    context.for_each_run(rows, |run| {
        dispatch!(set, simd => vectorized!(simd, {
            for start in run.map(|row| row * columns) {
                let row = input.part(start, columns);
                normalize::<_, true>(simd, row, largest(simd, row), output.part(start, columns));
            }
        }));
    })
}

#[inline(always)]
fn largest<S: Isa>(simd: S, row: Floats) -> f32 {
    let mut most = Vector::splat(simd, f32::NEG_INFINITY);
    for_each_vector!(S, row.len(), |at, count| {
        most = most.max(row.load(simd, at, count).first_lanes_or(count, f32::NEG_INFINITY));
    });
    most.largest_lane()
}

/// Writes the softmax of a row whose greatest value is `most`, or zeros if all are far below that.
/// The output may be the input. Unless it `IS_EXACT`, a share below 1e-38 becomes 0.
#[inline(always)]
pub(crate) fn normalize<S: Isa, const IS_EXACT: bool>(
    simd: S,
    input: Floats,
    most: f32,
    output: Output,
) {
    let (len, output) = (input.len(), output.part(0, input.len()));
    let mut sum = Vector::splat(simd, 0.0);
    for_each_vector!(S, len, |at, count| {
        let exponent = input.load(simd, at, count) - most;
        let power = if IS_EXACT { exponent.exp() } else { exponent.exp_in_normal_range() };
        output.store(at, count, power);
        sum = sum + power.first_lanes_or(count, 0.0);
    });
    let sum = sum.sum_of_lanes();
    let factor = if sum == 0.0 { 0.0 } else { sum.recip() };
    for_each_vector!(S, len, |at, count| {
        output.store(at, count, output.load(simd, at, count) * factor)
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{self, Array, assert_close, config, on_every_context};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn it_matches_float64(
            rows in 1..200_usize, columns in 1..100_usize, seed: u64,
            odd in prop::sample::select(&[0.0, 1e30, f32::NAN, f32::INFINITY, f32::NEG_INFINITY]),
        ) {
            let mut input = Array::random(&[rows, columns], seed);
            input.data.iter_mut().for_each(|value| *value = *value * 20.0 - 300.0);
            input.data[seed as usize % (rows * columns)] = odd;
            let expected: Vec<_> = input.values().chunks(columns).flat_map(testing::softmax).collect();
            let results = on_every_context(rows * columns, |context, output| softmax(context, input.data[..].into(), columns, output));
            assert_close(&results, &expected, 1e-6);
        }
    }
}
