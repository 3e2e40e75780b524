//! A call that the scheduler owns.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use torchscope_memory::{Limits, Quantum, Refusal};
use torchscope_model::Cost;
use torchscope_torch::{Device, Result};

/// Ascends in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JobId(u64);

impl JobId {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What a job gets for one run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attempt {
    pub team_size: usize,
    /// Only a restartable job is given one.
    pub quantum: Option<Quantum>,
}

pub(crate) enum Run {
    Ended(Result<Vec<u8>>),
    /// It used up its quantum, and will be run again from the start.
    Preempted,
}

pub(crate) enum Ending {
    Ran(Result<Vec<u8>>),
    /// It ended while it waited.
    Refused(Refusal),
}

pub(crate) type Work = Box<dyn FnMut(Attempt) -> Run + Send>;

pub(crate) struct Job {
    pub id: JobId,
    pub device: Device,
    pub limits: Arc<Limits>,
    pub cost: Cost,
    /// When it was first queued.
    pub arrival: Option<Instant>,
    /// It waits for its model's state, and not yet for a worker.
    pub is_blocked: bool,
    pub is_restartable: bool,
    /// It has had a trial run, and was not short.
    pub was_tried: bool,
    pub work: Work,
    pub on_end: Box<dyn FnOnce(Ending) + Send>,
}

impl Job {
    /// Frees all that the work holds, and only then tells the caller.
    pub fn end(self, ending: Ending) {
        drop(self.work);
        (self.on_end)(ending);
    }
}
