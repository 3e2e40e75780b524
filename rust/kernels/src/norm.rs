//! Layer norms, group norms and batch norms.
//!
//! The first two subtract one of the values before they sum, so a large mean costs no digits.

use std::ops::Range;

use crate::context::{Context, Pieces, Result, scratch};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch, vectorized};
use crate::pointwise::{Binary, Instruction, Program, Source, pointwise};
use crate::reduce::{Reduction, Term, mean_of, sum_of_row};
use crate::strided::{Strided, Target};
use crate::vector::{Vector, for_each_vector};

/// The rows that go through each pass together, so that their long chains of dependent steps overlap.
const GROUP: usize = 8;

pub struct LayerNorm<'a> {
    /// Row-major.
    pub input: Floats<'a>,
    pub columns: usize,
    pub weight: Option<Floats<'a>>,
    pub bias: Option<Floats<'a>>,
    pub epsilon: f32,
    /// Without it, this is an RMS norm.
    pub subtracts_mean: bool,
}

impl LayerNorm<'_> {
    pub fn run(&self, context: &Context, output: &mut [f32]) -> Result {
        let rows =
            Pieces { count: output.len() / self.columns, cycles_each: self.columns / 2 + 60 };
        let output = Output::from(output);
        let set = context.instruction_set;
        context.for_each_run(rows, |run| {
            dispatch!(set, simd => vectorized!(simd, {
                for first in run.clone().step_by(GROUP) {
                    self.run_group(simd, first..run.end.min(first + GROUP), output);
                }
            }));
        })
    }

    #[inline(always)]
    fn run_group<S: Isa>(&self, simd: S, rows: Range<usize>, output: Output) {
        let Self { input, columns: len, weight, bias, epsilon, subtracts_mean } = *self;
        let (mut means, mut factors) = ([0.0; GROUP], [0.0; GROUP]);
        for (row, mean) in rows.clone().zip(&mut means).filter(|_| subtracts_mean) {
            let input = input.part(row * len, len);
            *mean = input.get(0) + sum_of_row(simd, input, input.get(0), false) / len as f32;
        }
        for (at, row) in rows.clone().enumerate() {
            let squares = sum_of_row(simd, input.part(row * len, len), means[at], true);
            factors[at] = (squares / len as f32 + epsilon).sqrt().recip();
        }
        for (row, (mean, factor)) in rows.zip(means.into_iter().zip(factors)) {
            let (input, output) = (input.part(row * len, len), output.part(row * len, len));
            for_each_vector!(S, len, |at, count| {
                let mut value = (input.load(simd, at, count) - mean) * factor;
                if let Some(weight) = weight {
                    value = value * weight.part(0, len).load(simd, at, count);
                }
                if let Some(bias) = bias {
                    value = value + bias.part(0, len).load(simd, at, count);
                }
                output.store(at, count, value);
            });
        }
    }
}

/// One that uses its running statistics. Each vector has an element for each channel.
pub struct BatchNorm<'a> {
    /// Added before the norm, as by the convolution there.
    pub earlier_bias: Option<Floats<'a>>,
    pub mean: Floats<'a>,
    pub variance: Floats<'a>,
    pub epsilon: f32,
    pub weight: Option<Floats<'a>>,
    pub bias: Option<Floats<'a>>,
}

impl BatchNorm<'_> {
    /// Fills the first half of `output` with what it multiplies by, and the second with what it adds.
    pub fn scale_and_shift(&self, context: &Context, output: &mut [f32]) {
        let (channels, output) = (output.len() / 2, Output::from(output));
        dispatch!(context.instruction_set, simd => self.run_with(simd, channels, output));
    }

    fn run_with<S: Isa>(&self, simd: S, channels: usize, output: Output) {
        vectorized!(simd, {
            for_each_vector!(S, channels, |at, count| {
                let mut terms = [1.0, 0.0, 0.0].map(
                    #[inline(always)]
                    |absent| Vector::splat(simd, absent),
                );
                for (term, given) in
                    terms.iter_mut().zip([self.weight, self.bias, self.earlier_bias])
                {
                    if let Some(given) = given {
                        *term = given.load(simd, at, count);
                    }
                }
                let [weight, bias, earlier_bias] = terms;
                let scale = weight / (self.variance.load(simd, at, count) + self.epsilon).sqrt();
                let shift = (earlier_bias - self.mean.load(simd, at, count)).mul_add(scale, bias);
                output.store(at, count, scale);
                output.store(channels + at, count, shift);
            });
        });
    }
}

/// The output has the input's layout, which is dense. No size is 0.
pub struct GroupNorm<'a> {
    pub input: Floats<'a>,
    pub batch: usize,
    pub channels: usize,
    pub pixels: usize,
    pub is_channels_last: bool,
    pub groups: usize,
    pub weight: Option<Floats<'a>>,
    pub bias: Option<Floats<'a>>,
    pub epsilon: f32,
}

impl GroupNorm<'_> {
    pub fn run(&self, context: &Context, output: &mut [f32]) -> Result {
        let Self { input, batch, channels, pixels, .. } = *self;
        let (sizes, strides) = match self.is_channels_last {
            true => (
                Reduction { outer: batch, len: pixels, inner: channels },
                [channels * pixels, 1, channels],
            ),
            false => (
                Reduction { outer: batch * channels, len: pixels, inner: 1 },
                [channels * pixels, pixels, 1],
            ),
        };
        // Each of these has an element for each channel of each image.
        let (mut means, mut factors, mut shifts) =
            (scratch(batch * channels)?, scratch(batch * channels)?, scratch(batch * channels)?);
        let group = channels / self.groups;
        let average = |values: &[f32]| {
            (values.iter().copied().map(f64::from).sum::<f64>() / group as f64) as f32
        };
        for (index, means) in means.chunks_mut(group).enumerate() {
            means.fill(
                input.get(
                    index / self.groups * strides[0] + index % self.groups * group * strides[1],
                ),
            );
        }
        mean_of(context, input, sizes, Term::Deviation(means[..].into()), &mut factors)?;
        for (means, deviations) in means.chunks_mut(group).zip(factors.chunks(group)) {
            means.fill(means[0] + average(deviations));
        }
        mean_of(context, input, sizes, Term::SquaredDeviation(means[..].into()), &mut factors)?;
        factors.chunks_mut(group).for_each(|variances| {
            variances.fill((average(variances) + self.epsilon).sqrt().recip())
        });
        for (at, (factor, shift)) in factors.iter_mut().zip(shifts.iter_mut()).enumerate() {
            *factor *= self.weight.map_or(1.0, |weight| weight.get(at % channels));
            *shift = self.bias.map_or(0.0, |bias| bias.get(at % channels));
        }

        let program = Program::new(vec![
            Instruction::Binary(Binary::Sub, Source::Operand(0), Source::Operand(1)),
            Instruction::MulAdd(Source::Result(0), Source::Operand(2), Source::Operand(3)),
        ]);
        let by_channel = &[channels, 1, 0];
        let [means, factors, shifts] = [&means, &factors, &shifts]
            .map(|values| Strided { data: values[..].into(), strides: by_channel });
        let operands = [Strided { data: input, strides: &strides }, means, factors, shifts];
        pointwise(
            context,
            &program.expect("it is short"),
            &[batch, channels, pixels],
            &operands,
            Target { data: output, strides: &strides },
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Array, assert_close, config, on_every_context};

    fn normalized(values: &[f64], subtracts_mean: bool) -> Vec<f64> {
        let average = |term: &dyn Fn(f64) -> f64| {
            values.iter().map(|&value| term(value)).sum::<f64>() / values.len() as f64
        };
        let mean = if subtracts_mean { average(&|value| value) } else { 0.0 };
        let deviation = (average(&|value| (value - mean).powi(2)) + 0.01).sqrt();
        values.iter().map(|value| (value - mean) / deviation).collect()
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn layer_norms_match_float64(rows in 1..100_usize, columns in 1..200_usize, subtracts_mean: bool, seed: u64) {
            let (input, weight, bias) = (Array::random(&[rows, columns], seed), Array::random(&[columns], !seed), Array::random(&[columns], seed / 2));
            let plain: Vec<_> = input.values().chunks(columns).flat_map(|row| normalized(row, subtracts_mean)).collect();
            let expected: Vec<_> = (0..plain.len()).map(|at| plain[at] * weight.at(&[at % columns]) + bias.at(&[at % columns])).collect();
            let (input, weight, bias) = (input.data[..].into(), Some(weight.data[..].into()), Some(bias.data[..].into()));
            let norm = LayerNorm { input, columns, weight, bias, epsilon: 0.01, subtracts_mean };
            assert_close(&on_every_context(rows * columns, |context, output| norm.run(context, output)), &expected, 1e-5);
        }

        #[test]
        fn group_norms_match_float64(batch in 1..3_usize, [groups, group] in [1..7_usize, 1..7_usize], pixels in 1..600_usize, is_channels_last: bool, seed: u64) {
            let channels = groups * group;
            let (mut input, weight) = (Array::random(&[batch, channels, pixels], seed), Array::random(&[channels], !seed));
            if is_channels_last {
                input.strides = vec![channels * pixels, 1, channels];
            }
            let plain: Vec<_> = input.values().chunks(group * pixels).flat_map(|values| normalized(values, true)).collect();
            let expected: Vec<_> = (0..plain.len()).map(|at| (plain[at] + 1.0) * weight.at(&[at / pixels % channels])).collect();
            let weight = Some(weight.data[..].into());
            let norm = GroupNorm { input: input.data[..].into(), batch, channels, pixels, is_channels_last, groups, weight, bias: weight, epsilon: 0.01 };
            assert_close(&input.reorder(on_every_context(plain.len(), |context, output| norm.run(context, output))), &expected, 1e-5);
        }
    }

    #[test]
    fn a_row_of_one_huge_value_has_no_variance() {
        let norm = LayerNorm {
            input: [1.1e20; 37][..].into(),
            columns: 37,
            weight: None,
            bias: None,
            epsilon: 1e-5,
            subtracts_mean: true,
        };
        assert_close(
            &on_every_context(37, |context, output| norm.run(context, output)),
            &[0.0; 37],
            0.0,
        );
    }
}
