//! A call of a method that has its place in line: whether it stays on its caller's thread, and its reply.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use torchscope_memory::{Operation, Quantum, Refusal};
use torchscope_model::footprint::Footprint;
use torchscope_model::{Guarded, InputSize, Method, Sample, StateGuard, TINY_BYTES, TINY_TIME};
use torchscope_torch::{IValue, Kind, Result, Stack, bail};

use super::pending::CallerKind;
use super::reply::{Reply, Sharing};
use crate::refusal;
use crate::scope::Scope;
use crate::served::ServedModel;

/// A call that passes this on its caller's thread starts again on a worker.
const TINY: Quantum =
    Quantum { time: TINY_TIME.saturating_mul(4), block: TINY_BYTES, needs_no_team: false };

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
    pub fn place_on_this_thread<'m>(
        &mut self,
        model: &'m ServedModel,
        caller: CallerKind,
    ) -> Option<Place<'m>> {
        let method = &model.methods[self.method];
        if caller == CallerKind::Profiler
            || !(method.history.is_tiny(self.size) && self.guard.is_granted_soon())
        {
            return None;
        } else if method.is_restartable {
            return Some(Place(None));
        }
        // Nothing moves such a call if it turns out long. So their number is bounded, and leaves a carrier free.
        static ON_CARRIERS: AtomicUsize = AtomicUsize::new(0);
        let (count, most) = match caller {
            CallerKind::PlatformThread => (&model.on_callers, model.processors.max(2)),
            CallerKind::VirtualThread => (&ON_CARRIERS, model.processors - 1),
            CallerKind::Async | CallerKind::Profiler => return None,
        };
        let grow = |count: usize| (count < most).then_some(count + 1);
        count.try_update(Relaxed, Relaxed, grow).ok().map(|_| Place(Some(count)))
    }

    /// `None` if the call was preempted.
    pub fn run_here(
        &mut self,
        model: &ServedModel,
        scope: &Arc<Scope>,
        stack: Stack,
    ) -> Option<Result<Vec<u8>>> {
        let (method, running) = (&model.methods[self.method], model.counters.start_run());
        let operation = Operation::under(&scope.limits)
            .within(method.is_restartable.then_some(TINY), running.start);
        let outcome = operation.enter(|| method.run(stack, model.state(), 1));
        let elapsed = running.end();
        method.history.record(self.size, Sample::of(&outcome, elapsed, elapsed));
        if outcome.refusal == Some(Refusal::Preempted) {
            method.history.set_tiny(self.size, false);
            return None;
        }
        let results = refusal::conclude(outcome, scope);
        drop(operation);
        Some(self.reply(model, scope, results))
    }

    /// Call it once the operation has been dropped, and the arguments.
    pub fn reply(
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
