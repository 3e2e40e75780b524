//! How the matrix product reads the 32-bit words of a packed weight.

use crate::isa::Isa;
use crate::vector::Vector;

/// What a weight is stored as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    Full,
    /// The upper half of each float. The inputs stay as they are.
    BFloat16,
    /// A byte for each weight, and a factor for each output. Each row of inputs becomes integers with a factor of its own.
    Int8,
}

/// A row of a panel has a word for each output. Each part of that meets one word of the left side.
pub(crate) trait Encoding {
    const PARTS: usize;
    /// The rows of a panel in one turn of the innermost loop.
    const UNROLL: usize = 1;
    /// The sums are integers, and the word before each row of the left side is its factor.
    const IS_INTEGER: bool = false;

    fn part<S: Isa>(words: Vector<S>, index: usize) -> Vector<S>;

    #[inline(always)]
    fn accumulate<S: Isa>(sums: Vector<S>, left: Vector<S>, part: Vector<S>) -> Vector<S> {
        left.mul_add(part, sums)
    }
}

pub(crate) struct Float32;

impl Encoding for Float32 {
    const PARTS: usize = 1;
    const UNROLL: usize = 4;

    #[inline(always)]
    fn part<S: Isa>(words: Vector<S>, _: usize) -> Vector<S> {
        words
    }
}

/// Two consecutive terms, the first in the low half.
pub(crate) struct BFloat16Pairs;

impl Encoding for BFloat16Pairs {
    const PARTS: usize = 2;

    #[inline(always)]
    fn part<S: Isa>(words: Vector<S>, index: usize) -> Vector<S> {
        if index == 0 { words.low_half_raised() } else { words.masked(0xffff_0000) }
    }
}

/// Four bytes. The even ones meet one pair of 16-bit inputs, and the odd ones the next pair.
pub(crate) struct Int8Quads;

impl Encoding for Int8Quads {
    const PARTS: usize = 2;
    const IS_INTEGER: bool = true;

    #[inline(always)]
    fn part<S: Isa>(words: Vector<S>, index: usize) -> Vector<S> {
        words.with(words.simd.widen_bytes(words.lanes, index == 1))
    }

    #[inline(always)]
    fn accumulate<S: Isa>(sums: Vector<S>, left: Vector<S>, part: Vector<S>) -> Vector<S> {
        sums.with(sums.simd.add_pair_products(sums.lanes, left.lanes, part.lanes))
    }
}
