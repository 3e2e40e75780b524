//! Decides which call gives way when a GPU's memory runs short.
//!
//! libtorch's GPU allocator cannot be made to refuse a block, but it reports each one. So the
//! ledger knows what each running call holds, and gives its verdict between two operators.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use slotmap::{DefaultKey, SlotMap};
use torchscope_torch::gpu::Allocation;

/// A GPU is nearly full when less than one part in this many is left.
const NEARLY_FULL: usize = 10;

pub(super) struct Ledger {
    state: Mutex<State>,
    call_ended: Condvar,
}

struct State {
    limit: usize,
    /// What the driver had for this process at the start.
    capacity: usize,
    /// libtorch's totals at its last report.
    allocated: usize,
    reserved: usize,
    /// Bytes that were taken from the driver without libtorch's allocator.
    booked: usize,
    /// The cache has grown past the limit since it was last emptied.
    cache_is_over_limit: bool,
    calls: SlotMap<DefaultKey, Call>,
}

#[derive(Default)]
struct Call {
    /// The bytes that it has allocated and not freed.
    held: usize,
    /// What the GPU held when this call was chosen to fail.
    refused_at: Option<usize>,
}

/// What a call must do before its next operator.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    GoOn,
    EmptyCache,
    /// Another call is about to fill the GPU. It should run out of memory, and not this one.
    Wait,
    Refuse {
        needed: usize,
        limit: usize,
    },
}

impl Ledger {
    pub fn new(capacity: usize) -> Self {
        let state = State {
            limit: usize::MAX,
            capacity,
            allocated: 0,
            reserved: 0,
            booked: 0,
            cache_is_over_limit: false,
            calls: SlotMap::new(),
        };
        Self { state: Mutex::new(state), call_ended: Condvar::new() }
    }

    pub fn limit(&self) -> usize {
        self.state.lock().limit
    }

    pub fn set_limit(&self, limit: usize) {
        self.state.lock().limit = limit;
    }

    pub fn is_cache_filling_gpu(&self) -> bool {
        let state = self.state.lock();
        state.capacity.saturating_sub(state.reserved + state.booked) < state.capacity / NEARLY_FULL
    }

    pub fn booked(&self) -> usize {
        self.state.lock().booked
    }

    pub fn change_booked(&self, change: isize) {
        let mut state = self.state.lock();
        state.booked = state.booked.saturating_add_signed(change);
    }

    /// Starts counting for one call, copy or load.
    pub fn open(&self) -> Account<'_> {
        Account { ledger: self, key: self.state.lock().calls.insert(Call::default()) }
    }
}

impl State {
    /// Refuses the calls that hold the most, until the rest fit the limit.
    fn enforce_limit(&mut self) {
        loop {
            let refused = self.calls.values().filter(|call| call.refused_at.is_some());
            let needed =
                (self.allocated + self.booked).saturating_sub(refused.map(|call| call.held).sum());
            let others = self.calls.values_mut().filter(|call| call.refused_at.is_none());
            match others.max_by_key(|call| call.held) {
                Some(largest) if needed > self.limit && largest.held > 0 => {
                    largest.refused_at = Some(needed)
                }
                _ => return,
            }
        }
    }

    fn must_wait(&self, own: &Call) -> bool {
        let room = self.capacity.saturating_sub(self.allocated + self.booked);
        room < self.capacity / NEARLY_FULL
            && self.calls.values().any(|other| other.held > own.held.max(room))
    }
}

/// One call's line in the ledger.
pub(super) struct Account<'l> {
    ledger: &'l Ledger,
    key: DefaultKey,
}

impl Account<'_> {
    pub fn note(&self, Allocation { change, allocated, reserved, .. }: Allocation) {
        let mut state = self.ledger.state.lock();
        state.cache_is_over_limit |= reserved > state.reserved.max(state.limit);
        (state.allocated, state.reserved) = (allocated, reserved);
        let call = &mut state.calls[self.key];
        call.held = call.held.saturating_add_signed(change as isize);
        if change > 0 {
            state.enforce_limit();
        }
    }

    pub fn verdict(&self) -> Verdict {
        let mut state = self.ledger.state.lock();
        let call = &state.calls[self.key];
        if let Some(needed) = call.refused_at {
            Verdict::Refuse { needed, limit: state.limit }
        } else if state.must_wait(call) {
            Verdict::Wait
        } else if std::mem::take(&mut state.cache_is_over_limit) {
            Verdict::EmptyCache
        } else {
            Verdict::GoOn
        }
    }

    /// Waits for another call to end, or for the time in which a deadline must be looked at.
    pub fn wait(&self) {
        const LONGEST: Duration = Duration::from_millis(10);
        self.ledger.call_ended.wait_for(&mut self.ledger.state.lock(), LONGEST);
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        self.ledger.state.lock().calls.remove(self.key);
        self.ledger.call_ended.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use torchscope_torch::Device;

    use super::*;

    fn ledger(limit: usize) -> Ledger {
        let ledger = Ledger::new(1000);
        ledger.set_limit(limit);
        ledger
    }

    /// Reports a block, after which the GPU has `allocated` bytes and no cache.
    fn note(account: &Account, change: i64, allocated: usize) {
        account.note(Allocation { device: Device(0), change, allocated, reserved: 0 });
    }

    #[test]
    fn the_call_that_holds_the_most_is_refused_whichever_passes_the_limit() {
        let ledger = ledger(100);
        let [large, small] = [ledger.open(), ledger.open()];
        note(&large, 95, 95);
        assert_eq!(large.verdict(), Verdict::GoOn);
        note(&small, 10, 105);
        assert_eq!(large.verdict(), Verdict::Refuse { needed: 105, limit: 100 });
        assert_eq!(small.verdict(), Verdict::GoOn);
    }

    #[test]
    fn what_a_refused_call_has_yet_to_free_counts_against_nobody() {
        let ledger = ledger(100);
        let [refused, other] = [ledger.open(), ledger.open()];
        note(&refused, 200, 200);
        note(&refused, -160, 40);
        note(&other, 100, 140);
        assert_eq!(other.verdict(), Verdict::GoOn);
        note(&other, 1, 141);
        assert_eq!(other.verdict(), Verdict::Refuse { needed: 101, limit: 100 });
    }

    #[test]
    fn a_call_that_has_allocated_nothing_is_not_refused() {
        let ledger = ledger(100);
        let [idle, busy] = [ledger.open(), ledger.open()];
        note(&busy, 1, 500);
        assert_eq!(busy.verdict(), Verdict::Refuse { needed: 500, limit: 100 });
        assert_eq!(idle.verdict(), Verdict::GoOn);
    }

    #[test]
    fn booked_bytes_count_against_the_limit() {
        let ledger = ledger(100);
        ledger.change_booked(60);
        let call = ledger.open();
        note(&call, 41, 41);
        assert_eq!(call.verdict(), Verdict::Refuse { needed: 101, limit: 100 });
    }

    #[test]
    fn small_calls_wait_while_a_large_one_fills_the_gpu() {
        let ledger = ledger(usize::MAX);
        let [large, small] = [ledger.open(), ledger.open()];
        note(&large, 900, 900);
        assert_eq!(small.verdict(), Verdict::GoOn);
        note(&small, 1, 901);
        assert_eq!([large.verdict(), small.verdict()], [Verdict::GoOn, Verdict::Wait]);
        drop(large);
        assert_eq!(small.verdict(), Verdict::GoOn);
    }

    #[test]
    fn small_calls_run_together_on_a_gpu_that_weights_nearly_fill() {
        let ledger = ledger(usize::MAX);
        let [first, second] = [ledger.open(), ledger.open()];
        note(&first, 20, 970);
        note(&second, 5, 975);
        assert_eq!([first.verdict(), second.verdict()], [Verdict::GoOn, Verdict::GoOn]);
    }

    #[test]
    fn the_cache_is_emptied_once_each_time_that_it_grows_past_the_limit() {
        let ledger = ledger(100);
        let call = ledger.open();
        let verdicts = [100, 120, 120, 110, 130].map(|reserved| {
            call.note(Allocation { device: Device(0), change: 1, allocated: 50, reserved });
            call.verdict() == Verdict::EmptyCache
        });
        assert_eq!(verdicts, [false, true, false, false, true]);
    }
}
