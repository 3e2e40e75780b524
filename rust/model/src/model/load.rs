//! Turns a file or source text into a [`Model`].

use std::path::{Path, PathBuf};

use torchscope_kernels::Precision;
use torchscope_memory::{HEAP, Operation, Outcome};
use torchscope_torch::{Archive, Device, Error, IValue, Kind, Module, Result, Tag, Value, runtime};

use super::file::{self, Contents, Format};
use super::{Method, Model, Mutations, StateLock, source};
use crate::cuda::{Placement, StreamChoice};
use crate::export::{self, Exported};
use crate::footprint::{Footprint, Largest, all_parts, note_tensor};
use crate::package::{self, Package};
use crate::{cuda, passes};

const STACK_SIZE: usize = 256 << 20;

pub enum Origin {
    File(PathBuf),
    Source(String),
}

#[derive(Clone, Copy)]
pub struct ModelOptions {
    pub device: Device,
    pub optimize: bool,
    pub precision: Precision,
    /// The caller validates requests, so a package need not be shown to be safe.
    pub trusts_inputs: bool,
    /// The most calls that will ever run at once. A package keeps an instance for each.
    pub concurrent_calls: usize,
}

impl Origin {
    /// The stack that loading needs. libtorch's parser and passes recurse as deep as the source nests.
    pub fn stack_size(&self) -> Result<usize> {
        match self {
            Self::File(_) => Ok(STACK_SIZE),
            Self::Source(text) => Ok(STACK_SIZE + source::stack_for(text)?),
        }
    }
}

impl Model {
    /// Loads or compiles a model, on a thread with [`Origin::stack_size`]. Messages call it `name`.
    pub fn load(name: &str, origin: &Origin, options: ModelOptions) -> Outcome<Result<Self>> {
        runtime::enter(1);
        let build =
            || cuda::run_on_default_stream(options.device, || build(name.into(), origin, options));
        let (Outcome { value, mut refusal, largest_block }, retained) = Operation::measure(build);
        let value =
            value.map_err(|error| explain(error, name, origin)).map(|(mut model, native_bytes)| {
                // Some of libtorch's classes keep their weights in our allocator and some in malloc's.
                let seen = model.footprint().bytes_where(|storage| storage.device == Device::CPU);
                model.hidden_bytes = retained.saturating_sub(seen);
                match HEAP.book(native_bytes.saturating_sub(model.hidden_bytes)) {
                    Ok(booking) => model.booked = Some(booking),
                    Err(cause) => _ = refusal.get_or_insert(cause),
                }
                log::debug!(
                    "loaded {name:?} with {} method(s) and {retained} bytes",
                    model.methods.len()
                );
                model
            });
        Outcome { value, refusal, largest_block }
    }
}

fn explain(error: Error, name: &str, origin: &Origin) -> Error {
    let verb = if matches!(origin, Origin::File(_)) { "load" } else { "compile" };
    match error.kind {
        Kind::Load | Kind::Execution => {
            Error::new(Kind::Load, format!("Cannot {verb} {name:?}: {}", advise(&error)))
        }
        _ => error,
    }
}

/// Also returns the stored size of the weights that libtorch keeps to itself.
fn build(name: String, origin: &Origin, options: ModelOptions) -> Result<(Model, usize)> {
    let device = options.device;
    Ok(match origin {
        Origin::Source(text) => from_module(name, &source::compile(text)?, options, None)?,
        Origin::File(path) => {
            let Contents { extra_files, format } = file::inspect(path)?;
            let (model, native_bytes) = match format {
                Format::Script(saved_on) => {
                    from_module(name, &Module::load(path, device)?, options, Some(saved_on))?
                }
                Format::Export(mut archive) => from_export(name, &mut archive, options)?,
                Format::Package(mut archive) => from_package(name, path, &mut archive, options)?,
            };
            (Model { extra_files, ..model }, native_bytes)
        }
    })
}

fn from_module(
    name: String,
    module: &Module,
    options: ModelOptions,
    saved_on: Option<passes::SavedOn>,
) -> Result<(Model, usize)> {
    let ModelOptions { device, optimize, precision, .. } = options;
    let weights = ready_for_inference(&module.object())?;
    let program =
        passes::prepare(module, passes::Settings { optimize, precision, device, saved_on })?;
    let effects = || program.methods.iter().map(|(_, prepared)| &prepared.effects);
    let lock = StateLock::new(Mutations {
        writes_state: effects().any(|effects| effects.writes_state),
        writes_tensors: effects().any(|effects| effects.writes_tensors),
        resizes_tensors: effects().any(|effects| effects.resizes_tensors),
    });
    let needs_default_stream =
        effects().any(|effects| effects.resizes_tensors || effects.uses_extensions);
    let stream = if needs_default_stream { StreamChoice::Default } else { StreamChoice::PerCall };
    let methods = program
        .methods
        .into_iter()
        .map(|(function, prepared)| Method::new(function, prepared, Placement { device, stream }));
    let model = Model {
        largest_weights: weights.largest,
        constants: program.constants,
        packed: program.packed,
        ..Model::new(name, device, module.object(), methods.collect::<Result<_>>()?, lock)
    };
    Ok((model, weights.native_bytes))
}

fn from_export(
    name: String,
    archive: &mut Archive,
    options: ModelOptions,
) -> Result<(Model, usize)> {
    let module = source::compile("def forward(self): return 0")?;
    let Exported { signature, uses_autocast } = export::read(archive, &module, options.device)?;
    let options = ModelOptions { optimize: options.optimize && !uses_autocast, ..options };
    // Every device in the graph is already the right one, as in a file from the model's GPU.
    let (mut model, native_bytes) =
        from_module(name, &module, options, Some(passes::SavedOn::Gpu))?;
    model.methods[0].set_signature(signature);
    Ok((model, native_bytes))
}

fn from_package(
    name: String,
    path: &Path,
    archive: &mut Archive,
    ModelOptions { device, trusts_inputs, concurrent_calls, .. }: ModelOptions,
) -> Result<(Model, usize)> {
    let (mut methods, mut weight_bytes) = (Vec::new(), 0);
    for model in package::models_in(archive) {
        let package =
            Package::load(path, archive, &model, device, trusts_inputs, concurrent_calls)?;
        weight_bytes += package.contract.weight_bytes;
        methods.push(Method::of_package(&model, package, device));
    }
    let writes_state = methods.iter().any(Method::writes_state);
    let lock = StateLock::new(Mutations { writes_state, ..Mutations::default() });
    let booked_on_gpu = cuda::Booking::new(device, weight_bytes)?;
    let host_bytes = if booked_on_gpu.is_some() { 0 } else { weight_bytes };
    Ok((
        Model { booked_on_gpu, ..Model::new(name, device, Value::none(), methods, lock) },
        host_bytes,
    ))
}

/// What a walk over a module's attributes finds.
#[derive(Default)]
struct Weights {
    largest: Largest,
    /// The stored size of those inside libtorch's own classes.
    native_bytes: usize,
}

/// Switches every module to eval mode and every weight to no gradient.
fn ready_for_inference(root: &IValue) -> Result<Weights> {
    let mut weights = Weights::default();
    for part in all_parts(root) {
        if let Some(tensor) = part.as_tensor() {
            if tensor.requires_grad() {
                drop(tensor.f_set_requires_grad(false)?);
            }
            note_tensor(&mut weights.largest, Footprint::of_tensor(&tensor).bytes(), &tensor);
        } else if part.tag() == Tag::Object {
            let class = part.type_of()?;
            if class.is_module() && class.member_names().iter().any(|name| name == "training") {
                part.set_field("training", &Value::from(false))?;
            }
            weights.native_bytes +=
                part.native_state()?.map_or(0, |state| Footprint::of_value(&state).bytes());
        }
    }
    Ok(weights)
}

fn advise(error: &Error) -> String {
    if ["classes.xnnpack.", "prepacked::", "vulkan", "metal_prepack::"]
        .iter()
        .any(|sign| error.message.contains(sign))
    {
        return "it went through optimize_for_mobile, whose operators this libtorch does not have. \
                Save the model without that step."
            .into();
    }
    let unknown = [
        "Unknown builtin op",
        "Unknown type name '__torch__.torch.classes",
        export::UNKNOWN_OPERATOR,
    ];
    let advice = "\nIf that is a custom operator or class, load its library first with \
                  TorchModel.loadOperators. Otherwise this libtorch does not have it.";
    let is_unknown = unknown.iter().any(|text| error.message.contains(text));
    format!("{error}{}", if is_unknown { advice } else { "" })
}
