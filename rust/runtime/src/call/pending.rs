//! Hands a call to the scheduler, and its outcome back to the caller.

use std::sync::Arc;

use torchscope_memory::{Limits, Refusal};
use torchscope_model::{Cost, Ticket};
use torchscope_torch::{Device, Result};

use crate::metrics::{Counters, Metric};
use crate::refusal;
use crate::schedule::{self, Ending, Job, JobId, Work};
use crate::scope::{Resource, Scope};
use crate::wire::{Writer, tag};

/// Takes a pending call's reply, once and on any thread. All that the call held is free by then.
pub type Completion = Box<dyn FnOnce(Result<Vec<u8>>) + Send>;

/// In the order of `Call.Kind` in Java.
#[derive(Clone, Copy, PartialEq)]
pub enum CallerKind {
    PlatformThread,
    /// It keeps its carrier while it is in native code.
    VirtualThread,
    /// No thread waits for the call, so nothing but the queue's bound holds the caller back.
    Async,
    /// It waits for a profile of the call, in place of its result.
    Profiler,
}

pub struct Caller<'c> {
    pub kind: CallerKind,
    /// Called only if the reply will come later.
    pub completion: &'c mut dyn FnMut() -> Result<Completion>,
}

pub(super) struct Pending {
    pub device: Device,
    pub cost: Cost,
    pub is_restartable: bool,
    pub batch_key: Option<usize>,
    /// Its caller has a platform thread with nothing else to do, on which the call would leave nothing behind.
    pub may_stay_on_caller: bool,
    /// Its request for the model's state, if that has yet to be granted.
    pub ticket: Option<Ticket>,
    /// Where its outcome is counted.
    pub counters: Option<Arc<Counters>>,
}

impl Pending {
    /// Replies with the call's handle, which `scope` owns until the call ends. `work` is made for the call's limits.
    pub fn submit(
        self,
        scope: &Arc<Scope>,
        caller: Caller,
        work: impl FnOnce(Arc<Limits>) -> Box<dyn Work>,
    ) -> Result<Vec<u8>> {
        let Self { device, cost, is_restartable, batch_key, may_stay_on_caller, ticket, counters } =
            self;
        let (id, limits, complete) =
            (JobId::next(), Arc::new(scope.limits.for_call()), (caller.completion)()?);
        let handle = scope.adopt(Resource::Call { job: id, limits: limits.clone() })?;
        let scope = scope.clone();
        let on_end = move |ending| {
            let metric = match &ending {
                Ending::Ran(Ok(_)) => Metric::Succeeded,
                Ending::Ran(Err(_)) | Ending::Refused(Refusal::Cancelled) => Metric::Failed,
                Ending::Refused(_) => Metric::Refused,
            };
            counters.into_iter().for_each(|counters| counters.add(metric, 1));
            handle.close();
            complete(match ending {
                Ending::Ran(reply) => reply,
                Ending::Refused(cause) => Err(refusal::explain(&cause, &scope)),
            });
        };
        let job = Job {
            id,
            device,
            work: work(limits.clone()),
            limits,
            cost,
            arrival: None,
            is_blocked: ticket.is_some(),
            is_restartable,
            was_tried: false,
            batch_key,
            on_end: Box::new(on_end),
        };
        if may_stay_on_caller {
            schedule::run_or_submit(job)
        } else {
            schedule::submit(job)
        }
        ticket.inspect(|ticket| ticket.when_granted(move || schedule::unblock(id)));

        let mut out = Writer::new();
        out.byte(tag::PENDING).long(handle.0);
        Ok(out.0)
    }
}
