//! A call, from Java's request to the reply.

mod argument;
mod bind;
mod convert;
mod reply;

use std::sync::Arc;

use torchscope_memory::{Overhead, Refusal};
use torchscope_model::footprint::Footprint;
use torchscope_model::{Guarded, Model};
use torchscope_torch::{Kind, Result, Stack, bail};

use crate::leaves::Leaf;
use crate::scope::{Handle, Scope};
use crate::wire::Reader;
use crate::{holding, models, refusal, schedule};
use argument::Arguments;
use reply::{Reply, Sharing};

/// Runs a method. The request is its name and arguments, and the reply is a handle and a value.
pub fn call(model: Handle, scope: Handle, request: &[u8]) -> Result<Vec<u8>> {
    let (model, scope) = (models::of(model)?, Scope::of(scope)?);
    let mut request = Reader(request);
    let index = model.method_index(request.text()?)?;
    let method = &model.methods[index];
    let mut charge = Overhead::under(&scope.limits);
    let arguments = Arguments::read(&mut request, &mut |bytes| scope.charge(&mut charge, bytes))?;
    let size = arguments.size;
    let objects =
        if method.writes_state || model.writes_tensors { arguments.objects() } else { Vec::new() };
    let stack = bind::bind(&model, method, arguments, &scope)?;

    // Held until the result is written out, because the result may be part of the model's state.
    let _guard = model
        .state()
        .acquire(method.writes_state, &scope.limits)
        .map_err(|cause| refusal::explain(&cause, &scope))?;
    let results: Result<Stack> = if method.history.is_tiny(size) {
        schedule::run_here(&method.history, size, &scope.limits, &scope, || {
            method.run(stack, model.state())
        })
    } else {
        let model = model.clone();
        schedule::run_on_worker(
            model.device,
            &method.history,
            size,
            &scope.limits,
            &scope,
            move || model.methods[index].run(stack, model.state()),
        )
    };
    if method.writes_state {
        recount_state(&model, &objects, &scope);
    }
    let results = results?;
    let Some(result) = results.get(0) else {
        bail!(Internal, "{}() returned nothing", method.name)
    };
    Reply::of_value(&model, &scope, result, Sharing::UnlessWritten(&objects)).map_err(|error| {
        match error.kind {
            Kind::State => refusal::explain(&Refusal::Cancelled, &scope),
            _ => error,
        }
    })
}

/// Brings the charges for a model and for the objects that it was given up to date.
fn recount_state(model: &Model, objects: &[Arc<Guarded>], scope: &Scope) {
    model.root.recount_containers();
    for object in objects {
        object.recount_containers();
        for budget in &scope.limits.budgets {
            budget.resize(
                object.value.identity(),
                object.cost(Footprint::of_value(&object.value).bytes()),
            );
        }
    }
}

/// Replies with a copy of the attribute at a dotted path.
pub fn attribute(model: Handle, scope: Handle, path: &str) -> Result<Vec<u8>> {
    let (model, scope) = (models::of(model)?, Scope::of(scope)?);
    let _guard = model
        .state()
        .acquire(false, &scope.limits)
        .map_err(|cause| refusal::explain(&cause, &scope))?;
    Reply::of_value(&model, &scope, &*model.attribute(path)?, Sharing::Never)
}

/// Replies with an object's fields as they are now. Their leaves join the object's handle.
pub fn fields(handle: Handle, number: usize) -> Result<Vec<u8>> {
    let Leaf::Object(object) = holding::leaf_of(handle, number)? else {
        bail!(Internal, "a tensor has no fields")
    };
    let _guard = object.lock.read();
    Reply::of_fields(handle, number, &object)
}
