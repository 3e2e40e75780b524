//! Lets a model run on another device than the one that it was traced on.

use torchscope_torch::{Device, GraphValue, Node, Primitive, Result, Value};

use super::patterns::{constant, is_none};
use crate::cuda;

/// Where a file's weights were.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SavedOn {
    Cpu,
    Gpu,
}

/// Turns any GPU into the model's device, and leaves the CPU and `None` as they are.
pub(super) static FOLLOW_MODEL: Primitive = Primitive {
    schema: "torchscope::follow_model(Device? named, Device own) -> Device?",
    is_pure: true,
    body: |arguments| {
        let names_gpu = arguments[0].as_device().is_some_and(Device::is_cuda);
        Ok(arguments[usize::from(names_gpu)].into())
    },
};

pub(super) fn retarget(nodes: &[&Node], device: Device, saved_on: Option<SavedOn>) -> Result<()> {
    // A script that was saved on the CPU may mean to use a GPU for a part, if there is one.
    let every_gpu_follows =
        saved_on == Some(SavedOn::Gpu) || (saved_on.is_some() && !cuda::has_gpu());
    for node in nodes {
        if device.is_cuda() {
            fetch_lengths(node)?;
        }
        if every_gpu_follows && node.kind() == "aten::cuda" {
            replace_cuda_call(node, device)?;
        }
        let Some(named) = node.argument("device") else { continue };
        // Tracing writes the device into every operator that makes or moves a tensor.
        let replacement = match constant_device(named) {
            Some(Device::CPU)
                if device.is_cuda() && saved_on != Some(SavedOn::Gpu) && looks_traced(node) =>
            {
                node.insert_constant(device)?
            }
            Some(other)
                if other.is_cuda()
                    && (every_gpu_follows || (saved_on.is_some() && looks_traced(node))) =>
            {
                node.insert_constant(device)?
            }
            None if every_gpu_follows
                && !is_none(named)
                && named.producer().kind() != "prim::device" =>
            {
                node.insert(
                    FOLLOW_MODEL.kind(),
                    &[named, node.insert_constant(device)?],
                    named.type_of(),
                    node,
                )?
            }
            _ => continue,
        };
        if let Some(position) = node.inputs().position(|input| input == named) {
            node.replace_input(position, replacement)?;
        }
    }
    Ok(())
}

/// Makes `x.cuda()` mean `x.to(device)`.
fn replace_cuda_call(node: &Node, device: Device) -> Result<()> {
    let (Some(tensor), Some(output)) = (node.input(0), node.output()) else { return Ok(()) };
    let options = [device.into(), Value::none(), false.into(), false.into()]
        .map(|option| node.insert_constant(option));
    let inputs: Vec<_> = [Ok(tensor)].into_iter().chain(options).collect::<Result<_>>()?;
    output.replace_uses(node.insert("aten::to", &inputs, output.type_of(), node)?)
}

/// A saved file spells a constant as `torch.device("cuda:0")`. Any GPU counts as the first here.
fn constant_device(value: &GraphValue) -> Option<Device> {
    if value.producer().kind() != "aten::device" {
        return value.constant()?.as_device();
    }
    match value.producer().input(0)?.constant()?.as_bytes()? {
        b"cpu" => Some(Device::CPU),
        name => name.starts_with(b"cuda").then_some(Device(0)),
    }
}

/// The tracer spells out options that a script which means the CPU leaves to their defaults.
fn looks_traced(node: &Node) -> bool {
    match node.kind() {
        "aten::to" => constant(node, "layout").is_some_and(|layout| layout.as_int().is_some()),
        _ => constant(node, "pin_memory").and_then(|pins| pins.as_bool()) == Some(false),
    }
}

/// libtorch wants the lengths of packed sequences on the CPU, wherever the sequences are.
fn fetch_lengths(node: &Node) -> Result<()> {
    match node.input(1).filter(|_| node.kind() == "aten::_pack_padded_sequence") {
        Some(lengths) => {
            node.replace_input(1, node.insert("aten::cpu", &[lengths], lengths.type_of(), node)?)
        }
        None => Ok(()),
    }
}
