//! A call, from Java's request to the reply.

mod argument;
mod bind;
mod convert;
mod reply;

use crate::error::bail;
use crate::footprint::Footprint;
use crate::handles::Handle;
use crate::holding::Leaf;
use crate::model::Model;
use crate::torch::Stack;
use crate::wire::Reader;
use crate::{Kind, Result, Scope, refusal, schedule};
use argument::Arguments;
use reply::{Reply, Sharing};
use torchscope_memory::Refusal;

/// Runs a method. The request is its name and arguments, and the reply is a handle and a value.
pub fn call(model: Handle, scope: Handle, request: &[u8]) -> Result<Vec<u8>> {
    let (model, scope) = (Model::of(model)?, Scope::of(scope)?);
    let mut request = Reader(request);
    let index = model.method_index(request.text()?)?;
    let method = &model.methods[index];
    let arguments = Arguments::read(&mut request)?;
    let size = arguments.size;
    let may_outgrow_limit = method.writes_state && !scope.terms.budgets.is_empty();
    let objects = if may_outgrow_limit { arguments.objects() } else { Vec::new() };
    let stack = bind::bind(&model, method, arguments, &scope)?;

    // Held until the result is written out, because the result may be part of the model's state.
    let _turn = model
        .state()
        .acquire(method.writes_state, &scope.terms)
        .map_err(|cause| refusal::explain(&cause, &scope))?;
    let results: Stack = if method.history.is_tiny(size) {
        schedule::run_here(&method.history, size, &scope, || method.run(stack))
    } else {
        let model = model.clone();
        schedule::run_on_worker(&method.history, size, &scope, move || {
            model.methods[index].run(stack)
        })
    }?;
    for object in objects {
        let bytes = Footprint::of_value(&object.value).bytes();
        scope.terms.budgets.iter().for_each(|budget| budget.resize(object.value.identity(), bytes));
    }
    let Some(result) = results.get(0) else {
        bail!(Internal, "{}() returned nothing", method.name)
    };
    Reply::of_value(&model, &scope, result, Sharing::UnlessWritten).map_err(|error| {
        match error.kind {
            Kind::State => refusal::explain(&Refusal::Cancelled, &scope),
            _ => error,
        }
    })
}

/// Replies with a copy of the attribute at a dotted path.
pub fn attribute(model: Handle, scope: Handle, path: &str) -> Result<Vec<u8>> {
    let (model, scope) = (Model::of(model)?, Scope::of(scope)?);
    let _turn = model
        .state()
        .acquire(false, &scope.terms)
        .map_err(|cause| refusal::explain(&cause, &scope))?;
    Reply::of_value(&model, &scope, &*model.attribute(path)?, Sharing::Never)
}

/// Replies with an object's fields as they are now. Their leaves join the object's handle.
pub fn fields(handle: Handle, number: usize) -> Result<Vec<u8>> {
    let Leaf::Object(object) = Leaf::of(handle, number)? else {
        bail!(Internal, "a tensor has no fields")
    };
    let _turn = object.lock.read();
    Reply::of_fields(handle, number, &object)
}
