//! The exponential function and those built on it, to within a few units in the last place.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::isa::Isa;
use crate::vector::Vector;

impl<S: Isa> Vector<S> {
    /// Returns `n` and `p` such that `exp(self) = 2^n * (1 + p)`.
    #[inline(always)]
    fn split_exp(self) -> (Self, Self) {
        // Adding this rounds to a whole number.
        const ROUND: f32 = 12_582_912.0;
        // ln 2 in two parts, of which the first has so few bits that its product is exact.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let n = self.mul_add(LOG2_E, ROUND) - ROUND;
        let rest = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, self));
        let mut series = Self::splat(self.simd, 1.0 / 720.0);
        for factorial in [120.0, 24.0, 6.0, 2.0, 1.0] {
            series = series.mul_add(rest, 1.0 / factorial);
        }
        (n, series * rest)
    }

    #[inline(always)]
    fn times_power_of_two(self, exponent: Self) -> Self {
        self.with(self.simd.times_power_of_two(self.lanes, exponent.lanes))
    }

    #[inline(always)]
    pub fn exp(self) -> Self {
        // Below this the result is 0. Computing it would underflow, which is slow on some processors.
        const UNDERFLOW: f32 = -104.0;
        const OVERFLOW: f32 = 89.0;
        let (n, p) = self.if_below(UNDERFLOW, 0.0, self).at_most(OVERFLOW).split_exp();
        self.if_below(UNDERFLOW, 0.0, (p + 1.0).times_power_of_two(n))
    }

    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        Self::splat(self.simd, 1.0) / ((-self).exp() + 1.0)
    }

    #[inline(always)]
    pub fn silu(self) -> Self {
        self / ((-self).exp() + 1.0)
    }

    #[inline(always)]
    pub fn tanh(self) -> Self {
        // From here on the result rounds to 1.
        const SATURATED: f32 = 10.0;
        // `exp(2x) - 1` is taken without cancellation, so that small results keep their digits.
        let (n, p) = (self.at_least(-SATURATED).at_most(SATURATED) * 2.0).split_exp();
        let power = Self::splat(self.simd, 1.0).times_power_of_two(n);
        let above_one = p.mul_add(power, power - 1.0);
        above_one / (above_one + 2.0)
    }

    /// `1 - erf(|self|)`, by formula 7.1.26 of Abramowitz and Stegun, which PyTorch uses too.
    #[inline(always)]
    fn erfc_of_magnitude(self) -> Self {
        // Past this, `erf` rounds to 1.
        const SATURATED: f32 = 6.0;
        let x = self.abs().at_most(SATURATED);
        let t = Self::splat(self.simd, 1.0) / x.mul_add(0.327_591_1, 1.0);
        let mut series = Self::splat(self.simd, 1.061_405_4);
        for coefficient in [-1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6] {
            series = series.mul_add(t, coefficient);
        }
        let (n, p) = (-x * x).split_exp();
        series * t * (p + 1.0).times_power_of_two(n)
    }

    #[inline(always)]
    pub fn erf(self) -> Self {
        let below_one = self.erfc_of_magnitude() - 1.0;
        self.if_below(0.0, below_one, -below_one)
    }

    #[inline(always)]
    pub fn gelu(self) -> Self {
        self * (self * FRAC_1_SQRT_2).erf().mul_add(0.5, 0.5)
    }

    #[inline(always)]
    pub fn gelu_by_tanh(self) -> Self {
        let inner =
            (self * self * self).mul_add(0.044_715, self) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
        self * inner.tanh().mul_add(0.5, 0.5)
    }

    #[inline(always)]
    pub fn hard_sigmoid(self) -> Self {
        (self + 3.0).at_least(0.0).at_most(6.0) * (1.0 / 6.0)
    }
}
