//! Decides which thread runs a call.
//!
//! libtorch keeps an OpenMP team and caches for every thread that does real work in it. So only
//! calls that have proved tiny stay on the caller's thread, and the rest go to a bounded set of
//! workers while the caller waits.

mod contention;
mod gate;
mod team;
mod worker;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use torchscope_memory::{Limits, Operation};
use torchscope_model::{History, InputSize};
use torchscope_platform as platform;
use torchscope_torch::{Device, Result};

use crate::refusal;
pub(crate) use gate::{configure, retire_idle_workers, wake_cancelled};
pub use gate::{most_concurrent_calls, set_threads_per_call, threads_per_call};
pub(crate) use worker::{on_large_stack, spawn};

/// Runs a call whose `history` says that it is tiny.
pub(crate) fn run_here<T>(
    history: &History,
    size: InputSize,
    limits: &Arc<Limits>,
    who: &dyn Display,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let outcome = Operation::run(limits, work);
    history.record(size, start.elapsed(), &outcome);
    refusal::conclude(outcome, who)
}

/// Waits for a worker, and then for it to run the call.
pub(crate) fn run_on_worker<T: Send + 'static>(
    device: Device,
    history: &History,
    size: InputSize,
    limits: &Arc<Limits>,
    who: &dyn Display,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let mut permit = gate::enter(device, limits, || history.expected(size))
        .map_err(|cause| refusal::explain(&cause, who))?;
    let (limits, team_size) = (limits.clone(), permit.team_size);
    let spins = team_size > 1 && !device.is_cuda() && contention::before_call();
    let (outcome, elapsed, cpu_time) = permit.run(move || {
        team::enter(team_size);
        let (start, cpu_time) = (Instant::now(), platform::thread_cpu_time());
        let outcome = Operation::run(&limits, work);
        (outcome, start.elapsed(), platform::thread_cpu_time() - cpu_time)
    })?;
    if spins {
        contention::after_call(team_size, elapsed, cpu_time);
    }
    history.record(size, cpu_time.mul_f64(team_size as f64), &outcome);
    drop(permit);
    refusal::conclude(outcome, who)
}
