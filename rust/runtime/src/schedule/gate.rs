//! Decides which of one device's jobs start, with how many threads, and which are refused.
//!
//! It has no threads and reads no clock, so its tests need neither.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use torchscope_memory::{Quantum, Refusal};
use torchscope_model::{Cost, Estimate};
use torchscope_torch::Device;

use super::batch::{self, Inbox};
use super::job::{Attempt, Job, JobId};
use super::queue::{Lane, Queue};

/// The processor time from which a call is no longer short, and from which it is long.
const MEDIUM_WORK: Duration = Duration::from_millis(5);
const LONG_WORK: Duration = Duration::from_millis(300);
const LEAST_TRIAL: Quantum =
    Quantum { time: Duration::from_millis(2), block: 4 << 20, needs_no_team: false };
/// Up to this time, handing a call to a worker and back is a noticeable part of it.
const BRIEF: Duration = Duration::from_millis(10);
/// A caller's thread cannot see an interrupt while it runs a call. So one that takes this long starts again on a worker.
const ON_CALLER: Quantum =
    Quantum { time: BRIEF.saturating_mul(3), block: usize::MAX, needs_no_team: true };
/// Calls that have overlapped are taken to go on doing so for this long, and stay on workers, where they can share a batch.
const CROWD_MEMORY: Duration = Duration::from_secs(1);
/// Late calls are refused together, at most this long after their time, to spare the timer a wake-up for each.
const REFUSAL_DELAY: Duration = Duration::from_millis(4);
/// Enough for one call's kernels to fill the gaps between another's. Each further call would add a
/// stream's cache, a cuBLAS workspace and a thread's cuDNN plans.
const CALLS_PER_GPU: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Threads {
    pub processors: usize,
    pub team_size: usize,
    /// Whether the user chose `team_size`. If not, teams shrink when calls compete.
    pub team_is_fixed: bool,
}

impl Threads {
    fn permits_per_lane(self) -> usize {
        let team_size = if self.team_is_fixed { self.team_size } else { 1 };
        (self.processors / team_size).max(2)
    }

    pub fn most_calls(self, device: Device) -> usize {
        if device.is_cuda() { CALLS_PER_GPU } else { 3 * self.permits_per_lane() }
    }

    /// Halving keeps the sizes few: oneDNN's caches have an entry for each.
    fn team_among(self, calls: usize) -> usize {
        let share = if self.team_is_fixed { 1 } else { calls.next_power_of_two() };
        (self.team_size / share).max(1)
    }
}

pub(super) struct Start {
    pub job: Job,
    pub slot: usize,
    pub attempt: Attempt,
    pub inbox: Option<Arc<Inbox>>,
}

enum Slot {
    Idle { since: Instant },
    Taken(Running),
}

struct Running {
    lane: Lane,
    since: Instant,
    cost: Cost,
    /// The work that it is known to take, from the lanes that it has outgrown.
    least_work: Duration,
    inbox: Option<Arc<Inbox>>,
    is_batch: bool,
}

impl Running {
    fn has_key(&self, key: Option<usize>) -> bool {
        self.inbox.as_ref().is_some_and(|inbox| Some(inbox.key) == key)
    }

    /// When it has run so much longer than expected that it counts for the next lane, whose least work is given.
    fn overrun(&self) -> Option<(Instant, Lane, Duration)> {
        match self.lane {
            Lane::Short | Lane::Trial => {
                Some((self.since + 2 * MEDIUM_WORK, Lane::Medium, MEDIUM_WORK))
            }
            Lane::Medium => Some((self.since + 4 * LONG_WORK, Lane::Long, LONG_WORK)),
            Lane::Long | Lane::Spare => None,
        }
    }
}

pub(super) struct Gate {
    pub device: Device,
    queue: Queue,
    slots: Vec<Slot>,
    /// When a job last came while another was running.
    last_overlap: Option<Instant>,
}

impl Gate {
    pub fn new(device: Device) -> Self {
        Self { device, queue: Queue::default(), slots: Vec::new(), last_overlap: None }
    }

    pub fn enqueue(&mut self, mut job: Job, now: Instant) {
        job.arrival.get_or_insert(now);
        if self.is_running() {
            self.last_overlap = Some(now);
        }
        let estimate = *job.cost.lock();
        let lanes = [Some(self.lane_of(&job, estimate)), self.second_chance(&job, estimate)];
        let lanes = if job.is_blocked { [None; 2] } else { lanes };
        let latest_start = self.latest_start(&job, estimate).map(|time| time.max(now));
        self.queue.insert(job, lanes.into_iter().flatten(), latest_start);
    }

    /// Whether the job is brief, and has had no company of late.
    pub fn lets_caller_run(&self, job: &Job, now: Instant) -> bool {
        let estimate = *job.cost.lock();
        let is_brief = !estimate.varies_widely() && estimate.usual_time() < BRIEF;
        let is_alone = !self.is_running()
            && self.queue.runnable() == 0
            && self.last_overlap.is_none_or(|time| time + CROWD_MEMORY < now);
        let has_time_to_restart =
            job.limits.deadline.is_none_or(|end| end > now + 10 * ON_CALLER.time);
        is_brief && is_alone && job.is_restartable && has_time_to_restart && !job.is_blocked
    }

    /// It takes a slot as any other, but no job joins it.
    pub fn start_on_caller(&mut self, job: Job, threads: Threads, now: Instant) -> Start {
        let lane = self.lane_of(&job, *job.cost.lock());
        let slot = self.take_slot(&job, lane, None, now);
        let attempt = Attempt { team_size: threads.team_size, quantum: Some(ON_CALLER) };
        Start { job, slot, attempt, inbox: None }
    }

    pub fn remove(&mut self, id: JobId) -> Option<Job> {
        self.queue.remove(id)
    }

    pub fn release(&mut self, slot: usize, now: Instant) {
        let old = std::mem::replace(&mut self.slots[slot], Slot::Idle { since: now });
        let Slot::Taken(ended) = old else { return };
        let mut moving = Vec::new();
        if ended.lane == Lane::Spare {
            // Those like it can now use what it has shown, or its permit.
            moving = self.queue.take_all(|job| Arc::ptr_eq(&job.cost, &ended.cost));
        } else if let Some(inbox) = ended.inbox {
            // It may have left the short lane only to wait for this batch.
            let next = self.queue.with_key(inbox.key).next().map(|job| job.id);
            moving.extend(next.and_then(|id| self.queue.remove(id)));
        }
        moving.into_iter().for_each(|job| self.enqueue(job, now));
    }

    /// Gives a slot to the next job that can start. Those that it is too late for go to `refuse`.
    pub fn next_start(
        &mut self,
        threads: Threads,
        now: Instant,
        refuse: &mut dyn FnMut(Job, Refusal),
    ) -> Option<Start> {
        self.note_overruns(now);
        (0..self.slots.len()).for_each(|slot| self.fill_batch(slot, threads, now, refuse));
        loop {
            let open_head = |lane| {
                Some((lane, self.queue.head(lane).filter(|_| self.has_room(lane, threads))?))
            };
            let Some((lane, job)) = Lane::ALL.into_iter().find_map(open_head) else {
                if self.next_refusal().is_some_and(|time| time <= now) {
                    self.refuse_late(now, refuse);
                }
                return None;
            };
            // Calls that ended while it waited may have shown what it costs.
            let (id, estimate) = (job.id, *job.cost.lock());
            let is_alike = |other: &Running| Arc::ptr_eq(&other.cost, &job.cost);
            if lane == Lane::Spare && self.running().any(is_alike) {
                self.queue.skip_head(lane);
                continue;
            }
            let job = self.queue.remove(id)?;
            let is_misplaced = match lane {
                Lane::Trial | Lane::Spare => self.second_chance(&job, estimate).is_none(),
                _ => lane < self.lane_of(&job, estimate),
            };
            if is_misplaced {
                self.enqueue(job, now);
            } else if let Some(refusal) = self.lateness_at_start(&job, estimate, now) {
                refuse(job, refusal);
            } else {
                return Some(self.admit(job, lane, threads, now, refuse));
            }
        }
    }

    /// When [`Self::next_start`] may have something new to do, even if no job comes or ends.
    pub fn next_event(&self) -> Option<Instant> {
        let is_wanted = self.queue.runnable() > 0 && !self.device.is_cuda();
        let overruns = self.running().filter(|_| is_wanted).filter_map(Running::overrun);
        overruns.map(|(time, ..)| time).chain(self.next_refusal()).min()
    }

    pub fn is_running(&self) -> bool {
        self.running().next().is_some()
    }

    pub fn idle_slots(&self, at_least: Duration) -> impl Iterator<Item = usize> {
        let is_idle =
            move |slot: &Slot| matches!(slot, Slot::Idle { since } if since.elapsed() > at_least);
        (0..self.slots.len()).filter(move |&slot| is_idle(&self.slots[slot]))
    }

    fn running(&self) -> impl Iterator<Item = &Running> {
        self.slots.iter().filter_map(|slot| match slot {
            Slot::Taken(running) => Some(running),
            Slot::Idle { .. } => None,
        })
    }

    /// A GPU serves its calls in order.
    fn lane_of(&self, job: &Job, estimate: Estimate) -> Lane {
        match estimate.most_work() {
            _ if self.device.is_cuda() => Lane::Long,
            work if work >= LONG_WORK => Lane::Long,
            work if work >= MEDIUM_WORK || job.was_tried => Lane::Medium,
            // In the short lane it would run alone, and not in the next batch.
            _ if estimate.load_in_batch.is_some()
                && self.running().any(|other| other.has_key(job.batch_key)) =>
            {
                Lane::Medium
            }
            _ => Lane::Short,
        }
    }

    /// Where a job that may be short can pass the longer ones in its own lane.
    fn second_chance(&self, job: &Job, estimate: Estimate) -> Option<Lane> {
        let (least, most) = (estimate.least_work(), estimate.most_work());
        let may_be_short = least < MEDIUM_WORK && most >= MEDIUM_WORK && estimate.varies_widely();
        let lane = if job.is_restartable { Lane::Trial } else { Lane::Spare };
        (may_be_short && !job.was_tried && !self.device.is_cuda()).then_some(lane)
    }

    fn has_room(&self, lane: Lane, threads: Threads) -> bool {
        let count =
            |lanes: &[Lane]| self.running().filter(|running| lanes.contains(&running.lane)).count();
        let (permits, most) = (threads.permits_per_lane(), threads.most_calls(self.device));
        // One slot is kept for calls that are known to be short.
        let leaves_one = self.running().count() - count(&[Lane::Short]) + 1 < most;
        self.running().count() < most
            && match lane {
                _ if self.device.is_cuda() => true,
                Lane::Short => count(&[Lane::Short, Lane::Trial]) < permits,
                Lane::Medium => leaves_one && count(&[Lane::Medium]) < permits,
                Lane::Long => leaves_one && count(&[Lane::Long, Lane::Spare]) < permits,
                Lane::Trial => leaves_one && count(&[Lane::Trial]) + 1 < permits,
                Lane::Spare => leaves_one && count(&[Lane::Long, Lane::Spare]) + 1 < 2 * permits,
            }
    }

    fn admit(
        &mut self,
        mut job: Job,
        lane: Lane,
        threads: Threads,
        now: Instant,
        refuse: &mut dyn FnMut(Job, Refusal),
    ) -> Start {
        let time = LEAST_TRIAL.time.max(2 * job.cost.lock().least_work().min(MEDIUM_WORK));
        let quantum = (lane == Lane::Trial).then_some(Quantum { time, ..LEAST_TRIAL });
        job.was_tried |= quantum.is_some();
        let inbox = Inbox::of(&job, now);
        let slot = self.take_slot(&job, lane, inbox.clone(), now);
        self.fill_batch(slot, threads, now, refuse);
        let team_size = threads.team_among(self.running().count() + self.queue.runnable());
        Start { job, slot, attempt: Attempt { team_size, quantum }, inbox }
    }

    /// The first that is idle, so that the last ones stay idle and their workers can be retired.
    fn take_slot(
        &mut self,
        job: &Job,
        lane: Lane,
        inbox: Option<Arc<Inbox>>,
        now: Instant,
    ) -> usize {
        let idle = self.slots.iter().position(|slot| matches!(slot, Slot::Idle { .. }));
        let slot = idle.unwrap_or_else(|| {
            self.slots.push(Slot::Idle { since: now });
            self.slots.len() - 1
        });
        self.slots[slot] = Slot::Taken(Running {
            lane,
            since: now,
            cost: job.cost.clone(),
            least_work: Duration::ZERO,
            inbox,
            is_batch: false,
        });
        slot
    }

    /// Moves waiting jobs into a slot's batch, while that takes them.
    fn fill_batch(
        &mut self,
        slot: usize,
        threads: Threads,
        now: Instant,
        refuse: &mut dyn FnMut(Job, Refusal),
    ) {
        /// So many jobs that cannot join are passed over. Those of a size that is not known yet must run alone first.
        const MOST_PASSED: usize = 32;
        let Slot::Taken(Running { inbox: Some(inbox), .. }) = &self.slots[slot] else { return };
        // A batch cannot take the processors that fixed teams leave idle.
        if threads.team_is_fixed && self.running().count() < threads.processors / threads.team_size
        {
            return;
        }
        let inbox = inbox.clone();
        while inbox.is_open() {
            let mut candidates = self.queue.with_key(inbox.key).take(MOST_PASSED);
            let id = candidates.find(|job| batch::needs(job, now).is_some()).map(|job| job.id);
            drop(candidates);
            let Some(job) = id.and_then(|id| self.queue.remove(id)) else { return };
            let estimate = *job.cost.lock();
            if let Some(refusal) = self.lateness_at_start(&job, estimate, now) {
                refuse(job, refusal);
            } else if let Some(job) = inbox.offer(job, now) {
                return self.enqueue(job, now);
            } else if let Slot::Taken(running) = &mut self.slots[slot] {
                running.is_batch = true;
                if running.lane == Lane::Short {
                    running.lane = Lane::Medium;
                }
            }
        }
    }

    fn note_overruns(&mut self, now: Instant) {
        for slot in &mut self.slots {
            let Slot::Taken(running) = slot else { continue };
            while let Some((_, lane, work)) = running.overrun().filter(|&(time, ..)| time <= now) {
                (running.lane, running.least_work) = (lane, work);
            }
            // Again each time, or short calls like it would send the next long one into their lane.
            if !running.is_batch {
                running.cost.lock().raise_most(running.least_work);
            }
        }
    }

    /// The time that a job needs before its deadline. One that is yet to be tried may need none.
    fn time_needed(&self, job: &Job, estimate: Estimate) -> Duration {
        match self.second_chance(job, estimate) {
            Some(Lane::Trial) if !job.is_blocked => Duration::ZERO,
            _ => estimate.usual_time(),
        }
    }

    fn latest_start(&self, job: &Job, estimate: Estimate) -> Option<Instant> {
        let deadline = job.limits.deadline?;
        Some(deadline.checked_sub(self.time_needed(job, estimate)).unwrap_or(deadline))
    }

    fn lateness(&self, job: &Job, estimate: Estimate, now: Instant) -> Option<Refusal> {
        let is_past = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        if is_past(job.limits.deadline) {
            return Some(Refusal::Deadline);
        }
        is_past(self.latest_start(job, estimate))
            .then(|| Refusal::TooLate { usual: estimate.usual_time() })
    }

    /// An estimate can be wrong, so a job that has not had to wait always runs. That also renews it.
    fn lateness_at_start(&self, job: &Job, estimate: Estimate, now: Instant) -> Option<Refusal> {
        self.lateness(job, estimate, now).filter(|_| job.arrival < Some(now))
    }

    fn next_refusal(&self) -> Option<Instant> {
        self.queue.most_urgent().and_then(|(time, _)| time.checked_add(REFUSAL_DELAY))
    }

    fn refuse_late(&mut self, now: Instant, refuse: &mut dyn FnMut(Job, Refusal)) {
        while let Some((_, id)) = self.queue.most_urgent().filter(|&(time, _)| time <= now)
            && let Some(job) = self.queue.remove(id)
        {
            let estimate = *job.cost.lock();
            match self.lateness(&job, estimate, now) {
                Some(refusal) => refuse(job, refusal),
                None => self.enqueue(job, now),
            }
        }
    }
}
