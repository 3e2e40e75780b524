//! Stops a call that was taken for a short one, and is not.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use torchscope_platform as platform;

/// Reading the clock at every check would slow a call of a few microseconds.
const CHECKS_PER_READING: u32 = 4;

/// What a call may use before it is preempted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantum {
    /// Its thread's processor time, so that other work on the machine does not count.
    pub time: Duration,
    /// A block of this many bytes stands for an operator that would run long with no check.
    pub block: usize,
    /// The call has its caller's thread only while it needs no team of libtorch's.
    pub needs_no_team: bool,
}

pub(crate) struct Meter {
    pub quantum: Quantum,
    start: Instant,
    checks: Cell<u32>,
    /// Reading it is a system call, which waits until a quarter of the time has passed.
    cpu_start: OnceCell<Duration>,
}

impl Meter {
    pub fn new(quantum: Quantum, start: Instant) -> Self {
        Self { quantum, start, checks: Cell::new(0), cpu_start: OnceCell::new() }
    }

    /// `block` is the allocation that is about to be made, or 0.
    pub fn is_spent(&self, block: usize) -> bool {
        if block >= self.quantum.block {
            return true;
        }
        self.checks.update(|checks| checks.wrapping_add(1));
        let is_late = self.cpu_start.get().is_some()
            || (self.checks.get().is_multiple_of(CHECKS_PER_READING)
                && self.start.elapsed() >= self.quantum.time / 4);
        is_late && {
            let now = platform::thread_cpu_time();
            now - *self.cpu_start.get_or_init(|| now) > self.quantum.time * 3 / 4
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUANTUM: Quantum =
        Quantum { time: Duration::from_millis(4), block: 1000, needs_no_team: false };

    #[test]
    fn work_spends_it_and_sleep_does_not() {
        let meter = Meter::new(QUANTUM, Instant::now());
        for _ in 0..2 * CHECKS_PER_READING {
            std::thread::sleep(QUANTUM.time);
            assert!(!meter.is_spent(0));
        }
        let start = platform::thread_cpu_time();
        while platform::thread_cpu_time() - start < QUANTUM.time {}
        assert!(meter.is_spent(0));
    }

    #[test]
    fn a_large_block_spends_it_at_once() {
        let meter = Meter::new(QUANTUM, Instant::now());
        assert_eq!([999, 1000].map(|block| meter.is_spent(block)), [false, true]);
    }
}
