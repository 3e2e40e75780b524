//! The limits under which a thread allocates, and the record of why it was refused.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use scoped_tls::scoped_thread_local;

use crate::budget::WorkingMemory;
use crate::eviction::{Claimant, Evictable};
use crate::heap::Refuse;
use crate::quantum::Meter;
use crate::{HEAP, Limits, Quantum, Refusal};

scoped_thread_local!(static CURRENT: Operation);

/// One piece of work on one thread. libtorch rewraps the exception that a refusal becomes, and may
/// even swallow it, so the cause is kept here.
pub struct Operation {
    limits: Arc<Limits>,
    working: Option<Arc<WorkingMemory>>,
    evictable: Option<Evictable>,
    meter: Option<Meter>,
    exempt: Cell<bool>,
    pinned_use: Cell<Option<PinnedUse>>,
    refusal: OnceCell<Refusal>,
    largest_block: Cell<usize>,
}

/// What a pinned block is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PinnedUse {
    /// A tensor that the application may keep. These leave a quarter of the pool to staging.
    Tensor,
    /// A buffer that lives for one copy.
    Staging,
}

/// What an operation produced. `value` is not to be trusted if there is a `refusal`.
pub struct Outcome<T> {
    pub value: T,
    pub refusal: Option<Refusal>,
    pub largest_block: usize,
}

impl Operation {
    /// One whose allocations are bound by `limits`.
    pub fn under(limits: &Arc<Limits>) -> Self {
        let working =
            (!limits.budgets.is_empty()).then(|| WorkingMemory::new(limits.budgets.clone()));
        Self::new(limits.clone(), working)
    }

    /// The same for a call that may hold much. At the process limit it gives way to smaller work,
    /// which waits until this is dropped.
    pub fn evictable(limits: &Arc<Limits>) -> Self {
        let mut operation =
            Self::new(limits.clone(), Some(WorkingMemory::new(limits.budgets.clone())));
        operation.evictable = operation.working.clone().map(Evictable::new);
        operation
    }

    /// Preempts the operation once it has used `quantum`, if there is one.
    pub fn within(mut self, quantum: Option<Quantum>, start: Instant) -> Self {
        self.meter = quantum.map(|quantum| Meter::new(quantum, start));
        self
    }

    /// Runs `work` with this thread's allocations bound by `limits`.
    pub fn run<T>(limits: &Arc<Limits>, work: impl FnOnce() -> T) -> Outcome<T> {
        Self::under(limits).enter(work)
    }

    /// Runs `work` bound by the process limit alone, and also returns the bytes that it left live.
    pub fn measure<T>(work: impl FnOnce() -> T) -> (Outcome<T>, usize) {
        let operation = Self::new(Arc::default(), Some(WorkingMemory::new(Vec::new())));
        let outcome = operation.enter(work);
        (outcome, operation.working.as_ref().map_or(0, |working| working.settle()))
    }

    /// Runs `work` without charging the current operation's budgets, for memory that is not its own.
    pub fn exempt<T>(work: impl FnOnce() -> T) -> T {
        let before = Self::with_current(|operation| operation.exempt.replace(true));
        let value = work();
        Self::with_current(|operation| operation.exempt.set(before == Some(true)));
        value
    }

    /// Takes the large blocks of `work` from the pinned pool, where that has room.
    pub fn pinned<T>(purpose: PinnedUse, work: impl FnOnce() -> T) -> T {
        let before = Self::with_current(|operation| operation.pinned_use.replace(Some(purpose)));
        let value = work();
        Self::with_current(|operation| operation.pinned_use.set(before.flatten()));
        value
    }

    pub(crate) fn pinned_use() -> Option<PinnedUse> {
        Self::with_current(|operation| operation.pinned_use.get())?
    }

    /// Whether the current operation has been refused anything.
    pub fn has_failed() -> bool {
        Self::with_current(|operation| operation.refusal.get().is_some()) == Some(true)
    }

    /// Checks the current operation's limits as an allocation would, and records a refusal.
    pub fn must_stop() -> bool {
        let stop = Self::with_current(|operation| operation.check(0)).and_then(Result::err);
        stop.inspect(Self::fail_current).is_some()
    }

    /// Preempts the current operation if it was expected to need no team of libtorch's. Returns whether it was.
    pub fn leaves_caller() -> bool {
        let needs_no_team =
            |operation: &Self| Some(operation.meter.as_ref()?.quantum.needs_no_team);
        let leaves = Self::with_current(needs_no_team).flatten() == Some(true);
        if leaves {
            Self::fail_current(&Refusal::Preempted);
        }
        leaves
    }

    pub(crate) fn current_accounts() -> Option<(Arc<Limits>, Option<Arc<WorkingMemory>>)> {
        Self::with_current(|operation| (operation.limits.clone(), operation.working.clone()))
    }

    /// Whether a forced charge has taken the current operation past one of its limits.
    pub fn is_over_limit() -> bool {
        let is_overdrawn =
            |operation: &Self| operation.limits.budgets.iter().any(|budget| budget.is_overdrawn());
        HEAP.is_over_limit() || Self::with_current(is_overdrawn) == Some(true)
    }

    fn new(limits: Arc<Limits>, working: Option<WorkingMemory>) -> Self {
        Self {
            limits,
            working: working.map(Arc::new),
            evictable: None,
            meter: None,
            exempt: Cell::new(false),
            pinned_use: Cell::new(None),
            refusal: OnceCell::new(),
            largest_block: Cell::new(0),
        }
    }

    /// Runs `work` on this thread as the operation.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> Outcome<T> {
        let value = CURRENT.set(self, work);
        Outcome {
            value,
            refusal: self.earlier_refusal().cloned(),
            largest_block: self.largest_block.get(),
        }
    }

    fn with_current<T>(action: impl FnOnce(&Self) -> T) -> Option<T> {
        CURRENT.is_set().then(|| CURRENT.with(action))
    }

    /// Makes the current operation fail with `refusal`, whatever it goes on to return.
    pub fn fail_current(refusal: &Refusal) {
        Self::with_current(|operation| operation.refusal.set(refusal.clone()).ok());
    }

    /// Checks the limits for a new block, and returns the working memory that it was charged to.
    pub(crate) fn charge_current(
        bytes: usize,
        refuse: &mut Refuse,
    ) -> Result<Option<Arc<WorkingMemory>>, Refusal> {
        Self::with_current(|operation| operation.charge(bytes))
            .unwrap_or(Ok(None))
            .or_else(|refusal| refuse(refusal).map(|()| None))
    }

    /// Reserves real memory with `attempt`. At the process limit, a larger call gives way first, if this thread `may_wait`.
    pub(crate) fn reserve<T>(
        may_wait: impl Fn() -> bool,
        refuse: &mut Refuse,
        attempt: impl Fn(&mut Refuse) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let claimant = |operation: &Self| Claimant {
            working: operation.working.clone(),
            deadline: operation.limits.deadline,
        };
        loop {
            match attempt(&mut Err) {
                Err(Refusal::ProcessLimit { needed, limit, .. }) => {
                    let claimant = Self::with_current(claimant).unwrap_or_default();
                    if Self::has_failed() || !may_wait() || !claimant.make_room(needed, limit) {
                        // The larger call may have failed by itself, and freed its memory meanwhile.
                        return attempt(refuse);
                    }
                }
                other => return other,
            }
        }
    }

    fn earlier_refusal(&self) -> Option<&Refusal> {
        self.refusal.get().or_else(|| self.working.as_ref()?.eviction.get())
    }

    /// `block` is the allocation that is about to be made, or 0.
    fn check(&self, block: usize) -> Result<(), Refusal> {
        if let Some(earlier) = self.earlier_refusal() {
            return Err(earlier.clone());
        }
        self.limits.check()?;
        match &self.meter {
            Some(meter) if meter.is_spent(block) => Err(Refusal::Preempted),
            _ => Ok(()),
        }
    }

    fn charge(&self, bytes: usize) -> Result<Option<Arc<WorkingMemory>>, Refusal> {
        self.check(bytes)?;
        if injected_fault_is_due() {
            return Err(Refusal::System { needed: bytes });
        }
        self.largest_block.set(self.largest_block.get().max(bytes));
        let working = self.working.as_ref().filter(|_| !self.exempt.get());
        working.map(|working| working.charge(bytes).map(|()| working.clone())).transpose()
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if let Some(working) = &self.working {
            working.settle();
        }
    }
}

static ALLOCATIONS_UNTIL_FAULT: AtomicUsize = AtomicUsize::new(0);

/// Fault injection for tests: refuses the `nth` allocation that operations make from now on, or
/// none for 0. Returns whether the fault set before this one was still pending.
pub fn fail_allocation(nth: usize) -> bool {
    ALLOCATIONS_UNTIL_FAULT.swap(nth, Relaxed) > 0
}

fn injected_fault_is_due() -> bool {
    ALLOCATIONS_UNTIL_FAULT.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1)
}
