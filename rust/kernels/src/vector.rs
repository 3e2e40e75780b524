//! A vector of floats with the usual operators.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::isa::Isa;

#[derive(Clone, Copy)]
pub(crate) struct Vector<S: Isa> {
    pub simd: S,
    pub lanes: S::f32s,
}

/// A vector, or a float that stands for one in every lane.
pub(crate) trait Lanes<S: Isa>: Copy {
    fn lanes(self, simd: S) -> S::f32s;
}

impl<S: Isa> Lanes<S> for f32 {
    #[inline(always)]
    fn lanes(self, simd: S) -> S::f32s {
        simd.splat_f32s(self)
    }
}

impl<S: Isa> Lanes<S> for Vector<S> {
    #[inline(always)]
    fn lanes(self, _: S) -> S::f32s {
        self.lanes
    }
}

impl<S: Isa> Vector<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self { simd, lanes: simd.splat_f32s(value) }
    }

    #[inline(always)]
    pub fn with(self, lanes: S::f32s) -> Self {
        Self { lanes, ..self }
    }

    /// `self * factor + addend`, rounded once.
    #[inline(always)]
    pub fn mul_add(self, factor: impl Lanes<S>, addend: impl Lanes<S>) -> Self {
        let simd = self.simd;
        self.with(simd.mul_add_f32s(self.lanes, factor.lanes(simd), addend.lanes(simd)))
    }

    /// `then` where this is less than `bound`, and `otherwise` in the rest, which includes NaN.
    #[inline(always)]
    pub fn if_below(
        self,
        bound: impl Lanes<S>,
        then: impl Lanes<S>,
        otherwise: impl Lanes<S>,
    ) -> Self {
        let simd = self.simd;
        let is_below = simd.less_than_f32s(self.lanes, bound.lanes(simd));
        self.with(simd.select_f32s(is_below, then.lanes(simd), otherwise.lanes(simd)))
    }

    /// Keeps NaN, as PyTorch does.
    #[inline(always)]
    pub fn at_least(self, low: f32) -> Self {
        self.with(self.simd.greater_or(low.lanes(self.simd), self.lanes))
    }

    /// Keeps NaN, as PyTorch does.
    #[inline(always)]
    pub fn at_most(self, high: f32) -> Self {
        self.with(self.simd.lesser_or(high.lanes(self.simd), self.lanes))
    }

    /// The greater of each pair of lanes, or NaN if either is.
    #[inline(always)]
    pub fn max_or_nan(self, other: Self) -> Self {
        let simd = self.simd;
        let is_number = simd.equal_f32s(other.lanes, other.lanes);
        self.with(simd.select_f32s(is_number, self.if_below(other, other, self).lanes, other.lanes))
    }

    /// The greater of each pair of lanes, or either if one is NaN.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.with(self.simd.max_f32s(self.lanes, other.lanes))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.with(self.simd.abs_f32s(self.lanes))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        self.with(self.simd.sqrt_f32s(self.lanes))
    }

    /// The first `count` lanes, and `filler` in the rest.
    #[inline(always)]
    pub fn first_lanes_or(self, count: usize, filler: f32) -> Self {
        let simd = self.simd;
        if count >= S::LANES {
            return self;
        }
        self.with(simd.select_f32s(simd.first_lanes(count), self.lanes, simd.splat_f32s(filler)))
    }

    /// The bits that `mask` has, of each lane.
    #[inline(always)]
    pub fn masked(self, mask: u32) -> Self {
        self.with(self.simd.and_f32s(self.lanes, f32::from_bits(mask).lanes(self.simd)))
    }

    #[inline(always)]
    pub fn or_bits(self, other: Self) -> Self {
        self.with(self.simd.or_f32s(self.lanes, other.lanes))
    }

    /// Each lane's bits, moved up by 16.
    #[inline(always)]
    pub fn low_half_raised(self) -> Self {
        let simd = self.simd;
        let bits =
            simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(self.lanes), simd.splat_u32s(16));
        self.with(simd.transmute_f32s_u32s(bits))
    }

    #[inline(always)]
    pub fn sum_of_lanes(self) -> f32 {
        self.simd.reduce_sum_f32s(self.lanes)
    }

    #[inline(always)]
    pub fn largest_lane(self) -> f32 {
        self.simd.reduce_max_f32s(self.lanes)
    }
}

macro_rules! operators {
    ($($name:ident::$method:ident => $instruction:ident),+) => {$(
        impl<S: Isa, Other: Lanes<S>> $name<Other> for Vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Other) -> Self {
                self.with(self.simd.$instruction(self.lanes, other.lanes(self.simd)))
            }
        }
    )+};
}

operators!(Add::add => add_f32s, Sub::sub => sub_f32s, Mul::mul => mul_f32s, Div::div => div_f32s);

impl<S: Isa> Neg for Vector<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.with(self.simd.neg_f32s(self.lanes))
    }
}

/// Runs a block for each vector of a row of floats, with its position and the floats that are left.
/// The block is written out twice, so that whole vectors need no mask.
macro_rules! for_each_vector {
    ($isa:ty, $length:expr, |$at:ident, $count:ident| $body:block) => {{
        let (length, mut $at): (usize, usize) = ($length, 0);
        while length - $at >= <$isa>::LANES {
            let $count = <$isa>::LANES;
            $body
            $at += <$isa>::LANES;
        }
        if $at < length {
            let $count = length - $at;
            $body
        }
    }};
}
pub(crate) use for_each_vector;
