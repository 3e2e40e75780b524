//! Blocks as libtorch sees them: aligned data behind a header that says how to free it.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;

use torchscope_platform::page_size;

use crate::budget::WorkingMemory;
use crate::heap::{Refuse, Size};
use crate::runs::Run;
use crate::{HEAP, Operation, PINNED, Refusal};

/// What libtorch's vector kernels expect.
pub const ALIGNMENT: usize = 64;
/// Blocks of this size and more stay out of malloc's heap, where long-lived neighbours would pin them.
pub const LARGE: usize = 64 << 10;

/// The real memory that a pinned block adds. Its slab is counted whole, and no other block is free.
const PINNED_COST: usize = 0;

/// Stands just before the data, because oneDNN frees with nothing but the data's address.
struct Header {
    base: usize,
    size: Size,
    working: Option<Arc<WorkingMemory>>,
}

const _: () = assert!(size_of::<Header>() <= ALIGNMENT);

/// Allocates under the limits of this thread's [`Operation`], if there is one.
///
/// `may_refuse` says whether the caller can unwind. Where it cannot, a block that breaks a limit is
/// granted, and the operation fails at its next chance.
pub fn allocate(bytes: usize, may_refuse: impl Fn() -> bool) -> Result<NonNull<u8>, Refusal> {
    let mut refuse = |refusal: Refusal| {
        Operation::fail_current(&refusal);
        if may_refuse() { Err(refusal) } else { Ok(()) }
    };
    let working = Operation::charge_current(bytes, &mut refuse)?;
    let (base, size) = obtain(bytes, &may_refuse, &mut refuse).inspect_err(|refusal| {
        Operation::fail_current(refusal);
        working.iter().for_each(|working| working.credit(bytes));
    })?;
    let data = (base + size_of::<Header>()).next_multiple_of(ALIGNMENT);
    let data = ptr::with_exposed_provenance_mut::<u8>(data);
    // SAFETY: `obtain` left room for the header and the padding, and the data's address is above 0.
    unsafe {
        data.cast::<Header>().sub(1).write(Header { base, size, working });
        Ok(NonNull::new_unchecked(data))
    }
}

/// A thread that cannot be refused is in an OpenMP region. It must not wait, as the largest call may be its own.
fn obtain(
    requested: usize,
    may_wait: &dyn Fn() -> bool,
    refuse: &mut Refuse,
) -> Result<(usize, Size), Refusal> {
    let exhausted = Refusal::System { needed: requested };
    if requested > isize::MAX as usize / 2 {
        return Err(exhausted);
    }
    if requested >= LARGE {
        let real = whole_pages(requested);
        if let Some(base) = Operation::pinned_use().and_then(|purpose| PINNED.take(real, purpose)) {
            let size = Size { requested, real: PINNED_COST };
            HEAP.count(size);
            return Ok((base, size));
        }
        let size = Size { requested, real };
        return Ok((
            Operation::reserve(may_wait, refuse, |refuse| HEAP.take_pages(size, refuse))?,
            size,
        ));
    }
    // Aligning by hand keeps malloc's per-thread fast path, which `posix_memalign` bypasses.
    let size = Size { requested, real: requested + size_of::<Header>() + ALIGNMENT };
    Operation::reserve(may_wait, refuse, |refuse| HEAP.admit(size, refuse))?;
    // SAFETY: `malloc` has no preconditions.
    match unsafe { libc::malloc(size.real) }.expose_provenance() {
        0 => {
            HEAP.discharge(size);
            Err(exhausted)
        }
        base => Ok((base, size)),
    }
}

fn whole_pages(requested: usize) -> usize {
    (requested + ALIGNMENT).next_multiple_of(page_size())
}

/// Frees a block, on any thread.
///
/// # Safety
/// `data` came from [`allocate`], and is not used again.
pub unsafe fn free(data: NonNull<u8>) {
    // SAFETY: `allocate` wrote a header here, and it is read once.
    let Header { base, size, working } = unsafe { data.cast::<Header>().sub(1).read() };
    if size.real == PINNED_COST {
        HEAP.discharge(size);
        PINNED.give_back(Run { start: base, len: whole_pages(size.requested) });
    } else if size.requested >= LARGE {
        HEAP.return_pages(base, size);
    } else {
        // SAFETY: small blocks come from `malloc`, at `base`.
        unsafe { libc::free(ptr::with_exposed_provenance_mut(base)) };
        HEAP.discharge(size);
    }
    // Last, so that memory which is still on the ledger always has a call to evict.
    if let Some(working) = working {
        working.credit(size.requested);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Budget, Limits, PinnedMemory, PinnedUse};
    use std::time::Instant;

    struct Block(NonNull<u8>);

    impl Block {
        fn new(bytes: usize) -> Result<Self, Refusal> {
            allocate(bytes, || true).map(Self)
        }
    }

    impl Drop for Block {
        fn drop(&mut self) {
            // SAFETY: the pointer came from `allocate`, and only this value has it.
            unsafe { free(self.0) }
        }
    }

    fn limited(limit: usize) -> (Arc<Budget>, Arc<Limits>) {
        let budget = Arc::new(Budget::new("test".into(), limit));
        (budget.clone(), Arc::new(Limits::new(None, vec![budget])))
    }

    #[test]
    fn blocks_are_aligned_and_do_not_overlap() {
        let sizes = [1, 63, 64, 1000, LARGE - 1, LARGE, LARGE + page_size() - ALIGNMENT, 3 << 20];
        let blocks = sizes.map(|bytes| Block::new(bytes).unwrap());
        for (fill, (block, bytes)) in (1..).zip(blocks.iter().zip(sizes)) {
            assert_eq!(block.0.addr().get() % ALIGNMENT, 0);
            // SAFETY: the block has `bytes` bytes.
            unsafe { block.0.write_bytes(fill, bytes) };
        }
        for (fill, (block, bytes)) in (1..).zip(blocks.iter().zip(sizes)) {
            // SAFETY: the block has `bytes` initialised bytes.
            let data = unsafe { std::slice::from_raw_parts(block.0.as_ptr(), bytes) };
            assert!(data.iter().all(|&byte| byte == fill));
        }
    }

    #[test]
    fn a_budget_covers_working_memory_until_the_operation_ends() {
        let (budget, limits) = limited(1000);
        let outcome = Operation::run(&limits, || {
            drop(Block::new(900).unwrap());
            let kept = Block::new(600).unwrap();
            assert_eq!(budget.used(), 600);
            assert!(Block::new(401).is_err());
            kept
        });
        assert!(matches!(
            outcome.refusal,
            Some(Refusal::Budget { needed: 401, held: 600, limit: 1000, .. })
        ));
        assert_eq!(budget.used(), 0);
        drop(outcome.value);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_refusal_that_cannot_unwind_waits_for_the_next_allocation() {
        let outcome = Operation::run(&limited(10).1, || {
            drop(Block(allocate(100, || false).unwrap()));
            Block::new(1).err()
        });
        assert!(matches!(outcome.value, Some(Refusal::Budget { needed: 100, .. })));
    }

    #[test]
    fn a_large_block_is_pinned_on_request_and_charged_like_any_other() {
        PINNED.enable(|bytes| {
            let mut memory = vec![0_u8; bytes + page_size()];
            let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(page_size());
            Some(PinnedMemory { address, owner: Box::new(memory) })
        });
        let (budget, limits) = limited(3 * LARGE);
        Operation::run(&limits, || {
            let pinned = |bytes| Operation::pinned(PinnedUse::Staging, || Block::new(bytes));
            let blocks = [pinned(LARGE), pinned(LARGE - 1), Block::new(LARGE)].map(Result::unwrap);
            let is_pinned = blocks.each_ref().map(|block| PINNED.contains(block.0.addr().get()));
            assert_eq!((is_pinned, budget.used()), ([true, false, false], 3 * LARGE - 1));
        });
        assert_eq!(PINNED.free_bytes(), 32 << 20);
    }

    #[test]
    fn exempt_memory_is_not_charged() {
        let outcome = Operation::run(&limited(10).1, || Operation::exempt(|| Block::new(100)));
        assert!(outcome.value.is_ok());
        assert_eq!(outcome.refusal, None);
    }

    #[test]
    fn deadlines_and_cancellation_refuse() {
        let late = Arc::new(Limits::new(Some(Instant::now()), vec![]));
        assert_eq!(Operation::run(&late, || Block::new(1).err()).value, Some(Refusal::Deadline));
        late.cancel();
        assert_eq!(Operation::run(&late, || Block::new(1).err()).value, Some(Refusal::Cancelled));
    }

    #[test]
    fn measures_what_an_operation_leaves_behind() {
        let (outcome, retained) = Operation::measure(|| {
            drop(Block::new(5000).unwrap());
            Block::new(300).unwrap()
        });
        assert_eq!((outcome.largest_block, retained), (5000, 300));
    }
}
