//! Rounds up the row counts of a linear layer whose batches keep changing.
//!
//! oneDNN compiles a kernel for each row count. That takes about a millisecond, which is longer
//! than most layers run, and there are more counts than its caches have room for.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// Counts up to this are few enough to have a kernel each.
const FEW_ROWS: i64 = 16;
/// From this many multiplications on, padding costs more than compiling.
const MANY_PRODUCTS: i64 = 1 << 30;

/// The row counts that a layer has seen lately.
#[derive(Default)]
pub(super) struct Padding([AtomicI64; 7]);

impl Padding {
    /// The rows to add, always fewer than `rows`. A count that recurs gets none.
    pub fn spare_rows(&self, rows: i64, weights: i64) -> i64 {
        if rows <= FEW_ROWS || rows.saturating_mul(weights) >= MANY_PRODUCTS {
            return 0;
        }
        let recurs = self.0[rows as usize % self.0.len()].swap(rows, Relaxed) == rows;
        let step = (1 << rows.ilog2() >> 3).max(8);
        if recurs { 0 } else { (-rows).rem_euclid(step) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    const WEIGHTS: i64 = 1 << 17;

    #[test]
    fn changing_counts_come_down_to_eight_for_each_doubling() {
        let padding = Padding::default();
        let padded = |rows| rows + padding.spare_rows(rows, WEIGHTS);
        assert_eq!([16, 17, 197, 1000].map(padded), [16, 24, 208, 1024]);
        assert_eq!((2049..=4096).map(padded).collect::<HashSet<_>>().len(), 8);
    }

    #[test]
    fn a_recurring_count_or_a_long_product_is_left_alone() {
        let padding = Padding::default();
        let spare = [197, 50, 197, 50, 9001].map(|rows| padding.spare_rows(rows, WEIGHTS));
        assert_eq!(spare, [11, 6, 0, 0, 0]);
    }
}
