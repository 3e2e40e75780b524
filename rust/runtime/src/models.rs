//! Models as Java holds them.

use std::sync::Arc;
use std::time::Instant;

use torchscope_model::{Method, Model, ModelOptions, Origin, cuda};
use torchscope_torch::{Error, Kind, Result};

use crate::scope::{Handle, Resource, Scope};
use crate::served::ServedModel;
use crate::wire::Writer;
use crate::{refusal, schedule};

/// Loads or compiles a model. Messages and reports call it `name`.
pub fn open(
    name: &str,
    origin: Origin,
    options: ModelOptions,
    max_queued: usize,
) -> Result<Handle> {
    cuda::require(options.device)?;
    let (owned_name, stack_size) = (name.to_owned(), origin.stack_size()?);
    let outcome =
        schedule::on_large_stack(stack_size, move || Model::load(&owned_name, &origin, options))?;
    let model = refusal::conclude(outcome, &format!("Loading model {name:?}"))?;
    let model = Arc::new(ServedModel::new(model, max_queued));
    Handle::insert_root(Resource::Model { model, since: Instant::now() })
}

pub(crate) fn of(handle: Handle) -> Result<Arc<ServedModel>> {
    let model = handle.with(|entry| match &entry.resource {
        Resource::Model { model, .. } => Some(model.clone()),
        _ => None,
    });
    model.ok_or_else(|| Error::new(Kind::State, "The model is closed."))
}

/// Gives `scope` a handle of its own to a model.
pub fn keep(scope: Handle, model: Handle) -> Result<Handle> {
    let model = of(model)?;
    Scope::of(scope)?.adopt(Resource::Model { model, since: Instant::now() })
}

/// The signatures of the methods, then the names of the extra files.
pub fn describe(model: Handle) -> Result<Vec<u8>> {
    let model = of(model)?;
    let mut out = Writer::new();
    out.each(&model.methods, describe_method);
    out.each(&model.extra_files.keys().collect::<Vec<_>>(), |out, name| _ = out.text(name));
    Ok(out.0)
}

fn describe_method(out: &mut Writer, method: &Method) {
    out.text(&method.name).each(&method.parameters, |out, parameter| {
        out.text(&parameter.name).text(&parameter.annotation);
        out.each(parameter.default_text().as_slice(), |out, text| _ = out.text(text));
    });
    out.text(&method.return_type);
}

pub fn extra_file(model: Handle, name: &str) -> Result<Vec<u8>> {
    let model = of(model)?;
    model.extra_files.get(name).cloned().ok_or_else(|| {
        let names: Vec<_> = model.extra_files.keys().collect();
        Error::new(
            Kind::Argument,
            format!("Model {:?} has no extra file {name:?}. It has: {names:?}.", model.name),
        )
    })
}
