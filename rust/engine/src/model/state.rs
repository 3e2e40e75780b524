//! The lock on a model's mutable state. libtorch has none: concurrent assignments corrupt memory.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use torchscope_memory::{Refusal, Terms};

use crate::footprint::Footprint;
use crate::torch::Value;

/// Guards a model's attributes and every object of its classes.
pub(crate) struct StateLock {
    /// `None` if no method writes, so that calls do not contend even for a read lock.
    lock: Option<RwLock<()>>,
    door: Mutex<()>,
}

#[derive(Default)]
pub(crate) struct Turn<'l> {
    _shared: Option<RwLockReadGuard<'l, ()>>,
    _exclusive: Option<RwLockWriteGuard<'l, ()>>,
}

impl StateLock {
    pub fn new(is_needed: bool) -> Self {
        Self { lock: is_needed.then(RwLock::default), door: Mutex::default() }
    }

    /// Waits for a turn, unless the terms end the wait first.
    pub fn acquire(&self, to_write: bool, terms: &Terms) -> Result<Turn<'_>, Refusal> {
        const POLL: Duration = Duration::from_millis(20);
        terms.check()?;
        let Some(lock) = &self.lock else { return Ok(Turn::default()) };
        // A writer that times out to check its terms would let new readers in, and might never get
        // its turn. So whoever waits for the lock holds the door meanwhile.
        let _door = keep_trying(terms, || self.door.try_lock_for(POLL))?;
        Ok(if to_write {
            Turn {
                _exclusive: Some(keep_trying(terms, || lock.try_write_for(POLL))?),
                _shared: None,
            }
        } else {
            Turn {
                _shared: Some(keep_trying(terms, || lock.try_read_for(POLL))?),
                _exclusive: None,
            }
        })
    }

    pub fn read(&self) -> Turn<'_> {
        Turn { _shared: self.lock.as_ref().map(RwLock::read), _exclusive: None }
    }
}

fn keep_trying<T>(terms: &Terms, attempt: impl Fn() -> Option<T>) -> Result<T, Refusal> {
    loop {
        match attempt() {
            Some(guard) => return Ok(guard),
            None => terms.check()?,
        }
    }
}

/// A module or object, which may be looked into only during a [`Turn`].
pub(crate) struct Guarded {
    pub value: Value,
    pub lock: Arc<StateLock>,
    last_seen: Mutex<Footprint>,
}

impl Guarded {
    /// The caller has a turn, or the only reference.
    pub fn new(value: Value, lock: Arc<StateLock>) -> Self {
        Self { last_seen: Mutex::new(Footprint::of_value(&value)), value, lock }
    }

    /// Never waits: while a call is changing the state, this is what was seen last.
    pub fn footprint(&self) -> Footprint {
        let mut last_seen = self.last_seen.lock();
        if let Some(_turn) = self.lock.lock.as_ref().and_then(RwLock::try_read) {
            *last_seen = Footprint::of_value(&self.value);
        }
        last_seen.clone()
    }
}
