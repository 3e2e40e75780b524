//! A call, from Java's request to the reply.
//!
//! Each function replies at once if it can. If not, it replies with the handle of a pending call, and
//! the real reply goes to the caller's completion.

mod argument;
mod bind;
mod convert;
mod invocation;
mod pending;
mod queued;
mod reply;
mod waiting;

use std::slice;
use std::sync::Arc;

use torchscope_memory::Overhead;
use torchscope_model::{Cost, Estimate, StateGuard, Writes};
use torchscope_torch::{Device, Kind, Result, bail};

use crate::leaves::Leaf;
use crate::metrics::Metric;
use crate::schedule::{Attempt, Ending, Joiners, Run, Work};
use crate::scope::{Handle, Scope};
use crate::served::ServedModel;
use crate::wire::Reader;
use crate::{holding, models, refusal};
use argument::Arguments;
use invocation::Invocation;
use pending::Pending;
pub use pending::{Caller, CallerKind, Completion};
use queued::QueuedCall;
use reply::{Reply, Sharing};

/// Runs a method. The request is its name and arguments, and the reply is a value and a handle.
pub fn call(model: Handle, scope: Handle, request: &[u8], caller: Caller) -> Result<Vec<u8>> {
    let (model, mut has_run) = (models::of(model)?, false);
    start(&model, scope, request, caller, &mut has_run).inspect_err(|error| {
        let is_refused = !has_run && matches!(error.kind, Kind::Overloaded | Kind::Deadline);
        model.counters.add(if is_refused { Metric::Refused } else { Metric::Failed }, 1);
    })
}

fn start(
    model: &Arc<ServedModel>,
    scope: Handle,
    request: &[u8],
    caller: Caller,
    has_run: &mut bool,
) -> Result<Vec<u8>> {
    let (scope, mut request) = (Scope::of(scope)?, Reader(request));
    let index = model.method_index(request.text()?)?;
    let method = &model.methods[index];
    let mut charge = Overhead::under(&scope.limits);
    let arguments = Arguments::read(&mut request, &mut |bytes| scope.charge(&mut charge, bytes))?;
    let bind = || bind::bind(model, method, &arguments, &scope);
    let mut stack = bind()?;
    check(&scope)?;

    let objects =
        if model.state().mutations.writes_state { arguments.objects() } else { Vec::new() };
    let guard = model.state().request(method.writes, &objects);
    let mut invocation = Invocation { method: index, size: arguments.size, objects, guard };
    if let Some(_place) = invocation.place_on_this_thread(model, caller.kind) {
        if let Some(reply) = invocation.run_here(model, &scope, stack) {
            *has_run = true;
            return reply.inspect(|_| model.counters.add(Metric::Succeeded, 1));
        }
        stack = bind()?;
    }
    QueuedCall::submit(model, &scope, invocation, (stack, charge), caller)
}

/// Replies with a copy of the attribute at a dotted path.
pub fn attribute(model: Handle, scope: Handle, path: String, caller: Caller) -> Result<Vec<u8>> {
    let (model, scope) = (models::of(model)?, Scope::of(scope)?);
    check(&scope)?;
    let guard = model.state().request(Writes::Nothing, &[]);
    read(&scope.clone(), guard, caller, move |_| {
        Reply::of_value(&model, &scope, &*model.attribute(&path)?, Sharing::Never, &mut Vec::new())
    })
}

/// Replies with an object's fields as they are now. Their leaves join the object's handle.
pub fn fields(handle: Handle, number: usize, caller: Caller) -> Result<Vec<u8>> {
    let Leaf::Object(object) = holding::leaf_of(handle, number)? else {
        bail!(Internal, "a tensor has no fields")
    };
    let guard = object.lock.request(Writes::Nothing, slice::from_ref(&object));
    read(&holding::owner(handle)?, guard, caller, move |guard| {
        let reply = Reply::of_fields(handle, number, &object);
        object.lock.review(guard, slice::from_ref(&object));
        reply
    })
}

/// Reads a model's state: on this thread, unless a call is changing it.
fn read(
    scope: &Arc<Scope>,
    mut guard: StateGuard,
    caller: Caller,
    reply: impl Fn(&StateGuard) -> Result<Vec<u8>> + Send + 'static,
) -> Result<Vec<u8>> {
    if guard.is_granted_soon() {
        return reply(&guard);
    }
    let pending = Pending {
        device: Device::CPU,
        cost: Cost::new(Estimate::of_trivial_work().into()),
        is_restartable: false,
        batch_key: None,
        may_stay_on_caller: false,
        ticket: guard.waiting_ticket(),
        counters: None,
    };
    pending.submit(scope, caller, |_| Box::new(Read(move || reply(&guard))))
}

struct Read<F>(F);

impl<F: Fn() -> Result<Vec<u8>> + Send + 'static> Work for Read<F> {
    fn run(&mut self, _: Attempt, _: &mut dyn Joiners) -> Run {
        Run::Ended(Ending::Ran(self.0()))
    }
}

fn check(scope: &Scope) -> Result<()> {
    scope.limits.check().map_err(|cause| refusal::explain(&cause, scope))
}
