//! Memory that is not tensor storage: handles, views, lists and strings.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::budget::WorkingMemory;
use crate::heap::Size;
use crate::{Budget, HEAP, Limits, Operation, Refusal};

/// Counts bytes against the limits for as long as it lives. They are never outstanding.
#[derive(Default)]
pub struct Overhead {
    bytes: usize,
    /// `None` where only the process limit applies.
    limits: Option<Arc<Limits>>,
    /// Of the call whose lists and strings it counts.
    working: Option<Arc<WorkingMemory>>,
}

impl Overhead {
    /// Nothing yet, against the process limit and the budgets of `limits`.
    pub fn under(limits: &Arc<Limits>) -> Self {
        Self {
            bytes: 0,
            limits: (!limits.budgets.is_empty()).then(|| limits.clone()),
            working: None,
        }
    }

    /// Nothing yet, against the limits of this thread's [`Operation`].
    pub fn of_operation() -> Self {
        let Some((limits, working)) = Operation::current_accounts() else { return Self::default() };
        let mut overhead = Self::under(&limits);
        overhead.working = working;
        overhead
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes the count, unless that would pass a limit.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.change(bytes, true)
    }

    /// Changes the count for memory that exists already. Past a limit, the next charge fails.
    pub fn force(&mut self, bytes: usize) {
        self.change(bytes, false).expect("nothing refuses a forced charge");
    }

    fn change(&mut self, bytes: usize, may_refuse: bool) -> Result<(), Refusal> {
        let budgets = self.limits.as_ref().map_or(&[][..], |limits| &limits.budgets);
        let size = Size { requested: 0, real: bytes.abs_diff(self.bytes) };
        let refund = |budgets: &[Arc<Budget>]| {
            budgets.iter().for_each(|budget| budget.remove_overhead(size.real))
        };
        if bytes < self.bytes {
            refund(budgets);
            HEAP.discharge(size);
        } else if bytes > self.bytes {
            for (index, budget) in budgets.iter().enumerate() {
                budget
                    .add_overhead(size.real, may_refuse)
                    .inspect_err(|_| refund(&budgets[..index]))?;
            }
            let admitted = match may_refuse {
                true => Operation::reserve(|| true, &mut Err, |refuse| HEAP.admit(size, refuse)),
                false => HEAP.admit(size, &mut |_| Ok(())),
            };
            admitted.inspect_err(|_| refund(budgets))?;
        }
        self.bytes = bytes;
        self.working.iter().for_each(|working| working.overhead.store(bytes, Relaxed));
        Ok(())
    }
}

impl Drop for Overhead {
    fn drop(&mut self) {
        self.force(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1 << 10;

    #[test]
    fn a_budget_counts_what_is_beyond_its_allowance() {
        let budget = Arc::new(Budget::new("test".into(), 100 * KIB));
        let mut overhead = Overhead::under(&Arc::new(Limits::new(None, vec![budget.clone()])));
        overhead.resize(256 * KIB).unwrap();
        assert_eq!(budget.used(), 0);
        overhead.resize(300 * KIB).unwrap();
        assert!(overhead.resize(357 * KIB).is_err());
        assert_eq!((overhead.bytes(), budget.used()), (300 * KIB, 44 * KIB));
        overhead.force(400 * KIB);
        assert!(budget.is_overdrawn());
        drop(overhead);
        assert_eq!(budget.used(), 0);
    }
}
