//! Lets a model run on another device than the one that it was traced on.

use super::patterns::constant;
use crate::Result;
use crate::torch::{Device, Node, Wire};

/// Tracing writes the device into every operator that makes or moves a tensor.
pub(super) fn retarget(nodes: &[&Node], device: Device, was_saved_on_gpu: bool) -> Result<()> {
    for node in nodes {
        let Some(named) = node.argument("device") else { continue };
        let follows_model = match constant_device(named) {
            Some(Device::CPU) => device.is_cuda() && !was_saved_on_gpu && looks_traced(node),
            other => was_saved_on_gpu && other.is_some_and(Device::is_cuda),
        };
        if follows_model && let Some(position) = node.inputs().position(|input| input == named) {
            node.replace_input(position, node.insert_constant(device)?)?;
        }
    }
    Ok(())
}

/// A saved file spells a constant as `torch.device("cuda:0")`. Any GPU counts as the first here.
fn constant_device(wire: &Wire) -> Option<Device> {
    if wire.producer().kind() != "aten::device" {
        return wire.constant()?.as_device();
    }
    match wire.producer().input(0)?.constant()?.as_bytes()? {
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
pub(super) fn fetch_lengths(nodes: &[&Node]) -> Result<()> {
    for node in nodes.iter().filter(|node| node.kind() == "aten::_pack_padded_sequence") {
        if let Some(lengths) = node.input(1) {
            node.replace_input(1, node.insert("aten::cpu", &[lengths], lengths.type_of(), node)?)?;
        }
    }
    Ok(())
}
