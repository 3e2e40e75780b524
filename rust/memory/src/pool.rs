//! Decides how many freed pages are worth keeping.

use std::time::{Duration, Instant};

use torchscope_platform::page_size;

use crate::address_space::AddressSpace;
use crate::runs::{Run, Runs};

/// With no large block taken or returned for this long, every free page goes back to the OS.
const IDLE: Duration = Duration::from_secs(5);
/// A live peak is remembered for one to two of these. Any longer, and resident memory would follow
/// the rare moments at which the largest requests coincide.
const PEAK_WINDOW: Duration = IDLE;

/// Pages in use and pages kept for reuse. Together they stay within 9/8 of the recent live peak.
pub(crate) struct Pool {
    pub free: Runs,
    pub space: AddressSpace,
    live: usize,
    peak: usize,
    previous_peak: usize,
    window_start: Instant,
    last_use: Instant,
}

impl Pool {
    pub fn new(now: Instant) -> Self {
        Self {
            free: Runs::default(),
            space: AddressSpace::default(),
            live: 0,
            peak: 0,
            previous_peak: 0,
            window_start: now,
            last_use: now,
        }
    }

    pub fn note_taken(&mut self, len: usize, now: Instant) {
        self.live += len;
        self.peak = self.peak.max(self.live);
        self.last_use = now;
    }

    pub fn give_back(&mut self, run: Run, now: Instant) {
        self.live -= run.len;
        self.free.insert(run);
        self.last_use = now;
    }

    /// The free bytes that are over the bound once `incoming` more are live.
    pub fn surplus(&self, incoming: usize) -> usize {
        let live = self.live + incoming;
        let peak = live.max(self.peak).max(self.previous_peak);
        let bound = peak + (peak / 8).next_multiple_of(page_size());
        (live + self.free.bytes()).saturating_sub(bound)
    }

    /// Lets time pass, and returns the free bytes that are no longer worth keeping.
    pub fn age(&mut self, now: Instant) -> usize {
        if now.saturating_duration_since(self.last_use) >= IDLE {
            (self.previous_peak, self.peak) = (0, self.live);
            return self.free.bytes();
        }
        if now.saturating_duration_since(self.window_start) >= PEAK_WINDOW {
            (self.previous_peak, self.peak) = (self.peak, self.live);
            self.window_start = now;
        }
        self.surplus(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn after_a_spike(now: Instant) -> Pool {
        let mut pool = Pool::new(now);
        pool.note_taken(80 * MIB, now);
        pool.give_back(Run { start: 0, len: 80 * MIB }, now);
        pool
    }

    #[test]
    fn a_larger_block_displaces_free_pages() {
        let pool = after_a_spike(Instant::now());
        assert_eq!(pool.surplus(0), 0);
        assert_eq!(pool.surplus(160 * MIB), (160 + 80 - 180) * MIB);
    }

    #[test]
    fn an_idle_pool_keeps_nothing() {
        let now = Instant::now();
        let mut pool = after_a_spike(now);
        assert_eq!(pool.age(now + IDLE / 2), 0);
        assert_eq!(pool.age(now + IDLE), 80 * MIB);
    }

    #[test]
    fn light_traffic_forgets_a_spike_after_two_windows() {
        let start = Instant::now();
        let mut pool = after_a_spike(start);
        let surpluses = [1, 2].map(|window| {
            let now = start + PEAK_WINDOW * window;
            let run = pool.free.take(8 * MIB).unwrap();
            pool.note_taken(run.len, now);
            pool.give_back(run, now);
            pool.age(now)
        });
        assert_eq!(surpluses, [0, (80 - 9) * MIB]);
    }
}
