//! Runs a method on its bound arguments, on the caller's thread or on a worker.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use torchscope_memory::{Operation, Outcome, Overhead, Quantum, Refusal};
use torchscope_model::footprint::Footprint;
use torchscope_model::{Guarded, InputSize, Method, Sample, StateGuard, TINY_BYTES, TINY_TIME};
use torchscope_platform as platform;
use torchscope_torch::{IValue, Kind, Result, Stack, bail};

use super::pending::{Caller, CallerKind, Pending};
use super::reply::{Reply, Sharing};
use super::waiting::Waiting;
use crate::metrics::Metric;
use crate::refusal;
use crate::schedule::{Attempt, Run};
use crate::scope::Scope;
use crate::served::ServedModel;

/// A call that passes this on its caller's thread starts again on a worker.
const TINY: Quantum = Quantum { time: TINY_TIME.saturating_mul(4), block: TINY_BYTES };

pub(super) struct Invocation {
    pub method: usize,
    pub size: InputSize,
    /// Those among the arguments, if anything can change them.
    pub objects: Vec<Arc<Guarded>>,
    /// Held until the result is written out, because the result may be part of the model's state.
    pub guard: StateGuard,
}

/// Counts a call that cannot be restarted while it runs on its caller's thread.
pub(super) struct Place<'m>(Option<&'m AtomicUsize>);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.inspect(|count| _ = count.fetch_sub(1, Relaxed));
    }
}

impl Invocation {
    /// `None` if the call is to go to a worker.
    pub fn place_on_this_thread<'m>(&mut self, model: &'m ServedModel, caller: CallerKind) -> Option<Place<'m>> {
        let method = &model.methods[self.method];
        if !(method.history.is_tiny(self.size) && self.guard.is_granted_soon()) {
            return None;
        } else if method.is_restartable {
            return Some(Place(None));
        }
        // Nothing moves such a call if it turns out long. So their number is bounded, and leaves a carrier free.
        static ON_CARRIERS: AtomicUsize = AtomicUsize::new(0);
        let (count, most) = match caller {
            CallerKind::PlatformThread => (&model.on_callers, model.processors.max(2)),
            CallerKind::VirtualThread => (&ON_CARRIERS, model.processors - 1),
            CallerKind::Async => return None,
        };
        let grow = |count: usize| (count < most).then_some(count + 1);
        count.try_update(Relaxed, Relaxed, grow).ok().map(|_| Place(Some(count)))
    }

    pub fn run_here(&mut self, model: &ServedModel, scope: &Arc<Scope>, stack: Stack) -> Run {
        let (method, start) = (&model.methods[self.method], Instant::now());
        let operation =
            Operation::under(&scope.limits).within(method.is_restartable.then_some(TINY), start);
        let (outcome, elapsed) =
            timed(model, start, || operation.enter(|| method.run(stack, model.state())));
        method.history.record(self.size, sample(&outcome, elapsed, elapsed));
        if outcome.refusal == Some(Refusal::Preempted) {
            method.history.set_tiny(self.size, false);
            return Run::Preempted;
        }
        let results = refusal::conclude(outcome, scope);
        drop(operation);
        Run::Ended(self.reply(model, scope, results))
    }

    /// The arguments come with the charge for their lists and strings.
    pub fn submit(
        mut self,
        model: &Arc<ServedModel>,
        scope: &Arc<Scope>,
        (mut arguments, charge): (Stack, Overhead),
        caller: Caller,
    ) -> Result<Vec<u8>> {
        let (method, is_async) = (&model.methods[self.method], caller.kind == CallerKind::Async);
        let cost = method.history.cost(self.size);
        let pending = Pending {
            device: model.device,
            cost: cost.clone(),
            is_restartable: method.is_restartable,
            ticket: self.guard.waiting_ticket(),
            counters: Some(model.counters.clone()),
        };
        let mut waiting = Some(Waiting::admit(model, is_async)?);
        let (model, own_scope) = (model.clone(), scope.clone());
        pending.submit(scope, caller, move |limits| {
            Box::new(move |Attempt { team_size, quantum }| {
                let (_charge, scope, method) = (&charge, &own_scope, &model.methods[self.method]);
                drop(waiting.take());
                // A closing scope cancels its calls one by one, and the first makes way for the next.
                if let Err(cause) = scope.limits.check().and(limits.check()) {
                    return Run::Ended(Err(refusal::explain(&cause, scope)));
                }
                let stack = match quantum {
                    Some(_) => arguments.iter().collect(),
                    None => std::mem::take(&mut arguments),
                };
                let (start, cpu_start) = (Instant::now(), platform::thread_cpu_time());
                let operation = Operation::evictable(&limits).within(quantum, start);
                let (outcome, elapsed) =
                    timed(&model, start, || operation.enter(|| method.run(stack, model.state())));
                let work = (platform::thread_cpu_time() - cpu_start) * team_size as u32;
                if outcome.refusal == Some(Refusal::Preempted) {
                    waiting = Some(Waiting::again(&model, is_async));
                    return Run::Preempted;
                }
                let sample = sample(&outcome, work, elapsed);
                method.history.record(self.size, sample);
                cost.lock().add(sample);
                let results = refusal::conclude(outcome, scope);
                drop((operation, std::mem::take(&mut arguments)));
                Run::Ended(self.reply(&model, scope, results))
            })
        })
    }

    fn reply(
        &mut self,
        model: &ServedModel,
        scope: &Arc<Scope>,
        results: Result<Stack>,
    ) -> Result<Vec<u8>> {
        let method = &model.methods[self.method];
        if method.writes_state() {
            self.recount_state(model, scope);
        }
        let mut returned = Vec::new();
        let reply = results.and_then(|results| {
            let sharing = Sharing::UnlessWritten(&self.objects);
            Reply::of_value(model, scope, sole_result(&results, method)?, sharing, &mut returned)
                .map_err(|error| match error.kind {
                    Kind::State => refusal::explain(&Refusal::Cancelled, scope),
                    _ => error,
                })
        });
        self.objects.append(&mut returned);
        model.state().review(&self.guard, &self.objects);
        reply
    }

    /// Brings the charges for the model and for the objects that it was given up to date.
    fn recount_state(&self, model: &ServedModel, scope: &Scope) {
        model.root.recount_containers();
        for object in &self.objects {
            object.recount_containers();
            for budget in &scope.limits.budgets {
                budget.resize(
                    object.value.identity(),
                    object.cost(Footprint::of_value(&object.value).bytes()),
                );
            }
        }
    }
}

fn sole_result<'r>(results: &'r Stack, method: &Method) -> Result<&'r IValue> {
    let Some(result) = results.get(0) else {
        bail!(Internal, "{}() returned nothing", method.name)
    };
    Ok(result)
}

/// Counts a call as running, and returns the time since `start`.
fn timed<T>(model: &ServedModel, start: Instant, run: impl FnOnce() -> T) -> (T, Duration) {
    model.counters.add(Metric::Running, 1);
    let running = scopeguard::guard((), |()| model.counters.add(Metric::Running, -1));
    let value = run();
    let elapsed = start.elapsed();
    model.counters.add_time(Metric::RunningNanos, elapsed);
    drop(running);
    (value, elapsed)
}

fn sample(outcome: &Outcome<Result<Stack>>, work: Duration, elapsed: Duration) -> Sample {
    let is_complete = outcome.value.is_ok() && outcome.refusal.is_none();
    Sample { work, elapsed, largest_block: outcome.largest_block, is_complete }
}
