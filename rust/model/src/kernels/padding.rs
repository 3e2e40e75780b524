//! Rounds up the row counts of a linear layer whose batches keep changing.
//!
//! oneDNN compiles a kernel for each row count. That takes about a millisecond, which is longer
//! than most layers run, and there are more counts than its caches have room for.

use parking_lot::Mutex;

/// Counts up to this are few enough to have a kernel each.
const FEW_ROWS: i64 = 16;
/// Bounds the two copies that padding takes. Beyond this they cost more than compiling, too.
const MANY_ELEMENTS: i64 = 1 << 20;
/// The most that a padded input and its product take.
pub(super) const MOST_BYTES: usize = 3 * MANY_ELEMENTS as usize * size_of::<f32>();
/// A count that comes back this many times in a row is not there by chance.
const REPEATS: u8 = 3;

#[derive(Default)]
pub(super) struct Padding(Mutex<Last>);

#[derive(Default)]
struct Last {
    /// Zero before the first call.
    rows: i64,
    repeats_missing: u8,
}

impl Padding {
    /// The rows to add, always fewer than `rows`. `width` is the larger of the layer's two.
    pub fn spare_rows(&self, rows: i64, width: i64) -> i64 {
        if rows <= FEW_ROWS || rows.saturating_mul(width) > MANY_ELEMENTS || self.is_steady(rows) {
            return 0;
        }
        let step = ((1 << rows.ilog2()) / 8).max(8);
        (-rows).rem_euclid(step)
    }

    fn is_steady(&self, rows: i64) -> bool {
        let mut last = self.0.lock();
        let has_changed = last.rows != 0 && last.rows != rows;
        let repeats_missing =
            if has_changed { REPEATS } else { last.repeats_missing.saturating_sub(1) };
        *last = Last { rows, repeats_missing };
        repeats_missing == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn changing_counts_come_down_to_eight_for_each_doubling() {
        let padding = Padding::default();
        let padded = |rows| rows + padding.spare_rows(rows, 256);
        assert_eq!([33, 16, 17, 197, 1000, 4097].map(padded), [33, 16, 24, 208, 1024, 4097]);
        assert_eq!((2049..=4096).map(padded).collect::<HashSet<_>>().len(), 8);
    }

    #[test]
    fn a_steady_count_is_left_alone() {
        let padding = Padding::default();
        let spare = [50, 50, 197, 197, 197, 197, 197].map(|rows| padding.spare_rows(rows, 256));
        assert_eq!(spare, [0, 0, 11, 11, 11, 0, 0]);
    }
}
