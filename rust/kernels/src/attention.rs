//! `softmax(queries @ keys.T * scale + bias + mask) @ values`, with only a few rows of scores at a time.

use std::ops::Range;

use crate::context::{Context, Pieces, Result};
use crate::floats::Output;
use crate::isa::{Isa, MOST_LANES, dispatch, vectorized};
use crate::matmul::multiply;
use crate::panels::Panels;
use crate::product::Rows;
use crate::softmax::{self, Underflow, divide, exponentiate};
use crate::strided::{Matrix, Strided, Target, offset_of};
use crate::vector::{Vector, for_each_vector};

/// The queries whose scores are held at once.
const BLOCK: usize = softmax::GROUP;

/// Each operand has the dimensions of `heads`, then its rows, then its columns. No size is 0.
pub struct Attention<'a> {
    /// Such as the batch and the heads.
    pub heads: &'a [usize],
    pub query_count: usize,
    pub key_count: usize,
    /// The columns of a query and of a key.
    pub width: usize,
    pub value_width: usize,
    /// Its columns are consecutive.
    pub queries: Strided<'a>,
    pub keys: Strided<'a>,
    pub values: Strided<'a>,
    pub scale: f32,
    /// The bias and the mask. Each has a row for each query, whose columns are consecutive.
    pub addends: [Option<Strided<'a>>; 2],
    /// Each query sees the keys up to its own position.
    pub is_causal: bool,
    /// Then it takes no values from past the block of this many keys that it is in. That matters only
    /// for those that are not finite.
    pub key_block: usize,
    /// Whether a query that sees no key gives 0, and not NaN.
    pub allows_masked_rows: bool,
}

impl Attention<'_> {
    /// The output's columns are consecutive.
    pub fn run(&self, context: &Context, output: Target) -> Result {
        dispatch!(context.instruction_set, simd => self.run_with(simd, context, output.data.into(), output.strides))
    }

    fn run_with<S: Isa>(
        &self,
        simd: S,
        context: &Context,
        output: Output,
        strides: &[usize],
    ) -> Result {
        /// Each piece packs its head's keys and values, which this many queries pay for.
        const PIECE_QUERIES: usize = 16 * BLOCK;
        let (keys, values) = (
            Panels::new(simd, self.width, self.key_count),
            Panels::new(simd, self.key_count, self.value_width),
        );
        let heads: usize = self.heads.iter().product();
        let parts = self.query_count.div_ceil(PIECE_QUERIES).max(context.threads().div_ceil(heads));
        let part = self.query_count.div_ceil(parts).next_multiple_of(BLOCK);
        let parts = self.query_count.div_ceil(part);
        let each_query = self.key_count.div_ceil(S::LANES)
            * ((self.width + self.value_width) / 2 + softmax::CYCLES);
        let pieces = Pieces {
            count: heads * parts,
            cycles_each: (part.min(self.query_count) + 8) * each_query,
        };

        let [keys_len, values_len, stride] =
            [keys.len(), values.len(), self.key_count].map(|len| len.next_multiple_of(MOST_LANES));
        let floats = keys_len
            .saturating_add(values_len)
            .saturating_add(stride.saturating_mul(BLOCK.min(self.query_count)));
        context.for_each_with_scratch(pieces, floats, |piece, room| {
            let (head, first) = (piece / parts, piece % parts * part);
            let (packed_keys, packed_values, scores) =
                (room, room.skip(keys_len), room.skip(keys_len + values_len));
            keys.pack(simd, self.keys.matrix(self.heads, head).transposed(), packed_keys);
            values.pack(simd, self.values.matrix(self.heads, head), packed_values);
            let (queries, addends) = (
                self.queries.matrix(self.heads, head),
                self.addends.map(|own| Some(own?.matrix(self.heads, head))),
            );
            let (output, row_stride) =
                (output.skip(offset_of(head, self.heads, strides)), strides[self.heads.len()]);
            let (mut start, last) = (first, self.query_count.min(first + part));
            while start < last {
                let block_end = (start / self.key_block + 1).saturating_mul(self.key_block);
                let end = last.min(start + BLOCK).min(block_end);
                let [scored, mixed] = [end, block_end].map(|count| {
                    if self.is_causal { count.min(self.key_count) } else { self.key_count }
                });
                let rows = Rows::at(0..end - start, queries.row_stride, stride);
                let left = queries.starting_at(start, 0).data;
                multiply(simd, left, &rows, keys, *packed_keys, [self.width, scored], scores);
                self.weigh(simd, start..end, addends, scores, [stride, mixed]);
                let (rows, output) =
                    (Rows::at(0..end - start, stride, row_stride), output.skip(start * row_stride));
                multiply(
                    simd,
                    *scores,
                    &rows,
                    values,
                    *packed_values,
                    [mixed, self.value_width],
                    output,
                );
                start = end;
            }
        })
    }

    /// Turns the scores of some queries into weights for the first `len` keys.
    #[inline(never)]
    fn weigh<S: Isa>(
        &self,
        simd: S,
        queries: Range<usize>,
        [bias, mask]: [Option<Matrix>; 2],
        scores: Output,
        [stride, len]: [usize; 2],
    ) {
        let Self { scale, is_causal, .. } = *self;
        let seen_by = move |query: usize| if is_causal { len.min(query + 1) } else { len };
        vectorized!(simd, {
            let mut largest = [0.0; BLOCK];
            for (row, query) in queries.clone().enumerate() {
                let scores = scores.part(row * stride, len);
                let seen = seen_by(query);
                let bias = bias.map(|all| all.starting_at(query, 0).data.part(0, len));
                let mask = mask.map(|all| all.starting_at(query, 0).data.part(0, len));
                let mut most = Vector::splat(simd, f32::NEG_INFINITY);
                for_each_vector!(S, seen, |at, count| {
                    let mut score = scores.load(simd, at, count) * scale;
                    if let Some(bias) = bias {
                        score = score + bias.load(simd, at, count);
                    }
                    if let Some(mask) = mask {
                        score = score + mask.load(simd, at, count);
                    }
                    score = score.first_lanes_or(count, f32::NEG_INFINITY);
                    scores.store(at, len - at, score);
                    most = most.max(score);
                });
                let most = most.largest_lane();
                largest[row] =
                    if self.allows_masked_rows && most == f32::NEG_INFINITY { 0.0 } else { most };
            }
            let mut sums = [0.0; BLOCK];
            for (row, query) in queries.clone().enumerate() {
                let scores = scores.part(row * stride, seen_by(query));
                sums[row] = exponentiate(simd, *scores, largest[row], Underflow::ToZero, scores);
            }
            for (row, query) in queries.clone().enumerate() {
                let (scores, seen) = (scores.part(row * stride, len), seen_by(query));
                divide(simd, scores.part(0, seen), sums[row]);
                let unseen = scores.skip(seen);
                for_each_vector!(S, len - seen, |at, count| {
                    unseen.store(at, count, Vector::splat(simd, 0.0))
                });
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Array, assert_close, config, on_every_context, softmax};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn it_matches_float64(
            heads in 1..4_usize, [query_count, key_count] in [1..90_usize, 1..90_usize], [width, value_width] in [1..40_usize, 1..80_usize],
            [has_bias, has_mask, is_causal, allows_masked_rows]: [bool; 4], seed: u64,
        ) {
            let queries = Array::random(&[heads, query_count, width], seed);
            let (keys, values) = (Array::scattered(&[heads, key_count, width], !seed), Array::scattered(&[heads, key_count, value_width], seed / 2));
            let bias = Array::random(&[heads, query_count, key_count], seed / 5);
            let mut mask = Array::random(&[heads, query_count, key_count], seed / 3);
            mask.data[..key_count].fill(f32::NEG_INFINITY);
            let mut expected = Vec::new();
            for (head, query) in (0..heads * query_count).map(|at| (at / query_count, at % query_count)) {
                let score = |key: usize| {
                    let product: f64 = (0..width).map(|at| queries.at(&[head, query, at]) * keys.at(&[head, key, at])).sum();
                    let biased = product * 0.5 + if has_bias { bias.at(&[head, query, key]) } else { 0.0 };
                    let masked = biased + if has_mask { mask.at(&[head, query, key]) } else { 0.0 };
                    if is_causal && key > query { f64::NEG_INFINITY } else { masked }
                };
                let weights = softmax(&(0..key_count).map(score).collect::<Vec<_>>());
                let mixed = |at: usize| (0..key_count).map(|key| weights[key] * values.at(&[head, key, at])).sum::<f64>();
                expected.extend((0..value_width).map(mixed).map(|value| if value.is_nan() && allows_masked_rows { 0.0 } else { value }));
            }
            let attention = Attention {
                heads: &[heads], query_count, key_count, width, value_width, queries: queries.strided(), keys: keys.strided(),
                values: values.strided(), scale: 0.5, is_causal, allows_masked_rows, key_block: 32,
                addends: [has_bias.then(|| bias.strided()), has_mask.then(|| mask.strided())],
            };
            let strides = &[query_count * value_width, value_width, 1];
            assert_close(&on_every_context(expected.len(), |context, data| attention.run(context, Target { data, strides })), &expected, 1e-5);
        }
    }
}
