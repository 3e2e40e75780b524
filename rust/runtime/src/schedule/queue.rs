//! The jobs that wait, by lane and by the time at which each must start.

use std::collections::BTreeSet;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::job::{Job, JobId};

/// Lanes have permits of their own, so that a short call does not wait behind long ones.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Lane {
    Short,
    Medium,
    /// Also for calls whose cost is not known.
    Long,
    /// A second chance for a call that may be short: a run of a few milliseconds at most.
    Trial,
    /// The same for a call that cannot be restarted: a whole run, on a spare permit of the long lane.
    Spare,
}

impl Lane {
    pub const ALL: [Self; 5] = [Self::Short, Self::Medium, Self::Long, Self::Trial, Self::Spare];
}

#[derive(Default)]
pub(super) struct Queue {
    jobs: FxHashMap<JobId, (Job, Option<Instant>)>,
    lanes: [BTreeSet<JobId>; Lane::ALL.len()],
    /// The jobs that can run in a batch, by its key.
    batchable: BTreeSet<(usize, JobId)>,
    latest_starts: BTreeSet<(Instant, JobId)>,
}

impl Queue {
    /// The job leaves all of its lanes when it leaves one. A blocked job has none.
    pub fn insert(
        &mut self,
        job: Job,
        lanes: impl IntoIterator<Item = Lane>,
        latest_start: Option<Instant>,
    ) {
        lanes.into_iter().for_each(|lane| _ = self.lanes[lane as usize].insert(job.id));
        self.batchable.extend(job.batch_key.filter(|_| !job.is_blocked).map(|key| (key, job.id)));
        self.latest_starts.extend(latest_start.map(|time| (time, job.id)));
        self.jobs.insert(job.id, (job, latest_start));
    }

    pub fn remove(&mut self, id: JobId) -> Option<Job> {
        let (job, latest_start) = self.jobs.remove(&id)?;
        self.lanes.iter_mut().for_each(|lane| _ = lane.remove(&id));
        job.batch_key.inspect(|&key| _ = self.batchable.remove(&(key, id)));
        latest_start.inspect(|&time| _ = self.latest_starts.remove(&(time, id)));
        // A burst must not leave its table behind.
        if self.jobs.is_empty() {
            self.jobs.shrink_to(64);
        }
        Some(job)
    }

    pub fn take_all(&mut self, is_wanted: impl Fn(&Job) -> bool) -> Vec<Job> {
        let wanted = self.jobs.values().filter(|(job, _)| is_wanted(job));
        let ids: Vec<_> = wanted.map(|(job, _)| job.id).collect();
        ids.into_iter().filter_map(|id| self.remove(id)).collect()
    }

    pub fn head(&self, lane: Lane) -> Option<&Job> {
        Some(&self.jobs[self.lanes[lane as usize].first()?].0)
    }

    /// The jobs with a batch key, in order.
    pub fn with_key(&self, key: usize) -> impl Iterator<Item = &Job> {
        self.batchable
            .range((key, JobId::FIRST)..(key + 1, JobId::FIRST))
            .map(|(_, id)| &self.jobs[id].0)
    }

    /// Takes the head out of this lane alone.
    pub fn skip_head(&mut self, lane: Lane) {
        self.lanes[lane as usize].pop_first();
    }

    /// How many jobs wait for a worker.
    pub fn runnable(&self) -> usize {
        [Lane::Short, Lane::Medium, Lane::Long]
            .map(|lane| self.lanes[lane as usize].len())
            .iter()
            .sum()
    }

    pub fn most_urgent(&self) -> Option<(Instant, JobId)> {
        self.latest_starts.first().copied()
    }
}
