//! A scope's limit, and the running total of one operation against it.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::Refusal;

/// A budget ignores this much overhead, so that a tensor fits a limit of exactly its size.
const FREE_OVERHEAD: usize = 256 << 10;

/// A bound on the storages that an owner holds plus the working memory of its operations.
pub struct Budget {
    owner: Arc<str>,
    limit: usize,
    state: Mutex<Use>,
}

#[derive(Default)]
struct Use {
    /// With the overhead beyond [`FREE_OVERHEAD`].
    bytes: usize,
    overhead: usize,
    held: HashMap<usize, Held>,
}

struct Held {
    holds: usize,
    bytes: usize,
}

impl Budget {
    pub fn new(owner: Arc<str>, limit: usize) -> Self {
        Self { owner, limit, state: Mutex::default() }
    }

    pub fn used(&self) -> usize {
        self.state.lock().bytes
    }

    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.used())
    }

    /// Charges the thing with this identity, unless it is held already. Pair it with [`Self::release`].
    pub fn hold(&self, identity: usize, bytes: usize) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        if !state.held.contains_key(&identity) {
            self.charge_locked(&mut state, bytes)?;
        }
        state.held.entry(identity).or_insert(Held { holds: 0, bytes }).holds += 1;
        Ok(())
    }

    /// Notes that something held has changed size. If that passes the limit, the next charge fails.
    pub fn resize(&self, identity: usize, bytes: usize) {
        let state = &mut *self.state.lock();
        if let Some(held) = state.held.get_mut(&identity) {
            state.bytes = state.bytes - std::mem::replace(&mut held.bytes, bytes) + bytes;
        }
    }

    pub fn release(&self, identity: usize) {
        let state = &mut *self.state.lock();
        if let Entry::Occupied(mut held) = state.held.entry(identity) {
            held.get_mut().holds -= 1;
            if held.get().holds == 0 {
                state.bytes -= held.remove().bytes;
            }
        }
    }

    pub(crate) fn is_overdrawn(&self) -> bool {
        self.used() > self.limit
    }

    /// Adds overhead, unless `may_refuse` and it would pass the limit.
    pub(crate) fn add_overhead(&self, bytes: usize, may_refuse: bool) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        if may_refuse && state.bytes > self.limit {
            return Err(self.refusal(bytes, state.bytes));
        }
        let needed = bytes.saturating_sub(FREE_OVERHEAD.saturating_sub(state.overhead));
        if may_refuse {
            self.charge_locked(&mut state, needed)?;
        } else {
            state.bytes += needed;
        }
        state.overhead += bytes;
        Ok(())
    }

    pub(crate) fn remove_overhead(&self, bytes: usize) {
        let mut state = self.state.lock();
        let charged = bytes.min(state.overhead.saturating_sub(FREE_OVERHEAD));
        state.bytes = state.bytes.saturating_sub(charged);
        state.overhead -= bytes;
    }

    fn charge_locked(&self, state: &mut Use, needed: usize) -> Result<(), Refusal> {
        if needed > self.limit.saturating_sub(state.bytes) {
            return Err(self.refusal(needed, state.bytes));
        }
        state.bytes += needed;
        Ok(())
    }

    fn refusal(&self, needed: usize, held: usize) -> Refusal {
        Refusal::Budget { owner: self.owner.clone(), needed, held, limit: self.limit }
    }
}

/// The blocks that one operation has allocated and not freed. Each block points back at it.
pub(crate) struct WorkingMemory {
    budgets: Vec<Arc<Budget>>,
    /// `None` once settled: blocks that outlive the operation are then someone else's to count.
    live: Mutex<Option<usize>>,
    /// What the call's lists and strings take.
    pub overhead: AtomicUsize,
    /// Set by other work that needs the memory.
    pub eviction: OnceLock<Refusal>,
}

impl WorkingMemory {
    pub fn new(budgets: Vec<Arc<Budget>>) -> Self {
        Self { budgets, live: Mutex::new(Some(0)), overhead: 0.into(), eviction: OnceLock::new() }
    }

    /// What stopping the call would free.
    pub fn held(&self) -> usize {
        self.live.lock().unwrap_or(0).saturating_add(self.overhead.load(Relaxed))
    }

    /// Charges every budget or none.
    pub fn charge(&self, bytes: usize) -> Result<(), Refusal> {
        for (index, budget) in self.budgets.iter().enumerate() {
            let charged = budget.charge_locked(&mut budget.state.lock(), bytes);
            charged.inspect_err(|_| refund(&self.budgets[..index], bytes))?;
        }
        if let Some(live) = self.live.lock().as_mut() {
            *live = live.saturating_add(bytes);
        }
        Ok(())
    }

    pub fn credit(&self, bytes: usize) {
        if let Some(live) = self.live.lock().as_mut() {
            *live = live.saturating_sub(bytes);
            refund(&self.budgets, bytes);
        }
    }

    /// Stops counting, and returns the bytes that were still live.
    pub fn settle(&self) -> usize {
        let live = self.live.lock().take().unwrap_or(0);
        refund(&self.budgets, live);
        live
    }
}

fn refund(budgets: &[Arc<Budget>], bytes: usize) {
    for budget in budgets {
        let mut state = budget.state.lock();
        state.bytes = state.bytes.saturating_sub(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storage_held_twice_counts_once() {
        let budget = Budget::new("test".into(), 100);
        budget.hold(1, 80).unwrap();
        budget.hold(1, 80).unwrap();
        assert!(budget.hold(2, 21).is_err());
        budget.release(1);
        budget.resize(1, 90);
        assert_eq!(budget.used(), 90);
        budget.release(1);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_refused_charge_leaves_no_budget_charged() {
        let [wide, narrow] = [100, 10].map(|limit| Arc::new(Budget::new("test".into(), limit)));
        let working = WorkingMemory::new(vec![wide.clone(), narrow]);
        assert!(matches!(working.charge(50), Err(Refusal::Budget { limit: 10, .. })));
        assert_eq!((wide.used(), working.settle()), (0, 0));
    }
}
