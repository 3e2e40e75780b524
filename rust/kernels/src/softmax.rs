//! Softmax over rows of consecutive floats.

use crate::context::{Context, Pieces, Result};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch, vectorized};
use crate::vector::{Vector, for_each_vector};

/// Roughly what one vector takes.
pub(crate) const CYCLES: usize = 12;

/// The rows that go through each pass together, so that their long chains of dependent steps overlap.
pub(crate) const GROUP: usize = 24;

/// What becomes of a share below 1e-38. Some processors take a hundred times as long over such floats.
#[derive(Clone, Copy)]
pub enum Underflow {
    Gradual,
    ToZero,
}

pub fn softmax(
    context: &Context,
    input: Floats,
    columns: usize,
    underflow: Underflow,
    output: &mut [f32],
) -> Result {
    let rows = Pieces { count: output.len() / columns, cycles_each: (columns / 16 + 4) * CYCLES };
    let output = Output::from(output);
    let set = context.instruction_set;
    context.for_each_run(rows, |run| {
        dispatch!(set, simd => vectorized!(simd, {
            let (mut greatest, mut sums) = ([0.0; GROUP], [0.0; GROUP]);
            for first in run.clone().step_by(GROUP) {
                let starts = (first..run.end.min(first + GROUP)).map(|row| row * columns);
                for (row, start) in starts.clone().enumerate() {
                    greatest[row] = largest(simd, input.part(start, columns));
                }
                for (row, start) in starts.clone().enumerate() {
                    sums[row] = exponentiate(simd, input.part(start, columns), greatest[row], underflow, output.skip(start));
                }
                for (start, &sum) in starts.zip(&sums) {
                    divide(simd, output.part(start, columns), sum);
                }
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

/// Writes `exp(input - most)`, and returns the sum of that. The output may be the input.
#[inline(always)]
pub(crate) fn exponentiate<S: Isa>(
    simd: S,
    input: Floats,
    most: f32,
    underflow: Underflow,
    output: Output,
) -> f32 {
    let (len, output) = (input.len(), output.part(0, input.len()));
    let mut sum = Vector::splat(simd, 0.0);
    for_each_vector!(S, len, |at, count| {
        let exponent = input.load(simd, at, count) - most;
        let power = match underflow {
            Underflow::Gradual => exponent.exp(),
            Underflow::ToZero => exponent.exp_in_normal_range(),
        };
        output.store(at, count, power);
        sum = sum + power.first_lanes_or(count, 0.0);
    });
    sum.sum_of_lanes()
}

/// Divides a row by its sum. One whose sum is 0 stays as it is.
#[inline(always)]
pub(crate) fn divide<S: Isa>(simd: S, row: Output, sum: f32) {
    let factor = if sum == 0.0 { 0.0 } else { sum.recip() };
    for_each_vector!(S, row.len(), |at, count| {
        row.store(at, count, row.load(simd, at, count) * factor)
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
            for underflow in [Underflow::Gradual, Underflow::ToZero] {
                let results = on_every_context(rows * columns, |context, output| softmax(context, input.data[..].into(), columns, underflow, output));
                assert_close(&results, &expected, 1e-6);
            }
        }
    }
}
