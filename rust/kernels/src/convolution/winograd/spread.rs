//! Notices an image whose values differ too much in size for Winograd's algorithm.
//!
//! Its rounding errors grow with the largest input of a tile, and reach outputs that do not depend on
//! that input. A marker such as 1e10 for "no data" would ruin its neighbours.

/// In powers of two of a sum of squares: a thousand times the typical value.
const ABOVE_TYPICAL: u64 = 20;
/// A million times the smallest, for images that are mostly markers.
const ABOVE_LEAST: u64 = 40;

/// The exponents of the sums of squares of short runs of pixels. Whole numbers add up alike in any order.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    least: u64,
    most: u64,
    total: u64,
    count: u64,
}

impl Spread {
    pub const EMPTY: Self = Self { least: u64::MAX, most: 0, total: 0, count: 0 };

    /// Zeros lose nothing to rounding, so they do not count.
    #[inline(always)]
    pub fn add(&mut self, sum_of_squares: f32) {
        let exponent = u64::from(sum_of_squares.to_bits() >> 23 & 0xff);
        if exponent > 0 {
            self.merge(Self { least: exponent, most: exponent, total: exponent, count: 1 });
        }
    }

    #[inline(always)]
    pub fn merge(&mut self, other: Self) {
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        (self.total, self.count) = (self.total + other.total, self.count + other.count);
    }

    pub fn is_moderate(self) -> bool {
        self.count == 0
            || (self.most <= self.total / self.count + ABOVE_TYPICAL
                && self.most <= self.least + ABOVE_LEAST)
    }
}
