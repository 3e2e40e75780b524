//! At the process limit, stops the call that holds the most, so that smaller work can go on.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::Refusal;
use crate::budget::WorkingMemory;

/// The stopped call may be inside a long operator, or need a lock of libtorch's that the waiter holds.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

static RUNNING: Mutex<Vec<(Arc<WorkingMemory>, ThreadId)>> = Mutex::new(Vec::new());
/// A call has been evicted, or has ended.
static CHANGED: Condvar = Condvar::new();

/// Lets a call be evicted, until this is dropped. Its memory must have been freed by then.
pub(crate) struct Evictable(Arc<WorkingMemory>);

impl Evictable {
    pub fn new(working: Arc<WorkingMemory>) -> Self {
        RUNNING.lock().push((working.clone(), thread::current().id()));
        Self(working)
    }
}

impl Drop for Evictable {
    fn drop(&mut self) {
        RUNNING.lock().retain(|(other, _)| !Arc::ptr_eq(other, &self.0));
        CHANGED.notify_all();
    }
}

/// Work that the process limit has refused.
#[derive(Default)]
pub(crate) struct Claimant {
    pub working: Option<Arc<WorkingMemory>>,
    pub deadline: Option<Instant>,
}

impl Claimant {
    /// Evicts the largest call if it holds more than this work would. Returns whether that call has ended.
    pub fn make_room(&self, needed: usize, limit: usize) -> bool {
        let mut running = RUNNING.lock();
        let own = self.working.as_ref().map_or(0, |working| working.held()).max(needed);
        // The calls of a batch end together, so they wait for nobody. One that is refused starts again alone.
        if running.iter().filter(|(_, thread)| *thread == thread::current().id()).count() > 1 {
            return false;
        }
        let largest =
            running.iter().map(|(call, _)| (call.held(), call)).max_by_key(|&(held, _)| held);
        let Some((held, victim)) = largest.filter(|&(held, _)| held > own) else { return false };
        let victim = victim.clone();
        victim.eviction.get_or_init(|| Refusal::Evicted { held, limit });
        CHANGED.notify_all();

        let is_running = |all: &[(_, _)]| all.iter().any(|(call, _)| Arc::ptr_eq(call, &victim));
        let is_evicted = || self.working.as_ref().is_some_and(|own| own.eviction.get().is_some());
        let until = Instant::now() + LONGEST_WAIT;
        let until = self.deadline.map_or(until, |deadline| deadline.min(until));
        CHANGED.wait_while_until(&mut running, |all| is_running(all) && !is_evicted(), until);
        !is_running(&running)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(bytes: usize) -> Arc<WorkingMemory> {
        let working = Arc::new(WorkingMemory::new(Vec::new()));
        working.charge(bytes).unwrap();
        working
    }

    #[test]
    fn only_the_largest_call_gives_way_and_only_to_a_smaller_one() {
        let [small, middle, large] = [10, 200, 3000].map(call);
        let calls = [&small, &middle, &large].map(Arc::clone);
        let [_small, _middle, registration] =
            thread::spawn(|| calls.map(Evictable::new)).join().unwrap();
        let claimant = |working: &Arc<WorkingMemory>| Claimant {
            working: Some(working.clone()),
            deadline: None,
        };
        assert!(!claimant(&large).make_room(1, 4000));
        assert!(!Claimant::default().make_room(3000, 4000));
        assert_eq!(large.eviction.get(), None);
        thread::scope(|scope| {
            scope.spawn(|| {
                large.eviction.wait();
                drop(registration);
            });
            assert!(claimant(&small).make_room(1, 4000));
        });
        assert_eq!(large.eviction.get(), Some(&Refusal::Evicted { held: 3000, limit: 4000 }));
        assert_eq!(middle.eviction.get(), None);
    }
}
