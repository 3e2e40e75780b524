//! A call of a method as the scheduler runs it, alone or at the head of a batch.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use torchscope_memory::{Limits, Operation, Outcome, Overhead, Quantum, Refusal};
use torchscope_model::profile::{self, StepProfile};
use torchscope_model::{Cost, Sample, Sharing};
use torchscope_platform as platform;
use torchscope_torch::{Result, Stack};

use super::invocation::Invocation;
use super::pending::{Caller, CallerKind, Pending};
use super::waiting::Waiting;
use crate::metrics::{Metric, Running};
use crate::refusal;
use crate::schedule::{Attempt, Ending, Job, Joiners, Run, Work};
use crate::scope::Scope;
use crate::served::ServedModel;
use crate::wire::{Writer, tag};

pub(super) struct QueuedCall {
    model: Arc<ServedModel>,
    scope: Arc<Scope>,
    invocation: Invocation,
    arguments: Stack,
    /// For the arguments' lists and strings.
    _charge: Overhead,
    limits: Arc<Limits>,
    cost: Cost,
    caller: CallerKind,
    waiting: Option<Waiting>,
    /// Why it was not started when its turn came.
    refusal: Option<Refusal>,
}

/// What a run has shown of a call's cost.
enum Measure {
    Alone { work: Duration, sharing: Option<Sharing> },
    InBatch,
}

impl QueuedCall {
    /// The arguments come with the charge for their lists and strings.
    pub fn submit(
        model: &Arc<ServedModel>,
        scope: &Arc<Scope>,
        invocation: Invocation,
        (arguments, charge): (Stack, Overhead),
        caller: Caller,
    ) -> Result<Vec<u8>> {
        let (method, is_async) =
            (&model.methods[invocation.method], caller.kind == CallerKind::Async);
        let (kind, is_profiled) = (caller.kind, caller.kind == CallerKind::Profiler);
        let cost = method.history.cost(invocation.size);
        let pending = Pending {
            device: model.device,
            cost: cost.clone(),
            is_restartable: method.is_restartable && !is_profiled,
            batch_key: (method.can_batch() && !is_profiled)
                .then(|| std::ptr::from_ref(method).addr()),
            may_stay_on_caller: kind == CallerKind::PlatformThread && method.suits_any_thread(),
            ticket: invocation.guard.waiting_ticket(),
            counters: Some(model.counters.clone()),
        };
        let waiting = Some(Waiting::admit(model, is_async)?);
        pending.submit(scope, caller, |limits| {
            let (model, scope) = (model.clone(), scope.clone());
            Box::new(Self {
                model,
                scope,
                invocation,
                arguments,
                _charge: charge,
                limits,
                cost,
                caller: kind,
                waiting,
                refusal: None,
            })
        })
    }

    fn of(job: &mut Job) -> &mut Self {
        (&mut *job.work as &mut dyn Any).downcast_mut().expect("a batch has one type of work")
    }

    /// `None` if it has been cancelled or is past its deadline.
    fn begin<'m>(
        &mut self,
        model: &'m ServedModel,
        quantum: Option<Quantum>,
    ) -> Option<(Running<'m>, Operation)> {
        self.waiting = None;
        // A closing scope cancels its calls one by one, and the first makes way for the next.
        self.refusal = self.scope.limits.check().and(self.limits.check()).err();
        self.refusal.is_none().then(|| {
            let running = model.counters.start_run();
            let operation = Operation::evictable(&self.limits).within(quantum, running.start);
            (running, operation)
        })
    }

    fn refused(&mut self) -> Option<Run> {
        self.refusal.take().map(|cause| Run::Ended(Ending::Refused(cause)))
    }

    fn end(
        &mut self,
        operation: Operation,
        outcome: Outcome<Result<Stack>>,
        elapsed: Duration,
        measure: Measure,
    ) -> Run {
        // Its neighbours may have held the memory, as they can share its scope too.
        let lacked_room = matches!(
            (&outcome.refusal, &measure),
            (Some(Refusal::ProcessLimit { .. } | Refusal::Budget { .. }), Measure::InBatch)
        );
        if lacked_room || outcome.refusal == Some(Refusal::Preempted) {
            self.waiting = Some(Waiting::again(&self.model, self.caller == CallerKind::Async));
            return Run::Preempted;
        }
        match measure {
            Measure::InBatch => self.cost.lock().add_time(Sample::of(&outcome, elapsed, elapsed)),
            Measure::Alone { work, sharing } => {
                let (sample, mut estimate) =
                    (Sample::of(&outcome, work, elapsed), self.cost.lock());
                self.model.methods[self.invocation.method]
                    .history
                    .record(self.invocation.size, sample);
                estimate.add(sample);
                sharing
                    .filter(|_| sample.is_complete)
                    .inspect(|&sharing| estimate.add_sharing(sample, sharing));
            }
        }
        let results = refusal::conclude(outcome, &self.scope);
        drop((operation, std::mem::take(&mut self.arguments)));
        Run::Ended(Ending::Ran(self.invocation.reply(&self.model, &self.scope, results)))
    }

    /// For a run after which it may have to start again.
    fn copy_of_arguments(&self) -> Stack {
        self.arguments.iter().collect()
    }
}

impl Work for QueuedCall {
    fn run(&mut self, Attempt { team_size, quantum }: Attempt, joiners: &mut dyn Joiners) -> Run {
        let model = self.model.clone();
        let (method, cpu_start) =
            (&model.methods[self.invocation.method], platform::thread_cpu_time());
        let work = || (platform::thread_cpu_time() - cpu_start) * team_size as u32;
        let Some((running, operation)) = self.begin(&model, quantum) else {
            return self.refused().expect("it was not begun");
        };
        if self.caller == CallerKind::Profiler {
            let stack = std::mem::take(&mut self.arguments);
            let (outcome, steps) =
                profile::record(|| operation.enter(|| method.run(stack, model.state(), team_size)));
            let elapsed = running.end();
            return match self.end(
                operation,
                outcome,
                elapsed,
                Measure::Alone { work: work(), sharing: None },
            ) {
                Run::Ended(Ending::Ran(Ok(_))) => {
                    Run::Ended(Ending::Ran(Ok(write_profile(elapsed, &steps))))
                }
                failure => failure,
            };
        } else if !method.can_batch() {
            let stack = if quantum.is_some() {
                self.copy_of_arguments()
            } else {
                std::mem::take(&mut self.arguments)
            };
            let outcome = operation.enter(|| method.run(stack, model.state(), team_size));
            return self.end(
                operation,
                outcome,
                running.end(),
                Measure::Alone { work: work(), sharing: None },
            );
        }

        let (mut leader, mut runs) = (Some((operation, self.copy_of_arguments())), vec![running]);
        let (outcomes, sharing) = method.run_batch(team_size, &mut |is_last| {
            let begun = joiners.admit(is_last).iter_mut().map(Self::of).filter_map(|call| {
                let (running, operation) = call.begin(&model, None)?;
                runs.push(running);
                Some((operation, call.copy_of_arguments()))
            });
            leader.take().into_iter().chain(begun).collect()
        });
        let (size, work) = (outcomes.len(), work());
        if size > 1 {
            model.counters.add(Metric::Batches, 1);
            model.counters.add(Metric::BatchedCalls, size as i64);
        }
        let mut outcomes = outcomes.into_iter().zip(runs);
        let mut end = |call: &mut Self| {
            call.refused().unwrap_or_else(|| {
                let ((operation, outcome), running) = outcomes.next().expect("it was begun");
                let measure = if size > 1 {
                    Measure::InBatch
                } else {
                    Measure::Alone { work, sharing: Some(sharing) }
                };
                call.end(operation, outcome, running.end(), measure)
            })
        };
        let own = end(self);
        let (jobs, ends) = joiners.outcomes();
        ends.extend(jobs.iter_mut().map(Self::of).map(end));
        own
    }
}

/// As `CallProfile.java` reads it.
fn write_profile(elapsed: Duration, steps: &[StepProfile]) -> Vec<u8> {
    let mut out = Writer::new();
    out.byte(tag::NONE).size(elapsed.as_nanos() as usize).each(steps, |out, step| {
        out.text(&step.operators)
            .size(step.runs)
            .size(step.time.as_nanos() as usize)
            .text(&step.shapes);
        out.size(step.bytes).size(step.float_operations);
        out.each(step.fallback.as_slice(), |out, reason| _ = out.text(reason));
    });
    out.0
}
