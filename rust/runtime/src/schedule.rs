//! Runs jobs on a bounded set of workers, so that no caller waits in native code.
//!
//! libtorch keeps an OpenMP team and caches for every thread that does real work in it. So a call
//! stays on its caller's thread only if it gives libtorch none, and will soon be over.

mod batch;
mod contention;
mod gate;
mod job;
mod pool;
mod queue;
mod team;
mod worker;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use torchscope_memory::{Limits, Refusal};
use torchscope_platform::{self as platform, Busy};
use torchscope_torch::{Device, Error, Result};

use batch::Batch;
use gate::{Gate, Start, Threads};
pub(crate) use job::{Attempt, Ending, Job, JobId, Joiners, Run, Work};
use pool::Pool;
use worker::{EXIT_GUARD_INTERVAL, STACK_SIZE};
pub(crate) use worker::{on_large_stack, spawn};

static SCHEDULER: Mutex<Scheduler> = Mutex::new(Scheduler {
    threads: Threads { processors: 1, team_size: 1, team_is_fixed: false },
    devices: Vec::new(),
    refused: Vec::new(),
    alarm: None,
});
/// Wakes the timer before its alarm.
static TIMER: Condvar = Condvar::new();

struct Scheduler {
    threads: Threads,
    devices: Vec<(Gate, Pool)>,
    /// The timer ends these. Ending a job can release the next, so doing it on the spot could recurse without bound.
    refused: Vec<(Job, Ending)>,
    /// When the timer will wake by itself.
    alarm: Option<Instant>,
}

impl Scheduler {
    fn gate(&mut self, device: Device) -> &mut Gate {
        let known = self.devices.iter().position(|(gate, _)| gate.device == device);
        let index = known.unwrap_or_else(|| {
            self.devices.push((Gate::new(device), Pool::default()));
            self.devices.len() - 1
        });
        &mut self.devices[index].0
    }

    fn enqueue(&mut self, job: Job, now: Instant) {
        // Cancelling finds only the jobs that are in a queue.
        match job.limits.check() {
            Ok(()) => self.gate(job.device).enqueue(job, now),
            Err(refusal) => self.refused.push((job, Ending::Refused(refusal))),
        }
    }

    fn remove(&mut self, id: JobId) -> Option<Job> {
        self.devices.iter_mut().find_map(|(gate, _)| gate.remove(id))
    }

    /// Starts the jobs that can start, and refuses those that are too late. Call it after each change.
    fn advance(&mut self, now: Instant) {
        for (gate, pool) in &mut self.devices {
            let mut refuse = |job, refusal| self.refused.push((job, Ending::Refused(refusal)));
            let mut failed = Vec::new();
            while let Some(start) = gate.next_start(self.threads, now, &mut refuse) {
                match pool.worker(start.slot) {
                    Ok(worker) => worker.send(move || run_on_worker(start)),
                    Err(error) => {
                        gate.release(start.slot, now);
                        let joiners = Batch::new(start.inbox).close();
                        joiners.into_iter().for_each(|job| gate.enqueue(job, now));
                        failed.push((start.job, Ending::Ran(Err(error))));
                    }
                }
            }
            self.refused.append(&mut failed);
        }
        let is_sooner = |event| self.alarm.is_none_or(|alarm| event < alarm);
        if let Some(event) = self.next_event(now).filter(|&event| is_sooner(event)) {
            self.alarm = Some(event);
            TIMER.notify_one();
        }
    }

    fn next_event(&self, now: Instant) -> Option<Instant> {
        let gates = self.devices.iter().map(|(gate, _)| gate);
        let exit_guard = gates.clone().any(Gate::is_running).then(|| now + EXIT_GUARD_INTERVAL);
        let refusals = (!self.refused.is_empty()).then_some(now);
        gates.filter_map(Gate::next_event).chain(exit_guard).chain(refusals).min()
    }
}

/// Makes a change, and acts on it.
fn change<T>(action: impl FnOnce(&mut Scheduler, Instant) -> T) -> T {
    let mut scheduler = SCHEDULER.lock();
    let now = Instant::now();
    let value = action(&mut scheduler, now);
    scheduler.advance(now);
    value
}

pub(crate) fn submit(job: Job) {
    change(|scheduler, now| scheduler.enqueue(job, now));
}

/// Runs a brief job on this thread if it has the device to itself, and else submits it. libtorch gets no team for it.
pub(crate) fn run_or_submit(job: Job) {
    let start = change(|scheduler, now| {
        let threads = scheduler.threads;
        let gate = scheduler.gate(job.device);
        if gate.lets_caller_run(&job, now) {
            return Some(gate.start_on_caller(job, threads, now));
        }
        scheduler.enqueue(job, now);
        None
    });
    if let Some(start) = start {
        run(start, || ());
    }
}

/// Lets a job run that was submitted as blocked.
pub(crate) fn unblock(id: JobId) {
    change(|scheduler, now| {
        if let Some(mut job) = scheduler.remove(id) {
            job.is_blocked = false;
            scheduler.enqueue(job, now);
        }
    });
}

/// Ends a job at once if it is waiting, and at its next check if it is running.
pub(crate) fn cancel(id: JobId, limits: &Limits) {
    limits.cancel();
    let waiting = SCHEDULER.lock().remove(id);
    if let Some(job) = waiting {
        job.end(Ending::Refused(Refusal::Cancelled));
    }
}

fn run_on_worker(mut start: Start) {
    let _busy = Busy::enter();
    let team_size = team::enter(start.attempt.team_size);
    start.attempt.team_size = team_size;
    let spins = team_size > 1 && !start.job.device.is_cuda() && contention::before_call();
    let (since, cpu_start) = (Instant::now(), platform::thread_cpu_time());
    run(start, || {
        if spins {
            let cpu_time = platform::thread_cpu_time() - cpu_start;
            contention::after_call(team_size, since.elapsed(), cpu_time);
        }
    });
}

/// Runs a job and those that join it, calls `after_work`, and ends them.
fn run(Start { mut job, slot, attempt, inbox }: Start, after_work: impl FnOnce()) {
    let (device, mut batch) = (job.device, Batch::new(inbox));
    let outcome = catch_unwind(AssertUnwindSafe(|| job.work.run(attempt, &mut batch)));
    after_work();
    let left_out = batch.close();
    let outcomes = match outcome {
        Ok(own) => [own].into_iter().chain(batch.outcomes).collect::<Vec<_>>(),
        Err(panic) => (0..=batch.jobs.len())
            .map(|_| Run::Ended(Ending::Ran(Err(Error::from_panic(&*panic)))))
            .collect(),
    };
    // The slot is freed first, so that the caller's next call finds this worker and all the processors.
    let mut ended = Vec::new();
    change(|scheduler, now| {
        scheduler.gate(device).release(slot, now);
        left_out.into_iter().for_each(|job| scheduler.enqueue(job, now));
        for (job, outcome) in [job].into_iter().chain(batch.jobs).zip(outcomes) {
            match outcome {
                Run::Ended(ending) => ended.push((job, ending)),
                Run::Preempted => scheduler.enqueue(Job { was_tried: true, ..job }, now),
            }
        }
    });
    platform::guard_exit(EXIT_GUARD_INTERVAL);
    ended.into_iter().for_each(|(job, ending)| job.end(ending));
}

/// Acts on what time alone brings about: deadlines, and calls that run longer than expected.
fn keep_time() {
    let mut scheduler = SCHEDULER.lock();
    loop {
        scheduler.advance(Instant::now());
        let refused = std::mem::take(&mut scheduler.refused);
        MutexGuard::unlocked(&mut scheduler, || {
            let _busy = Busy::enter();
            platform::guard_exit(EXIT_GUARD_INTERVAL / 2);
            torchscope_torch::runtime::enter(1);
            refused.into_iter().for_each(|(job, ending)| job.end(ending));
        });
        scheduler.alarm = scheduler.next_event(Instant::now());
        match scheduler.alarm {
            Some(alarm) => _ = TIMER.wait_until(&mut scheduler, alarm),
            None => TIMER.wait(&mut scheduler),
        }
    }
}

pub(crate) fn start(processors: usize, team_size: usize, team_is_fixed: bool) -> Result<()> {
    SCHEDULER.lock().threads = Threads { processors, team_size: team_size.max(1), team_is_fixed };
    spawn("torchscope-timer", STACK_SIZE, keep_time).map(drop)
}

/// Stops the workers that traffic no longer needs. The first stays, with its warm caches.
pub(crate) fn retire_idle_workers() {
    const IDLE: Duration = Duration::from_secs(3);
    let mut retired = Vec::new();
    for (gate, pool) in &mut SCHEDULER.lock().devices {
        retired.extend(
            gate.idle_slots(IDLE).filter(|&slot| slot > 0).filter_map(|slot| pool.take(slot)),
        );
    }
    if !retired.is_empty() {
        retired.into_iter().for_each(worker::Worker::stop);
        platform::trim_malloc();
    }
}

/// Gives every call from now on this many threads, however many calls there are.
pub fn set_threads_per_call(team_size: usize) {
    change(|scheduler, _| {
        scheduler.threads = Threads { team_size, team_is_fixed: true, ..scheduler.threads };
    });
}

pub fn most_concurrent_calls(device: Device) -> usize {
    Threads { team_is_fixed: false, ..SCHEDULER.lock().threads }.most_calls(device)
}

/// The threads that a call gets when it runs alone.
pub fn threads_per_call() -> usize {
    SCHEDULER.lock().threads.team_size
}

pub(crate) fn processors() -> usize {
    SCHEDULER.lock().threads.processors
}
