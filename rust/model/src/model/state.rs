//! The lock on a model's mutable state. libtorch has none: concurrent assignments corrupt memory.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use torchscope_memory::{Limits, Operation, Overhead, Refusal};
use torchscope_torch::{IValue, Value};

use crate::footprint::{Footprint, Snapshot};
use crate::overhead;

/// Guards a model's attributes and every object of its classes.
pub struct StateLock {
    /// `None` if no method writes, so that calls do not contend even for a read lock.
    lock: Option<RwLock<()>>,
    queue: Mutex<()>,
    /// Whether a method may give one of the guarded tensors more elements.
    pub resizes_tensors: bool,
    /// About how many bytes of lists and strings the writing calls have made, all told.
    growth: AtomicUsize,
    /// The objects that Java holds, by identity, so that each is counted once.
    objects: Mutex<HashMap<usize, Weak<Guarded>>>,
}

#[derive(Default)]
pub struct StateGuard<'l> {
    _shared: Option<RwLockReadGuard<'l, ()>>,
    _exclusive: Option<RwLockWriteGuard<'l, ()>>,
}

impl StateLock {
    pub fn new(is_needed: bool, resizes_tensors: bool) -> Self {
        let (lock, queue) = (is_needed.then(RwLock::default), Mutex::default());
        Self { lock, queue, resizes_tensors, growth: 0.into(), objects: Mutex::default() }
    }

    pub fn note_growth(&self, bytes: usize) {
        self.growth.fetch_add(bytes, Relaxed);
    }

    /// Waits for the lock, unless the limits end the wait first.
    pub fn acquire(&self, to_write: bool, limits: &Limits) -> Result<StateGuard<'_>, Refusal> {
        const POLL: Duration = Duration::from_millis(20);
        limits.check()?;
        let Some(lock) = &self.lock else { return Ok(StateGuard::default()) };
        // A writer that times out to check its limits would let new readers in, and might never get
        // the lock. So only one thread at a time waits for it, and the others wait for `queue`.
        let _queue = keep_trying(limits, || self.queue.try_lock_for(POLL))?;
        Ok(if to_write {
            StateGuard {
                _exclusive: Some(keep_trying(limits, || lock.try_write_for(POLL))?),
                _shared: None,
            }
        } else {
            StateGuard {
                _shared: Some(keep_trying(limits, || lock.try_read_for(POLL))?),
                _exclusive: None,
            }
        })
    }

    pub fn read(&self) -> StateGuard<'_> {
        StateGuard { _shared: self.lock.as_ref().map(RwLock::read), _exclusive: None }
    }
}

fn keep_trying<T>(limits: &Limits, attempt: impl Fn() -> Option<T>) -> Result<T, Refusal> {
    loop {
        match attempt() {
            Some(guard) => return Ok(guard),
            None => limits.check()?,
        }
    }
}

/// A module or object, which may be looked into only under a [`StateGuard`].
pub struct Guarded {
    pub value: Value,
    pub lock: Arc<StateLock>,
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
            last_seen: Mutex::new(Snapshot::of(&value)),
            containers: Mutex::new(containers),
            value,
            lock,
        }
    }

    /// The one `Guarded` of an object. The caller holds the lock.
    pub fn of_object(object: &IValue, lock: &Arc<StateLock>) -> Arc<Self> {
        let known = lock.objects.lock().get(&object.identity()).and_then(Weak::upgrade);
        if let Some(known) = known {
            *known.last_seen.lock() = Snapshot::of(object);
            return known;
        }
        let new = Arc::new(Self::new(object.into(), lock.clone()));
        lock.objects.lock().insert(object.identity(), Arc::downgrade(&new));
        new
    }

    /// Never waits: while a call is changing the state, this is what is left of what was seen last.
    pub fn footprint(&self) -> Footprint {
        let mut last_seen = self.last_seen.lock();
        if let Some(_guard) = self.lock.lock.as_ref().and_then(RwLock::try_read) {
            *last_seen = Snapshot::of(&self.value);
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
