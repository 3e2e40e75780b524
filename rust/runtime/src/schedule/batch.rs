//! Lets waiting jobs join a running one, while it has only just started and has room.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use torchscope_memory::Budget;
use torchscope_model::Load;

use super::job::{Job, Joiners, Run};

/// A batch takes about this much processor time at most, or twice that of its first call alone.
const MOST_WORK: Duration = Duration::from_millis(150);
/// The largest tensors of a batch's calls add up to this at most.
const MOST_BYTES: usize = 64 << 20;

/// And to this small a part of a limit that its calls share, since they would fit it one after another.
const SHARE_OF_A_LIMIT: usize = 32;

/// The gate puts jobs in, and the worker takes them out.
pub(super) struct Inbox {
    pub key: usize,
    /// `None` once closed.
    state: Mutex<Option<Open>>,
}

struct Open {
    jobs: Vec<Job>,
    load: Load,
    most_work: Duration,
    budgets: Vec<Arc<Budget>>,
    since: Instant,
    /// What it takes a late job to catch up, on average.
    catching_up: Duration,
}

/// What a job would add to a batch, and the most work that its deadline lets that batch have.
pub(super) fn needs(job: &Job, now: Instant) -> Option<(Load, Duration)> {
    let estimate = *job.cost.lock();
    let load = estimate
        .load_in_batch
        .filter(|_| job.batch_key.is_some() && !job.was_tried && !estimate.varies_widely())?;
    let time_left = job.limits.deadline.map(|deadline| deadline.saturating_duration_since(now));
    Some((load, time_left.map_or(Duration::MAX, |left| left / 2)))
}

impl Inbox {
    /// `None` for a job that runs alone.
    pub fn of(leader: &Job, now: Instant) -> Option<Arc<Self>> {
        let (load, allowed) = needs(leader, now)?;
        // The first call also reads the weights.
        let work = leader.cost.lock().least_work();
        let (load, most_work) = (Load { work, ..load }, MOST_WORK.max(2 * work).min(allowed));
        let state = Some(Open {
            jobs: Vec::new(),
            load,
            most_work,
            budgets: leader.limits.budgets.clone(),
            since: now,
            catching_up: work / 8,
        })
        .into();
        Some(Arc::new(Self { key: leader.batch_key?, state }))
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().is_some()
    }

    /// Gives the job back if the batch is closed or has no room for it.
    pub fn offer(&self, job: Job, now: Instant) -> Option<Job> {
        let mut state = self.state.lock();
        let (Some(open), Some((load, allowed))) = (state.as_mut(), needs(&job, now)) else {
            return Some(job);
        };
        let lateness = if now > open.since { open.catching_up } else { Duration::ZERO };
        let total = Load {
            work: open.load.work + load.work + lateness,
            bytes: open.load.bytes + load.bytes,
        };
        let most_work = open.most_work.min(allowed);
        let is_tight = |budget: &Arc<Budget>| {
            open.budgets.iter().any(|other| Arc::ptr_eq(other, budget))
                && total.bytes > budget.room() / SHARE_OF_A_LIMIT
        };
        if total.work > most_work
            || total.bytes > MOST_BYTES
            || job.limits.budgets.iter().any(is_tight)
        {
            return Some(job);
        }
        (open.load, open.most_work) = (total, most_work);
        open.budgets.extend(job.limits.budgets.iter().cloned());
        open.jobs.push(job);
        None
    }

    fn take(&self, is_last: bool) -> Vec<Job> {
        let mut state = self.state.lock();
        let jobs = state.as_mut().map(|open| std::mem::take(&mut open.jobs));
        state.take_if(|_| is_last);
        jobs.unwrap_or_default()
    }
}

/// The jobs that a worker has taken from its inbox.
pub(super) struct Batch {
    inbox: Option<Arc<Inbox>>,
    pub jobs: Vec<Job>,
    pub outcomes: Vec<Run>,
}

impl Batch {
    pub fn new(inbox: Option<Arc<Inbox>>) -> Self {
        Self { inbox, jobs: Vec::new(), outcomes: Vec::new() }
    }

    /// Returns the jobs that were never admitted.
    pub fn close(&mut self) -> Vec<Job> {
        self.inbox.take().map(|inbox| inbox.take(true)).unwrap_or_default()
    }
}

impl Joiners for Batch {
    fn admit(&mut self, is_last: bool) -> &mut [Job] {
        let before = self.jobs.len();
        self.jobs.extend(self.inbox.iter().flat_map(|inbox| inbox.take(is_last)));
        &mut self.jobs[before..]
    }

    fn outcomes(&mut self) -> (&mut [Job], &mut Vec<Run>) {
        (&mut self.jobs, &mut self.outcomes)
    }
}
