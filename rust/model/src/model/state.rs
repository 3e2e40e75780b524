//! A model's mutable state, and its lock. libtorch has none: concurrent assignments corrupt memory.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use torchscope_memory::{Operation, Overhead};
use torchscope_torch::{IValue, Value};

use super::access::{AccessQueue, Claim, ObjectLock, StateGuard, Writes};
use super::isolation::Isolation;
use crate::footprint::{Footprint, Snapshot};
use crate::overhead;

/// What any of a model's methods may do to the model or to an object of its classes.
#[derive(Clone, Copy, Default)]
pub struct Mutations {
    pub writes_state: bool,
    /// Changes a tensor in place.
    pub writes_tensors: bool,
    /// Gives a tensor more elements.
    pub resizes_tensors: bool,
}

/// Guards a model's attributes and every object of its classes.
pub struct StateLock {
    pub mutations: Mutations,
    /// `None` if no method writes, so that calls do not contend even to read.
    queue: Option<Arc<AccessQueue>>,
    /// About how many bytes of lists and strings the writing calls have made, all told.
    growth: AtomicUsize,
    /// The objects that Java holds, by identity, so that each is counted once.
    objects: Mutex<HashMap<usize, Weak<Guarded>>>,
}

impl StateLock {
    pub fn new(mutations: Mutations) -> Self {
        let queue = mutations.writes_state.then(Arc::default);
        Self { mutations, queue, growth: 0.into(), objects: Mutex::default() }
    }

    pub fn note_growth(&self, bytes: usize) {
        self.growth.fetch_add(bytes, Relaxed);
    }

    /// Gets in line for the model and these objects.
    pub fn request(&self, writes: Writes, objects: &[Arc<Guarded>]) -> StateGuard {
        let Some(queue) = &self.queue else { return StateGuard::UNNEEDED };
        let objects = objects.iter().map(|object| object.own_lock.clone()).collect();
        queue.request(Claim { writes, objects })
    }

    /// Notes which of the objects that a call took or returned can have a lock of their own. Call it
    /// once the call's own values have been dropped.
    pub fn review(&self, guard: &StateGuard, objects: &[Arc<Guarded>]) {
        if self.queue.is_none() || objects.is_empty() {
            return;
        }
        let mut shares_parts = false;
        for object in objects {
            let mut isolation = object.isolation.lock();
            isolation.check_parts(&object.value, self.mutations.writes_tensors);
            shares_parts |= isolation.shares_parts;
        }
        // An object that was put into another is a part with two references.
        let may_have_stored = guard.is_exclusive() || (shares_parts && objects.len() > 1);
        for object in objects {
            let mut isolation = object.isolation.lock();
            isolation.check_holders(&object.value, may_have_stored);
            object.own_lock.is_isolated.store(isolation.is_complete(), SeqCst);
        }
    }
}

/// A module or object, which may be looked into only under a [`StateGuard`].
pub struct Guarded {
    pub value: Value,
    pub lock: Arc<StateLock>,
    own_lock: Arc<ObjectLock>,
    isolation: Mutex<Isolation>,
    last_seen: Mutex<Snapshot>,
    containers: Mutex<Containers>,
}

/// Counts the lists, dicts and strings in a guarded value against the process limit.
struct Containers {
    charge: Overhead,
    /// The lock's `growth` when they were measured.
    growth: usize,
    /// When measuring again would take a negligible share of the time.
    due: Instant,
}

impl Containers {
    fn measure(&mut self, value: &Value, growth: usize) {
        let start = Instant::now();
        self.charge.force(overhead::of_value(value));
        (self.growth, self.due) = (growth, start + 50 * start.elapsed());
    }
}

impl Guarded {
    /// The caller holds the lock, or the only reference.
    pub fn new(value: Value, lock: Arc<StateLock>) -> Self {
        let mut containers =
            Containers { charge: Overhead::default(), growth: 0, due: Instant::now() };
        containers.measure(&value, lock.growth.load(Relaxed));
        Self {
            own_lock: Arc::default(),
            isolation: Mutex::new(Isolation::new()),
            last_seen: Mutex::new(Snapshot::of(&value)),
            containers: Mutex::new(containers),
            value,
            lock,
        }
    }

    /// The one `Guarded` of an object. The caller holds the lock.
    pub fn of_object(object: &IValue, lock: &Arc<StateLock>) -> Arc<Self> {
        // Locked throughout, as two readers may find the same object at once.
        let mut objects = lock.objects.lock();
        let Some(known) = objects.get(&object.identity()).and_then(Weak::upgrade) else {
            let new = Arc::new(Self::new(object.into(), lock.clone()));
            objects.insert(object.identity(), Arc::downgrade(&new));
            return new;
        };
        drop(objects);
        *known.last_seen.lock() = Snapshot::of(object);
        known
    }

    /// Never waits: while a call is changing the state, this is what is left of what was seen last.
    pub fn footprint(&self) -> Footprint {
        let mut last_seen = self.last_seen.lock();
        if let Some(queue) = &self.lock.queue {
            queue.unless_written(&self.own_lock, || *last_seen = Snapshot::of(&self.value));
        }
        last_seen.still_alive()
    }

    /// Call it after a write, before the lock is released. Measuring takes a walk, so most calls skip it.
    pub fn recount_containers(&self) {
        let (mut containers, growth) = (self.containers.lock(), self.lock.growth.load(Relaxed));
        let has_grown = growth.wrapping_sub(containers.growth) > containers.charge.bytes() / 16;
        if has_grown || Operation::is_over_limit() || Instant::now() >= containers.due {
            containers.measure(&self.value, growth);
        }
    }

    /// What the value costs a scope that holds it, given the bytes of its tensors.
    pub fn cost(&self, tensor_bytes: usize) -> usize {
        /// As with handles, a little is free, so that tensors fit a limit of exactly their size.
        const FREE: usize = 4 << 10;
        tensor_bytes + self.containers.lock().charge.bytes().saturating_sub(FREE)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        if let Entry::Occupied(known) = self.lock.objects.lock().entry(self.value.identity())
            && known.get().strong_count() == 0
        {
            known.remove();
        }
    }
}
