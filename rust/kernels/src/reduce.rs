//! Sums and means along one dimension.

use crate::context::{Context, Pieces, Result};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch, vectorized};
use crate::vector::{Vector, for_each_vector};

/// Terms are summed in runs of this many, and then those sums are, which keeps rounding small.
const RUN: usize = 256;

/// A row-major array of three dimensions, of which the middle one is reduced. No size is 0.
#[derive(Clone, Copy)]
pub struct Reduction {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

pub fn mean(context: &Context, input: Floats, sizes: Reduction, output: &mut [f32]) -> Result {
    mean_of(context, input, sizes, Term::Value, output)
}

/// What is summed. A centre has an element for each result.
#[derive(Clone, Copy)]
pub(crate) enum Term<'a> {
    Value,
    Deviation(Floats<'a>),
    SquaredDeviation(Floats<'a>),
}

pub(crate) fn mean_of(
    context: &Context,
    input: Floats,
    sizes: Reduction,
    term: Term,
    output: &mut [f32],
) -> Result {
    dispatch!(context.instruction_set, simd => run(simd, context, input, sizes, term, output.into()))
}

fn run<S: Isa>(
    simd: S,
    context: &Context,
    input: Floats,
    sizes: Reduction,
    term: Term,
    output: Output,
) -> Result {
    let Reduction { outer, len, inner } = sizes;
    let (centres, is_squared) = match term {
        Term::Value => (None, false),
        Term::Deviation(centres) => (Some(centres), false),
        Term::SquaredDeviation(centres) => (Some(centres), true),
    };
    if inner == 1 {
        return context.for_each_run(Pieces { count: outer, cycles_each: len / 4 + 20 }, |rows| {
            vectorized!(simd, {
                for row in rows {
                    let centre = centres.map_or(0.0, |centres| centres.get(row));
                    output.set(
                        row,
                        sum_of_row(simd, input.part(row * len, len), centre, is_squared)
                            / len as f32,
                    );
                }
            });
        });
    }
    let strips = inner.div_ceil(S::LANES);
    context.for_each_run(Pieces { count: outer * strips, cycles_each: 3 * len }, |pieces| {
        vectorized!(simd, {
            for (index, at) in pieces.map(|piece| (piece / strips, piece % strips * S::LANES)) {
                let (count, zero) = (inner - at, Vector::splat(simd, 0.0));
                let centre = match centres {
                    Some(centres) => centres.load(simd, index * inner + at, count),
                    None => zero,
                };
                let mut total = zero;
                for first in (0..len).step_by(RUN) {
                    let mut sum = zero;
                    for row in first..len.min(first + RUN) {
                        sum = add_term(
                            sum,
                            input.load(simd, (index * len + row) * inner + at, count) - centre,
                            is_squared,
                        );
                    }
                    total = total + sum;
                }
                output.store(index * inner + at, count, total / len as f32);
            }
        });
    })
}

pub(crate) fn all_finite<S: Isa>(simd: S, values: Floats) -> bool {
    vectorized!(simd, {
        // Zero times anything is 0, but for NaN and infinity.
        let mut zeros = Vector::splat(simd, 0.0);
        for_each_vector!(S, values.len(), |at, count| {
            zeros = zeros + values.load(simd, at, count) * 0.0
        });
        zeros.sum_of_lanes() == 0.0
    })
}

/// The sum of a row's deviations from `centre`, or of their squares.
#[inline(always)]
pub(crate) fn sum_of_row<S: Isa>(simd: S, row: Floats, centre: f32, is_squared: bool) -> f32 {
    let mut total = Vector::splat(simd, 0.0);
    for first in (0..row.len()).step_by(RUN * S::LANES) {
        let (run, mut sum) =
            (row.part(first, (RUN * S::LANES).min(row.len() - first)), Vector::splat(simd, 0.0));
        for_each_vector!(S, run.len(), |at, count| {
            sum = add_term(
                sum,
                (run.load(simd, at, count) - centre).first_lanes_or(count, 0.0),
                is_squared,
            );
        });
        total = total + sum;
    }
    total.sum_of_lanes()
}

#[inline(always)]
fn add_term<S: Isa>(sum: Vector<S>, deviation: Vector<S>, is_squared: bool) -> Vector<S> {
    if is_squared { deviation.mul_add(deviation, sum) } else { sum + deviation }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Array, assert_close, config, on_every_context};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn means_match_float64(outer in 1..5_usize, len in 1..5000_usize, inner in prop_oneof![Just(1), 1..40_usize], seed: u64) {
            let mut input = Array::random(&[outer, len, inner], seed);
            input.data.iter_mut().for_each(|value| *value += 1.0);
            let exact = |at: usize| (0..len).map(|term| input.at(&[at / inner, term, at % inner])).sum::<f64>() / len as f64;
            let results = on_every_context(outer * inner, |context, output| mean(context, input.data[..].into(), Reduction { outer, len, inner }, output));
            assert_close(&results, &(0..outer * inner).map(exact).collect::<Vec<_>>(), 2e-6);
        }
    }
}
