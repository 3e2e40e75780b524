//! Archives from `torch.export.save`: a graph of operators as JSON, and raw weights.
//!
//! The graph becomes the `forward` of a TorchScript module, so it gets the same guards and passes as
//! a traced model. Nothing in an archive is unpickled.

mod assumptions;
mod calls;
mod devices;
mod expression;
mod formula;
mod inputs;
mod lower;
mod operands;
mod primitives;
mod record;
mod schema;
mod weights;

use serde::de::DeserializeOwned;
use torchscope_torch::{Archive, Device, Module, Result, Stack, bail};

use crate::structure::Structure;
pub(crate) use calls::UNKNOWN_OPERATOR;
use devices::Devices;
use inputs::Bounds;
pub(crate) use inputs::Inputs;
pub(crate) use primitives::PRIMITIVES;
pub(crate) use record::Record;
use schema::{CallSignature, GraphModule, OutputSpec, Program, Versioned};

const GRAPH: &str = "models/model.json";
const SCHEMA_MAJOR: u32 = 8;
/// A graph takes about 1 KB for each operator.
const MOST_JSON_BYTES: usize = 256 << 20;
const EXPORT_AGAIN: &str = "Export it again with PyTorch 2.11 to 2.16";

/// How a call's nested arguments and result map to the graph's flat ones.
pub(crate) struct Signature {
    pub inputs: Inputs,
    pub return_type: String,
    result: Structure,
}

pub(crate) struct Exported {
    pub signature: Signature,
    /// Under autocast, libtorch picks each operator's dtype, which the fused kernels would not follow.
    pub uses_autocast: bool,
}

/// Whether this is an exported program, of any age.
pub(crate) fn is_in(archive: &Archive) -> bool {
    let is_graph =
        |name: &String| name.starts_with("models/") || name == "serialized_exported_program.json";
    archive.names.iter().any(is_graph)
}

/// Gives the archive's weights and graph to `module`, whose one method must be an empty `forward`.
pub(crate) fn read(archive: &mut Archive, module: &Module, device: Device) -> Result<Exported> {
    if !archive.has(GRAPH) {
        bail!(Load, "it holds no program named \"model\". {EXPORT_AGAIN}, with torch.export.save.");
    }
    if archive.has("byteorder") && archive.read("byteorder")? != b"little" {
        bail!(Load, "its weights are big-endian. {EXPORT_AGAIN} on a little-endian machine.");
    }
    let program = parse_program(&read_bounded(archive, GRAPH)?)?;
    let call = call_signature(&program)?;
    let result = Structure::parse(&call.out_spec, &program.graph_module.field_names())?;
    let return_type = describe_result(&program, &result)?;
    let signature =
        Signature { inputs: Inputs::of(&program, call, Bounds::AsPyTorch)?, return_type, result };
    let devices = Devices::new(&program.graph_module.graph, device);
    weights::attach(archive, &module.object(), devices)?;
    let uses_autocast = lower::into_forward(&program, module, devices, signature.result.is_leaf())?;
    Ok(Exported { signature, uses_autocast })
}

fn parse_program(json: &[u8]) -> Result<Program> {
    let version = parse::<Versioned>(GRAPH, json)?.schema_version;
    if version.major != SCHEMA_MAJOR {
        bail!(
            Load,
            "it has export schema {}.{}, and only {SCHEMA_MAJOR}.x is known. {EXPORT_AGAIN}.",
            version.major,
            version.minor
        );
    }
    parse(GRAPH, json)
}

fn call_signature(program: &Program) -> Result<&CallSignature> {
    let Some(call) =
        program.graph_module.module_call_graph.first().and_then(|root| root.signature.as_ref())
    else {
        bail!(Load, "it does not say how the model is called. {EXPORT_AGAIN}.");
    };
    Ok(call)
}

fn describe_result(program: &Program, result: &Structure) -> Result<String> {
    let GraphModule { graph, signature, .. } = &program.graph_module;
    let outputs = graph.outputs.iter().zip(&signature.output_specs);
    let mut types = Vec::new();
    for (output, _) in outputs.filter(|(_, spec)| matches!(spec, OutputSpec::UserOutput(_))) {
        types.push(operands::declared_type(output)?.to_string());
    }
    if types.len() != result.leaf_count() {
        bail!(Load, "its signature does not match its graph's outputs.");
    }
    let mut types = types.into_iter();
    Ok(result.describe(&mut || types.next().unwrap_or_default()))
}

fn read_bounded(archive: &mut Archive, record: &str) -> Result<Vec<u8>> {
    let bytes = archive.size_of(record)?;
    if bytes > MOST_JSON_BYTES {
        bail!(Load, "its {record} has {bytes} bytes, and the limit is {MOST_JSON_BYTES}.");
    }
    archive.read(record)
}

fn parse<T: DeserializeOwned>(record: &str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .or_else(|error| bail!(Load, "its {record} cannot be read: {error}."))
}

impl Signature {
    /// Checks the arguments on the stack, and replaces them with the graph's flat inputs.
    pub fn flatten(&self, stack: &mut Stack) -> Result<()> {
        if self.inputs.are_plainly_valid(stack) {
            return Ok(());
        }
        let inputs = self.inputs.admit(stack)?;
        while stack.len() > 1 {
            stack.pop();
        }
        inputs.into_iter().for_each(|leaf| stack.push(leaf.value));
        Ok(())
    }

    /// Gives the graph's flat result on the stack its structure.
    pub fn unflatten(&self, stack: &mut Stack) -> Result<()> {
        if !self.result.is_leaf() {
            let Some(list) = stack.pop() else { bail!(Internal, "the graph returned nothing") };
            stack.push(self.result.fill(&mut list.parts()?.iter().map(Into::into))?);
        }
        Ok(())
    }
}
