//! The pool of pinned host memory, which a GPU reads and writes directly.
//!
//! Pinning is slow and takes pages away from the rest of the machine, so the pool is a few large
//! slabs that blocks are cut from. A block that finds no room is pageable, which is only slower.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::PinnedUse;
use crate::runs::{Run, Runs};
use crate::{HEAP, Overhead};

/// The pool that serves every GPU.
pub static PINNED: PinnedPool = PinnedPool::new();

const SLAB_BYTES: usize = 32 << 20;
const MOST_SLABS: usize = 8;
/// The pool takes at most one part in this many of the process limit.
const SHARE_OF_LIMIT: usize = 8;
/// A slab that has been empty for this long is given back.
const IDLE: Duration = Duration::from_secs(5);

/// Page-aligned pinned memory, which is valid until `owner` is dropped.
pub struct PinnedMemory {
    pub address: usize,
    pub owner: Box<dyn Send>,
}

/// Pins this many bytes, if the driver will.
pub type Pin = fn(usize) -> Option<PinnedMemory>;

pub struct PinnedPool(Mutex<State>);

struct State {
    pin: Option<Pin>,
    slabs: Vec<Slab>,
}

struct Slab {
    memory: PinnedMemory,
    free: Runs,
    last_use: Instant,
    /// Counts the whole slab against the process limit.
    _charge: Overhead,
}

impl Slab {
    fn new(pin: Pin) -> Option<Self> {
        let mut charge = Overhead::default();
        charge.resize(SLAB_BYTES).ok()?;
        let memory = pin(SLAB_BYTES)?;
        let mut free = Runs::default();
        free.insert(Run { start: memory.address, len: SLAB_BYTES });
        Some(Self { memory, free, last_use: Instant::now(), _charge: charge })
    }

    fn contains(&self, address: usize) -> bool {
        (self.memory.address..self.memory.address + SLAB_BYTES).contains(&address)
    }

    fn is_empty(&self) -> bool {
        self.free.bytes() == SLAB_BYTES
    }
}

impl PinnedPool {
    const fn new() -> Self {
        Self(Mutex::new(State { pin: None, slabs: Vec::new() }))
    }

    /// Says where slabs come from. Until then the pool is empty.
    pub fn enable(&self, pin: Pin) {
        self.0.lock().pin = Some(pin);
    }

    pub fn contains(&self, address: usize) -> bool {
        self.0.lock().slabs.iter().any(|slab| slab.contains(address))
    }

    /// The pinned bytes that no block uses.
    pub fn free_bytes(&self) -> usize {
        self.0.lock().slabs.iter().map(|slab| slab.free.bytes()).sum()
    }

    /// Gives back every empty slab.
    pub fn trim(&self) {
        self.release(|_, _| true);
    }

    /// Gives back the slabs that have long been empty. The first stays for the next request.
    pub fn tend(&self, now: Instant) {
        self.release(|index, slab| index > 0 && now.duration_since(slab.last_use) >= IDLE);
    }

    fn release(&self, is_spare: impl Fn(usize, &Slab) -> bool) {
        let mut state = self.0.lock();
        let (spare, kept): (Vec<_>, Vec<_>) = std::mem::take(&mut state.slabs)
            .into_iter()
            .enumerate()
            .partition(|(index, slab)| slab.is_empty() && is_spare(*index, slab));
        state.slabs.extend(kept.into_iter().map(|(_, slab)| slab));
        // Unpinning waits for the GPU, which other threads must not wait for in turn.
        drop(state);
        drop(spare);
    }

    /// The address of `len` bytes of whole pages, if there is room.
    pub(crate) fn take(&self, len: usize, purpose: PinnedUse) -> Option<usize> {
        self.take_within(len, purpose, HEAP.limit())
    }

    fn take_within(&self, len: usize, purpose: PinnedUse, limit: usize) -> Option<usize> {
        let all = MOST_SLABS.min(limit / SHARE_OF_LIMIT / SLAB_BYTES);
        let usable = if purpose == PinnedUse::Staging { all } else { all * 3 / 4 };
        let mut state = self.0.lock();
        // The first slab with room, so that the last ones stay empty and can be given back.
        if let Some(run) = state.slabs.iter_mut().take(usable).find_map(|slab| slab.free.take(len))
        {
            return Some(run.start);
        }
        if len > SLAB_BYTES || state.slabs.len() >= usable {
            return None;
        }
        let mut slab = Slab::new(state.pin?)?;
        let run = slab.free.take(len)?;
        state.slabs.push(slab);
        Some(run.start)
    }

    pub(crate) fn give_back(&self, run: Run) {
        let mut state = self.0.lock();
        let slab = state.slabs.iter_mut().find(|slab| slab.contains(run.start));
        let slab = slab.expect("a slab stays while it has blocks");
        slab.free.insert(run);
        slab.last_use = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    const MIB: usize = 1 << 20;

    /// A pool of addresses with no memory behind them.
    fn pool() -> PinnedPool {
        static NEXT: AtomicUsize = AtomicUsize::new(SLAB_BYTES);
        let pool = PinnedPool::new();
        pool.enable(|bytes| {
            Some(PinnedMemory { address: NEXT.fetch_add(bytes, Relaxed), owner: Box::new(()) })
        });
        pool
    }

    fn fill(pool: &PinnedPool, purpose: PinnedUse, limit: usize) -> Vec<usize> {
        std::iter::from_fn(|| pool.take_within(16 * MIB, purpose, limit)).collect()
    }

    #[test]
    fn kept_tensors_leave_room_for_staging() {
        let pool = pool();
        assert_eq!(fill(&pool, PinnedUse::Tensor, usize::MAX).len() * 16, 192);
        assert_eq!(fill(&pool, PinnedUse::Staging, usize::MAX).len() * 16, 64);
    }

    #[test]
    fn the_pool_is_at_most_an_eighth_of_the_limit() {
        assert_eq!(fill(&pool(), PinnedUse::Staging, 600 * MIB).len() * 16, 64);
        assert_eq!(fill(&pool(), PinnedUse::Staging, 255 * MIB), []);
    }

    #[test]
    fn nothing_is_pinned_for_a_block_that_no_slab_could_hold() {
        let pool = pool();
        assert_eq!(pool.take_within(33 * MIB, PinnedUse::Staging, usize::MAX), None);
        assert_eq!(pool.free_bytes(), 0);
    }

    #[test]
    fn only_empty_slabs_are_given_back_and_the_first_only_on_request() {
        let pool = pool();
        let mut blocks = fill(&pool, PinnedUse::Tensor, usize::MAX);
        let kept = blocks.pop().unwrap();
        blocks.into_iter().for_each(|start| pool.give_back(Run { start, len: 16 * MIB }));
        pool.tend(Instant::now());
        assert_eq!(pool.free_bytes(), (192 - 16) * MIB);
        pool.tend(Instant::now() + IDLE);
        assert_eq!(pool.free_bytes(), (32 + 16) * MIB);
        pool.trim();
        assert_eq!(pool.free_bytes(), 16 * MIB);
        assert!(pool.contains(kept));
    }
}
