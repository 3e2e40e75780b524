//! What a method's calls have cost, by the size of their inputs.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use torchscope_memory::Outcome;
use torchscope_torch::Result;

/// Below this, handing a call to a worker would cost a good part of the call.
const TINY_TIME: Duration = Duration::from_micros(250);
/// libtorch splits no operator on fewer floats than this, so one thread gives the same bits.
const TINY_BYTES: usize = 32_768 * 4;
const BUCKETS: usize = 128;
const UNKNOWN: u32 = 0;
const TINY: u32 = 1;

/// The two things in a call's arguments that tend to set its cost.
#[derive(Clone, Copy, Default)]
pub struct InputSize {
    pub bytes: usize,
    /// The sum of the integers' magnitudes: lengths, step counts and so on.
    pub integers: u64,
}

impl InputSize {
    fn bucket(self) -> usize {
        let magnitude = |number: u64| (u64::BITS - number.leading_zeros()) as usize;
        (magnitude(self.bytes as u64) + 37 * magnitude(self.integers)) % BUCKETS
    }
}

/// The processor time of the last call of each size, in microseconds.
pub struct History {
    micros: [AtomicU32; BUCKETS],
    may_be_tiny: bool,
}

impl History {
    pub fn new(may_be_tiny: bool) -> Self {
        Self { micros: [const { AtomicU32::new(UNKNOWN) }; BUCKETS], may_be_tiny }
    }

    pub fn is_tiny(&self, size: InputSize) -> bool {
        size.bytes < TINY_BYTES && self.micros[size.bucket()].load(Relaxed) == TINY
    }

    /// Zero if no call of this size has been seen.
    pub fn expected(&self, size: InputSize) -> Duration {
        Duration::from_micros(self.micros[size.bucket()].load(Relaxed).into())
    }

    pub fn record<T>(&self, size: InputSize, time: Duration, outcome: &Outcome<Result<T>>) {
        let cell = &self.micros[size.bucket()];
        let before = cell.load(Relaxed);
        let tiny = self.may_be_tiny && time < TINY_TIME && outcome.largest_block < TINY_BYTES;
        let micros = u32::try_from(time.as_micros()).unwrap_or(u32::MAX).max(TINY + 1);
        let after = match &outcome.value {
            Ok(_) if tiny => TINY,
            Ok(_) => micros,
            // A failed call was cut short, and raising the exception took time of its own.
            Err(_) if time > 10 * TINY_TIME => micros.max(before),
            Err(_) => before,
        };
        // Writing only on a change keeps the cache line shared between calling threads.
        if after != before {
            cell.store(after, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use torchscope_torch::{Error, Kind};

    use super::*;

    const SMALL: InputSize = InputSize { bytes: 64, integers: 0 };
    const QUICK: Duration = Duration::from_micros(5);

    fn success(largest_block: usize) -> Outcome<Result<()>> {
        Outcome { value: Ok(()), refusal: None, largest_block }
    }

    #[test]
    fn a_call_is_tiny_only_for_the_size_that_proved_so() {
        let history = History::new(true);
        assert!(!history.is_tiny(SMALL));
        history.record(SMALL, QUICK, &success(64));
        assert!(history.is_tiny(SMALL));
        assert!(!history.is_tiny(InputSize { bytes: 6400, ..SMALL }));
        assert!(!history.is_tiny(InputSize { integers: 1000, ..SMALL }));
    }

    #[test]
    fn a_slow_or_large_call_stops_being_tiny() {
        for (time, block) in [(Duration::from_millis(1), 64), (QUICK, TINY_BYTES)] {
            let history = History::new(true);
            history.record(SMALL, QUICK, &success(64));
            history.record(SMALL, time, &success(block));
            assert!(!history.is_tiny(SMALL));
        }
    }

    #[test]
    fn failing_early_proves_nothing() {
        let history = History::new(true);
        let value = Err::<(), _>(Error::new(Kind::Execution, "bad shape"));
        history.record(SMALL, QUICK, &Outcome { value, refusal: None, largest_block: 0 });
        assert!(!history.is_tiny(SMALL));
    }
}
