//! The deadline and the budgets that a scope's work runs under.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use crate::{Budget, Refusal};

/// What binds every operation in one scope.
#[derive(Default)]
pub struct Limits {
    pub deadline: Option<Instant>,
    pub budgets: Vec<Arc<Budget>>,
    cancelled: AtomicBool,
}

impl Limits {
    pub fn new(deadline: Option<Instant>, budgets: Vec<Arc<Budget>>) -> Self {
        Self { deadline, budgets, cancelled: AtomicBool::new(false) }
    }

    /// The same bounds for one call, which can be cancelled by itself.
    pub fn for_call(&self) -> Self {
        Self::new(self.deadline, self.budgets.clone())
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, SeqCst);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(SeqCst)
    }

    /// Says whether work may go on.
    pub fn check(&self) -> Result<(), Refusal> {
        if self.is_cancelled() {
            Err(Refusal::Cancelled)
        } else if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            Err(Refusal::Deadline)
        } else {
            Ok(())
        }
    }
}
