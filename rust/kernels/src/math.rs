//! The exponential function and those built on it, to within a few units in the last place.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::isa::Isa;
use crate::vector::Vector;

/// Adding this to a small number rounds it to a whole one, and leaves that in the low bits, biased as
/// a float's exponent is.
const ROUND: f32 = 12_582_912.0 + 127.0;

impl<S: Isa> Vector<S> {
    /// Returns `n + ROUND` and `p` such that `exp(self) = 2^n * (1 + p)`.
    #[inline(always)]
    fn split_exp(self) -> (Self, Self) {
        // ln 2 in two parts, of which the first has so few bits that its product is exact.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let rounded = self.mul_add(LOG2_E, ROUND);
        let n = rounded - ROUND;
        let rest = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, self));
        let series =
            rest.polynomial([1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0]);
        (rounded, series * rest)
    }

    /// The coefficients start with the constant one.
    #[inline(always)]
    fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut sum = Self::splat(self.simd, coefficients[N - 1]);
        for power in (0..N - 1).rev() {
            sum = sum.mul_add(self, coefficients[power]);
        }
        sum
    }

    /// `2^n` from `n + ROUND`. It is 0 for -127, and infinite for 128.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        let simd = self.simd;
        let bits =
            simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(self.lanes), simd.splat_u32s(23));
        self.with(simd.transmute_f32s_u32s(bits))
    }

    #[inline(always)]
    pub fn exp(self) -> Self {
        // Below this the result is 0. Computing it would underflow, which is slow on some processors.
        const UNDERFLOW: f32 = -104.0;
        let (rounded, p) = self.if_below(UNDERFLOW, 0.0, self).at_most(89.0).split_exp();
        // Two factors reach both ends of the range.
        let first = (rounded - ROUND).mul_add(0.5, ROUND);
        let second = rounded - first + ROUND;
        self.if_below(UNDERFLOW, 0.0, (p + 1.0) * first.power_of_two() * second.power_of_two())
    }

    /// The same in fewer steps, but 0 below 1e-38, and infinite above 2e38.
    #[inline(always)]
    pub fn exp_in_normal_range(self) -> Self {
        let (rounded, p) = self.at_least(-88.0).at_most(89.0).split_exp();
        (p + 1.0) * rounded.power_of_two()
    }

    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        Self::splat(self.simd, 1.0) / ((-self).exp_in_normal_range() + 1.0)
    }

    #[inline(always)]
    pub fn silu(self) -> Self {
        self / ((-self).exp_in_normal_range() + 1.0)
    }

    #[inline(always)]
    pub fn tanh(self) -> Self {
        // From here on the result rounds to 1.
        const SATURATED: f32 = 10.0;
        // `exp(2x) - 1` is taken without cancellation, so that small results keep their digits.
        let (rounded, p) = (self.at_least(-SATURATED).at_most(SATURATED) * 2.0).split_exp();
        let power = rounded.power_of_two();
        let above_one = p.mul_add(power, power - 1.0);
        above_one / (above_one + 2.0)
    }

    /// A quotient of polynomials, fitted for the least greatest error up to 3.9. It passes 1 after that.
    #[inline(always)]
    pub fn erf(self) -> Self {
        const ABOVE: [f32; 6] = [
            FRAC_2_SQRT_PI,
            0.190_931_22,
            0.052_833_99,
            0.003_792_626_3,
            2.862_785_8e-4,
            2.056_415_7e-6,
        ];
        const BELOW: [f32; 6] =
            [1.0, 0.502_540_8, 0.114_340_6, 0.015_022_390_5, 0.001_170_566, 3.823_008e-5];
        let square = (self * self).at_most(18.0);
        (self * square.polynomial(ABOVE) / square.polynomial(BELOW)).at_least(-1.0).at_most(1.0)
    }

    #[inline(always)]
    pub fn gelu(self) -> Self {
        self * (self * FRAC_1_SQRT_2).erf().mul_add(0.5, 0.5)
    }

    /// `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
    #[inline(always)]
    pub fn gelu_by_tanh(self) -> Self {
        const FACTOR: f32 = -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        let exponent = self * (self * self).mul_add(0.044_715 * FACTOR, FACTOR);
        self / (exponent.exp_in_normal_range() + 1.0)
    }

    #[inline(always)]
    pub fn hard_sigmoid(self) -> Self {
        (self + 3.0).at_least(0.0).at_most(6.0) * (1.0 / 6.0)
    }
}
