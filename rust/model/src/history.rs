//! What a method's calls have cost, by the size of their inputs.

mod estimate;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub use estimate::{Estimate, Load, Sample, Sharing};

/// Below this, handing a call to a worker would cost a good part of the call.
pub const TINY_TIME: Duration = Duration::from_micros(250);
/// libtorch splits no operator on fewer floats than this, so one thread gives the same bits.
pub const TINY_BYTES: usize = 32_768 * 4;
const TINY_FLAGS: usize = 128;

/// The two things in a call's arguments that tend to set its cost.
#[derive(Clone, Copy, Default)]
pub struct InputSize {
    pub bytes: usize,
    /// The sum of the integers' magnitudes: lengths, step counts and so on.
    pub integers: u64,
}

impl InputSize {
    /// Sizes within about a factor of 1.4 share a class.
    fn class(self) -> [u32; 2] {
        let steps =
            |number: u64| u128::from(number).pow(2).checked_ilog2().map_or(0, |log| log + 1);
        [self.bytes as u64, self.integers].map(steps)
    }

    fn tiny_flag(self) -> usize {
        let magnitude = |number: u64| (u64::BITS - number.leading_zeros()) as usize;
        (magnitude(self.bytes as u64) + 37 * magnitude(self.integers)) % TINY_FLAGS
    }
}

/// The estimate that a method's calls of about one size share.
pub type Cost = Arc<Mutex<Estimate>>;

pub struct History {
    /// Whether the last call of a size was tiny. Such calls are too short to take a lock.
    was_tiny: [AtomicBool; TINY_FLAGS],
    may_be_tiny: bool,
    costs: Mutex<FxHashMap<[u32; 2], Cost>>,
}

impl History {
    pub fn new(may_be_tiny: bool) -> Self {
        let was_tiny = [const { AtomicBool::new(false) }; TINY_FLAGS];
        Self { was_tiny, may_be_tiny, costs: Mutex::default() }
    }

    pub fn is_tiny(&self, size: InputSize) -> bool {
        size.bytes < TINY_BYTES && self.was_tiny[size.tiny_flag()].load(Relaxed)
    }

    pub fn cost(&self, size: InputSize) -> Cost {
        self.costs.lock().entry(size.class()).or_default().clone()
    }

    /// Notes whether a call was tiny.
    pub fn record(&self, size: InputSize, sample: Sample) {
        let is_small = sample.largest_block < TINY_BYTES;
        let is_tiny = match sample.is_complete {
            true => self.may_be_tiny && is_small && sample.work < TINY_TIME,
            // A failed call was cut short, and raising the exception took time of its own.
            false if is_small && sample.work < 10 * TINY_TIME => return,
            false => false,
        };
        self.set_tiny(size, is_tiny);
    }

    pub fn set_tiny(&self, size: InputSize, is_tiny: bool) {
        let flag = &self.was_tiny[size.tiny_flag()];
        // Writing only on a change keeps the cache line shared between calling threads.
        if flag.load(Relaxed) != is_tiny {
            flag.store(is_tiny, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: InputSize = InputSize { bytes: 64, integers: 0 };
    const TIME: Duration = Duration::from_micros(5);
    const QUICK: Sample =
        Sample { work: TIME, elapsed: TIME, largest_block: 64, is_complete: true };

    #[test]
    fn a_call_is_tiny_only_for_the_size_that_proved_so() {
        let history = History::new(true);
        assert!(!history.is_tiny(SMALL));
        history.record(SMALL, QUICK);
        assert!(history.is_tiny(SMALL));
        assert!(!history.is_tiny(InputSize { bytes: 6400, ..SMALL }));
        assert!(!history.is_tiny(InputSize { integers: 1000, ..SMALL }));
    }

    #[test]
    fn a_slow_or_large_call_stops_being_tiny() {
        for later in
            [Sample { work: TINY_TIME, ..QUICK }, Sample { largest_block: TINY_BYTES, ..QUICK }]
        {
            let history = History::new(true);
            history.record(SMALL, QUICK);
            history.record(SMALL, later);
            assert!(!history.is_tiny(SMALL));
        }
    }

    #[test]
    fn failing_early_proves_nothing() {
        let history = History::new(true);
        history.record(SMALL, Sample { is_complete: false, ..QUICK });
        assert!(!history.is_tiny(SMALL));
    }

    #[test]
    fn only_similar_sizes_share_a_cost() {
        let history = History::new(true);
        let cost = |bytes| history.cost(InputSize { bytes, integers: u64::MAX });
        assert!(Arc::ptr_eq(&cost(1024), &cost(1400)));
        assert!(!Arc::ptr_eq(&cost(1024), &cost(1500)));
    }
}
