//! The table of everything that Java holds. A handle names a slot and its generation, so a stale
//! one finds nothing.

use std::sync::Arc;
use std::time::Instant;

use once_cell::sync::Lazy;
use parking_lot::{Mutex, MutexGuard};
use slotmap::{DefaultKey, Key, KeyData, SlotMap};
use torchscope_memory::{Limits, Overhead};
use torchscope_platform::Busy;
use torchscope_torch::{Result, bail};

use super::Scope;
use crate::leaves::Leaves;
use crate::schedule::{self, JobId};
use crate::served::ServedModel;

/// The generation in the high 32 bits, then the shard, then the slot. Generations are odd, so no
/// handle is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub i64);

const SLOT_BITS: u32 = 28;
const SHARD_MASK: u64 = (Busy::STRIPES as u64 - 1) << SLOT_BITS;

pub(crate) enum Resource {
    Scope(Arc<Scope>),
    Values(Leaves),
    Model {
        model: Arc<ServedModel>,
        since: Instant,
    },
    /// A call that has not ended. Closing its handle cancels it.
    Call {
        job: JobId,
        limits: Arc<Limits>,
    },
}

impl Resource {
    /// What an open handle takes outside tensor storage, with its share of the tables that list it.
    pub fn overhead(&self) -> usize {
        const HANDLE: usize = 384;
        HANDLE
            + match self {
                // With its line in the report that a refusal draws on.
                Self::Scope(_) => 3 * HANDLE,
                Self::Values(holding) => holding.overhead(),
                Self::Model { .. } => 0,
                // With its job and its places in the queues.
                Self::Call { .. } => 3 * HANDLE,
            }
    }
}

pub(crate) struct Entry {
    pub resource: Resource,
    pub owner: Option<Arc<Scope>>,
    /// The line of the application that made it, where Java looked that up.
    pub site: Option<Box<str>>,
    pub overhead: Overhead,
}

/// Threads insert into different shards, each on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<SlotMap<DefaultKey, Entry>>);

static SHARDS: Lazy<[Shard; Busy::STRIPES]> = Lazy::new(Default::default);

impl Handle {
    pub const NONE: Self = Self(0);

    /// No limit refuses this, since it may take a new scope to make a model free its state.
    pub(crate) fn insert_root(resource: Resource) -> Result<Self> {
        let mut overhead = Overhead::default();
        overhead.force(resource.overhead());
        Self::insert(resource, None, overhead)
    }

    pub(crate) fn insert(
        resource: Resource,
        owner: Option<Arc<Scope>>,
        overhead: Overhead,
    ) -> Result<Self> {
        let shard = Busy::stripe();
        let mut slots = SHARDS[shard].0.lock();
        if slots.len() + 1 >= 1 << SLOT_BITS {
            bail!(MemoryLimit, "{} handles are open, which is the most there can be", slots.len());
        }
        let key = slots.insert(Entry { resource, owner, site: None, overhead });
        Ok(Self((key.data().as_ffi() | (shard as u64) << SLOT_BITS).cast_signed()))
    }

    fn place(self) -> (&'static Shard, DefaultKey) {
        let bits = self.0.cast_unsigned();
        let shard = &SHARDS[((bits & SHARD_MASK) >> SLOT_BITS) as usize];
        (shard, KeyData::from_ffi(bits & !SHARD_MASK).into())
    }

    /// Runs `action` under the shard's lock, so it must not use another handle.
    pub(crate) fn with<T>(self, action: impl FnOnce(&mut Entry) -> Option<T>) -> Option<T> {
        let (shard, key) = self.place();
        shard.0.lock().get_mut(key).and_then(action)
    }

    /// Frees what the handle owns. A stale handle is ignored. Returns whether it was open.
    pub fn close(self) -> bool {
        let (shard, key) = self.place();
        let Some(entry) = shard.0.lock().remove(key) else { return false };
        if let Some(owner) = &entry.owner {
            owner.disown(self);
        }
        match &entry.resource {
            Resource::Scope(scope) => scope.close(),
            Resource::Call { job, limits } => schedule::cancel(*job, limits),
            Resource::Values(_) | Resource::Model { .. } => {}
        }
        true
    }

    pub fn set_site(self, site: &str) {
        self.with(|entry| entry.site.replace(site.into()));
    }
}

pub fn open_handles() -> usize {
    SHARDS.iter().map(|shard| shard.0.lock().len()).sum()
}

/// Visits every entry under its shard's lock. Holding on to one instead would delay its release.
pub(crate) fn for_each_entry(mut visit: impl FnMut(&Entry)) {
    /// Other threads get the lock after this many.
    const AT_A_TIME: usize = 256;
    for Shard(shard) in SHARDS.iter() {
        let mut slots = shard.lock();
        let keys: Vec<_> = slots.keys().collect();
        for some in keys.chunks(AT_A_TIME) {
            some.iter().filter_map(|&key| slots.get(key)).for_each(&mut visit);
            MutexGuard::bump(&mut slots);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scope::ScopeOptions;

    #[test]
    fn a_stale_handle_does_not_reach_the_next_user_of_its_slot() {
        let stale = Scope::open(Handle::NONE, ScopeOptions::default()).unwrap();
        assert!(stale.close());
        let fresh = Scope::open(Handle::NONE, ScopeOptions::default()).unwrap();
        assert!(!stale.close());
        assert!(Scope::of(stale).is_err());
        assert!(fresh.close());
    }

    #[test]
    fn made_up_handles_find_nothing() {
        for bits in [0, 1, -1, i64::MAX, i64::MIN] {
            assert!(!Handle(bits).close());
        }
    }
}
