//! The ledger, and the process limit that it enforces.

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use torchscope_platform as platform;
use torchscope_platform::page_size;

use crate::Refusal;
use crate::pool::Pool;
use crate::runs::Run;

/// The heap that serves libtorch.
pub static HEAP: LazyLock<Heap> = LazyLock::new(Heap::new);

/// malloc keeps what is freed between live blocks. Below this much, trimming it is not worth the time.
const WORTH_TRIMMING: usize = 16 << 20;

/// Every byte that tensors use, and the pages kept for them.
pub struct Heap {
    /// Bytes requested and not yet freed.
    outstanding: AtomicUsize,
    /// Real memory: blocks with their headers and rounding, the pool, and every `Overhead`.
    reserved: AtomicUsize,
    /// The part of `reserved` that is pages of our own. The rest is malloc's.
    paged: AtomicUsize,
    /// The most that has been malloc's since it was last trimmed.
    malloc_peak: AtomicUsize,
    peak: AtomicUsize,
    limit: AtomicUsize,
    pool: Mutex<Pool>,
}

/// One reading of the ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub outstanding: usize,
    pub pooled: usize,
    pub peak: usize,
    pub limit: usize,
}

/// What one block costs.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub requested: usize,
    pub real: usize,
}

impl Heap {
    fn new() -> Self {
        Self {
            outstanding: AtomicUsize::new(0),
            reserved: AtomicUsize::new(0),
            paged: AtomicUsize::new(0),
            malloc_peak: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            limit: AtomicUsize::new(usize::MAX),
            pool: Mutex::new(Pool::new(Instant::now())),
        }
    }

    pub fn figures(&self) -> Figures {
        // Large blocks move between the pool and the ledger under this lock, so none counts twice.
        let pool = self.pool.lock();
        Figures {
            outstanding: self.outstanding.load(Relaxed),
            pooled: pool.free.bytes(),
            peak: self.peak.load(Relaxed),
            limit: self.limit.load(Relaxed),
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
        self.evict(&mut self.pool.lock(), self.over_limit(0));
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.outstanding.load(Relaxed), Relaxed);
    }

    /// Returns every pooled page to the OS, and malloc's free pages too.
    pub fn trim(&self) {
        self.evict(&mut self.pool.lock(), usize::MAX);
        self.trim_malloc();
    }

    /// Returns the pages that recent traffic has had no use for. Call it about once a second.
    pub fn tend(&self) {
        let mut pool = self.pool.lock();
        let surplus = pool.age(Instant::now());
        self.evict(&mut pool, surplus);
        drop(pool);
        if self.freed_to_malloc() >= WORTH_TRIMMING {
            self.trim_malloc();
        }
    }

    fn in_malloc(&self) -> usize {
        self.reserved.load(Relaxed).saturating_sub(self.paged.load(Relaxed))
    }

    fn freed_to_malloc(&self) -> usize {
        self.malloc_peak.load(Relaxed).saturating_sub(self.in_malloc())
    }

    fn trim_malloc(&self) {
        self.malloc_peak.store(self.in_malloc(), Relaxed);
        platform::trim_malloc();
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.over_limit(0) > 0
    }

    /// Counts memory that libtorch got elsewhere, for as long as the booking lives.
    pub fn book(&'static self, bytes: usize) -> Result<Booking, Refusal> {
        let size = Size { requested: bytes, real: bytes };
        self.admit(size, &mut Err)?;
        Ok(Booking { heap: self, size })
    }

    /// Counts a block that does not come from the pool. `refuse` may waive the limit.
    pub(crate) fn admit(&self, size: Size, refuse: &mut Refuse) -> Result<(), Refusal> {
        if !self.try_reserve(size.real) {
            self.reserve(&mut self.pool.lock(), size, refuse)?;
        }
        self.count(size);
        let in_malloc = self.in_malloc();
        if in_malloc > self.malloc_peak.load(Relaxed) {
            self.malloc_peak.store(in_malloc, Relaxed);
        }
        Ok(())
    }

    pub(crate) fn discharge(&self, size: Size) {
        if size.requested > 0 {
            self.outstanding.fetch_sub(size.requested, Relaxed);
        }
        self.reserved.fetch_sub(size.real, Relaxed);
        // The limit no longer sees what malloc has kept, so that must stay a small part of it.
        if self.freed_to_malloc() > (self.limit.load(Relaxed) / 8).max(WORTH_TRIMMING) {
            self.trim_malloc();
        }
    }

    /// Returns the address of `size.real` bytes of whole pages. `refuse` may waive the limit.
    pub(crate) fn take_pages(&self, size: Size, refuse: &mut Refuse) -> Result<usize, Refusal> {
        let mut pool = self.pool.lock();
        if self.over_limit(0) > 0 {
            // The limit was lowered or waived. Reuse must not carry on above it.
            self.evict(&mut pool, usize::MAX);
        }
        let start = match pool.free.take(size.real) {
            Some(run) => run.start,
            None => {
                self.reserve(&mut pool, size, refuse)?;
                self.paged.fetch_add(size.real, Relaxed);
                let surplus = pool.surplus(size.real);
                self.evict(&mut pool, surplus);
                pool.space.acquire(size.real).ok_or_else(|| {
                    self.forget_pages(size.real);
                    Refusal::System { needed: size.requested }
                })?
            }
        };
        pool.note_taken(size.real, Instant::now());
        self.count(size);
        Ok(start)
    }

    pub(crate) fn return_pages(&self, start: usize, size: Size) {
        let mut pool = self.pool.lock();
        self.outstanding.fetch_sub(size.requested, Relaxed);
        pool.give_back(Run { start, len: size.real }, Instant::now());
        self.evict(&mut pool, self.over_limit(0));
    }

    /// Adds a block to the outstanding bytes. Its real memory is reserved already.
    pub(crate) fn count(&self, size: Size) {
        if size.requested == 0 {
            return;
        }
        let outstanding = self.outstanding.fetch_add(size.requested, Relaxed) + size.requested;
        if outstanding > self.peak.load(Relaxed) {
            self.peak.fetch_max(outstanding, Relaxed);
        }
    }

    fn try_reserve(&self, bytes: usize) -> bool {
        let limit = self.limit.load(Relaxed);
        let grow = |reserved: usize| reserved.checked_add(bytes).filter(|&sum| sum <= limit);
        self.reserved.try_update(Relaxed, Relaxed, grow).is_ok()
    }

    /// Reserves real memory, giving up pooled pages before it refuses.
    fn reserve(&self, pool: &mut Pool, size: Size, refuse: &mut Refuse) -> Result<(), Refusal> {
        while !self.try_reserve(size.real) {
            if pool.free.bytes() == 0 {
                refuse(Refusal::ProcessLimit {
                    needed: if size.requested > 0 { size.requested } else { size.real },
                    held: self.reserved.load(Relaxed),
                    limit: self.limit.load(Relaxed),
                })?;
                self.reserved.fetch_add(size.real, Relaxed);
                break;
            }
            self.evict(pool, self.over_limit(size.real));
        }
        Ok(())
    }

    fn over_limit(&self, incoming: usize) -> usize {
        let wanted = self.reserved.load(Relaxed).saturating_add(incoming);
        wanted.saturating_sub(self.limit.load(Relaxed))
    }

    fn forget_pages(&self, len: usize) {
        self.reserved.fetch_sub(len, Relaxed);
        self.paged.fetch_sub(len, Relaxed);
    }

    #[allow(unsafe_code)]
    fn evict(&self, pool: &mut Pool, bytes: usize) {
        let mut left = bytes.min(pool.free.bytes()).next_multiple_of(page_size());
        while left > 0
            && let Some(run) = pool.free.evict(left)
        {
            // SAFETY: the pool holds only whole pages from its address space that no block uses.
            unsafe { pool.space.release(run) };
            self.forget_pages(run.len);
            left -= run.len;
        }
    }
}

/// Decides a refusal's fate: `Err` upholds it and `Ok` grants the block all the same.
pub(crate) type Refuse<'a> = dyn FnMut(Refusal) -> Result<(), Refusal> + 'a;

/// Bytes on the ledger that did not pass through the allocator.
pub struct Booking {
    heap: &'static Heap,
    size: Size,
}

impl Booking {
    pub fn bytes(&self) -> usize {
        self.size.requested
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.heap.discharge(self.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn mib(count: usize) -> Size {
        Size { requested: count * MIB - 100, real: count * MIB }
    }

    #[test]
    fn counts_requested_bytes_and_reuses_pages() {
        let heap = Heap::new();
        let first = heap.take_pages(mib(4), &mut Err).unwrap();
        assert_eq!(heap.figures().outstanding, 4 * MIB - 100);
        heap.return_pages(first, mib(4));
        assert_eq!(heap.take_pages(mib(1), &mut Err), Ok(first));
        let Figures { outstanding, pooled, peak, .. } = heap.figures();
        assert_eq!((outstanding, pooled, peak), (MIB - 100, 3 * MIB, 4 * MIB - 100));
    }

    #[test]
    fn the_pool_is_given_up_before_the_limit_refuses() {
        let heap = Heap::new();
        heap.set_limit(8 * MIB);
        heap.return_pages(heap.take_pages(mib(6), &mut Err).unwrap(), mib(6));
        heap.take_pages(mib(8), &mut Err).unwrap();
        assert_eq!(heap.figures().pooled, 0);
        assert_eq!(
            heap.take_pages(mib(1), &mut Err),
            Err(Refusal::ProcessLimit { needed: MIB - 100, held: 8 * MIB, limit: 8 * MIB })
        );
    }

    #[test]
    fn a_block_granted_past_the_limit_is_not_pooled() {
        let heap = Heap::new();
        heap.set_limit(MIB);
        heap.return_pages(heap.take_pages(mib(4), &mut |_| Ok(())).unwrap(), mib(4));
        assert_eq!(heap.figures().pooled, MIB);
    }

    #[test]
    fn a_size_that_the_os_refuses_leaves_no_trace() {
        let heap = Heap::new();
        let size = mib(1 << 40);
        assert_eq!(
            heap.take_pages(size, &mut Err),
            Err(Refusal::System { needed: size.requested })
        );
        assert_eq!(heap.reserved.load(Relaxed), 0);
    }

    #[test]
    fn a_booking_counts_until_it_is_dropped() {
        let heap = Box::leak(Box::new(Heap::new()));
        let booking = heap.book(1234).unwrap();
        assert_eq!(heap.figures().outstanding, 1234);
        drop(booking);
        assert_eq!(heap.figures().outstanding, 0);
    }
}
