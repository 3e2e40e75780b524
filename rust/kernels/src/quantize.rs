//! Rounds a linear layer's weights to bfloat16 or int8, and its inputs to integers.

use torchscope_memory::FloatBuffer;

use crate::context::{Context, Pieces, Result, scratch};
use crate::encoding::Precision;
use crate::floats::{Floats, Output};
use crate::isa::{Isa, vectorized};
use crate::product::PASS_DEPTH;
use crate::strided::Matrix;
use crate::vector::{Vector, for_each_vector};

const LARGEST_WEIGHT: f32 = 127.0;
/// The most for which a pass's integer sums cannot overflow.
const LARGEST_INPUT: f32 = (i32::MAX as usize / (4 * PASS_DEPTH * LARGEST_WEIGHT as usize)) as f32;
/// Adding this rounds a small float, and leaves the integer in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// Where each of a layer's inputs has its weight, among the words of one output.
#[derive(Clone, Copy)]
pub(crate) struct Rounding {
    pub precision: Precision,
    lanes: usize,
}

impl Rounding {
    /// The nearest to `wanted` that is of use for a layer with this many inputs.
    pub fn new<S: Isa>(wanted: Precision, inputs: usize) -> Self {
        let precision = match wanted {
            Precision::Int8 if S::HAS_PAIR_PRODUCTS => Precision::Int8,
            Precision::Int8 | Precision::BFloat16 if inputs.is_multiple_of(2) => {
                Precision::BFloat16
            }
            _ => Precision::Full,
        };
        Self { precision, lanes: S::LANES }
    }

    /// The words of one output.
    pub fn words(self, inputs: usize) -> usize {
        match self.precision {
            Precision::Full => inputs,
            Precision::BFloat16 => inputs / 2,
            Precision::Int8 => inputs.next_multiple_of(2 * self.lanes) / 4,
        }
    }

    /// The word, and the position of the weight's lowest bit in it.
    fn place(self, input: usize) -> (usize, usize) {
        match self.precision {
            Precision::Full => (input, 0),
            Precision::BFloat16 => (input / 2, input % 2 * 16),
            // As in `quantize_rows`, which pairs each lane of a vector with that of the next vector.
            Precision::Int8 => {
                let (vector, lane) = (input >> self.lanes.ilog2(), input & (self.lanes - 1));
                let pair = vector / 2 * self.lanes + lane;
                (pair / 2, vector % 2 * 16 + pair % 2 * 8)
            }
        }
    }

    /// Writes one output's weights into every `stride`th word. Returns what they are to be multiplied by,
    /// or `None` if one is not finite, before or after rounding.
    pub fn encode(
        self,
        weights: impl ExactSizeIterator<Item = f32> + Clone,
        words: Output,
        stride: usize,
    ) -> Option<f32> {
        let magnitude = weights.clone().map(|weight| weight.abs().to_bits()).max().unwrap_or(0);
        f32::from_bits(round_to_bfloat16(f32::from_bits(magnitude)) << 16)
            .is_finite()
            .then_some(())?;
        let factor = (f32::from_bits(magnitude) / LARGEST_WEIGHT).max(f32::MIN_POSITIVE);
        (0..self.words(weights.len())).for_each(|word| words.set(word * stride, 0.0));
        for (input, weight) in weights.enumerate() {
            let (word, shift) = self.place(input);
            let bits = match self.precision {
                Precision::Full => weight.to_bits(),
                Precision::BFloat16 => round_to_bfloat16(weight),
                Precision::Int8 => (weight / factor + ROUNDER).to_bits() & 0xff,
            };
            words.set(
                word * stride,
                f32::from_bits(words.get(word * stride).to_bits() | bits << shift),
            );
        }
        Some(factor)
    }

    /// Reads back what [`Self::encode`] wrote.
    #[inline]
    pub fn decode(self, input: usize, words: Floats, stride: usize, factor: f32) -> f32 {
        let (word, shift) = self.place(input);
        let bits = words.get(word * stride).to_bits() >> shift;
        match self.precision {
            Precision::Full => f32::from_bits(bits),
            Precision::BFloat16 => f32::from_bits(bits << 16),
            Precision::Int8 => f32::from(bits as i8) * factor,
        }
    }
}

/// To the nearest, and to even on a tie, as PyTorch does.
fn round_to_bfloat16(value: f32) -> u32 {
    let bits = value.to_bits();
    bits.saturating_add(0x7fff + (bits >> 16 & 1)) >> 16
}

/// Rows of pairs of 16-bit integers. Each comes after a vector's worth of room, whose last word is its factor.
pub(crate) struct QuantizedRows {
    pub data: FloatBuffer,
    pub start: usize,
    pub stride: usize,
}

/// A row with NaN or infinity gets NaN for its factor, and so for all of its results.
pub(crate) fn quantize_rows<S: Isa>(
    simd: S,
    context: &Context,
    input: Matrix,
    [rows, columns]: [usize; 2],
) -> Result<QuantizedRows> {
    let stride = S::LANES + columns.next_multiple_of(2 * S::LANES) / 2;
    let mut data = scratch(rows.saturating_mul(stride))?;
    let output = Output::from(&mut *data);
    context.for_each_run(Pieces { count: rows, cycles_each: columns / 2 + 40 }, |run| {
        vectorized!(simd, {
            for row in run {
                quantize_row(
                    simd,
                    input.data.part(row * input.row_stride, columns),
                    output.part(row * stride, stride),
                );
            }
        });
    })?;
    Ok(QuantizedRows { data, start: S::LANES, stride })
}

#[inline(always)]
fn quantize_row<S: Isa>(simd: S, row: Floats, output: Output) {
    let (mut largest, mut zeros) = (Vector::splat(simd, 0.0), Vector::splat(simd, 0.0));
    for_each_vector!(S, row.len(), |at, count| {
        let values = row.load(simd, at, count);
        // Zero times anything is 0, but for NaN and infinity.
        (largest, zeros) = (largest.max(values.abs()), zeros + values * 0.0);
    });
    let factor = (largest.largest_lane() / LARGEST_INPUT).max(f32::MIN_POSITIVE);
    output.set(S::LANES - 1, factor + zeros.sum_of_lanes());
    for at in (0..row.len()).step_by(2 * S::LANES) {
        let mut halves = [Vector::splat(simd, 0.0); 2];
        for half in 0..2 {
            let start = row.len().min(at + half * S::LANES);
            halves[half] =
                row.load(simd, start, row.len() - start).mul_add(factor.recip(), ROUNDER);
        }
        output.store(
            S::LANES + at / 2,
            S::LANES,
            halves[0].masked(0xffff).or_bits(halves[1].low_half_raised()),
        );
    }
}
