//! A call that the scheduler owns.

use std::any::Any;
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
    pub const FIRST: Self = Self(0);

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
    Ended(Ending),
    /// It is to run again from the start, as it used up its quantum or found no memory beside its batch.
    Preempted,
}

pub(crate) enum Ending {
    Ran(Result<Vec<u8>>),
    /// It ended while it waited.
    Refused(Refusal),
}

pub(crate) trait Work: Any + Send {
    fn run(&mut self, attempt: Attempt, batch: &mut dyn Joiners) -> Run;
}

/// The jobs that join a running one. They have its batch key, and so its type of work.
pub(crate) trait Joiners {
    /// Takes those that have come since the last time. With `is_last`, no more come.
    fn admit(&mut self, is_last: bool) -> &mut [Job];

    /// All that have been admitted, in order, each with a place for its outcome.
    fn outcomes(&mut self) -> (&mut [Job], &mut Vec<Run>);
}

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
    /// It has been preempted, or is having its trial run.
    pub was_tried: bool,
    /// The same for the jobs that can run as one batch.
    pub batch_key: Option<usize>,
    pub work: Box<dyn Work>,
    pub on_end: Box<dyn FnOnce(Ending) + Send>,
}

impl Job {
    /// Frees all that the work holds, and only then tells the caller.
    pub fn end(self, ending: Ending) {
        drop(self.work);
        (self.on_end)(ending);
    }
}
