//! Lets a model run on another device than the one that it was traced on.

use super::patterns::constant;
use crate::torch::{Device, Node, Primitive, Type, TypeKind, Value, Wire};
use crate::{Result, cuda};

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
        if every_gpu_follows {
            replace_gpus(node, device)?;
        }
        if device.is_cuda() {
            fetch_lengths(node)?;
        }
        // Tracing writes the device into every operator that makes or moves a tensor.
        let Some(named) = node.argument("device") else { continue };
        let follows_model = match constant_device(named) {
            Some(Device::CPU) => device.is_cuda() && saved_on != Some(SavedOn::Gpu),
            other => other.is_some() && saved_on.is_some(),
        };
        if follows_model
            && looks_traced(node)
            && let Some(position) = node.inputs().position(|input| input == named)
        {
            node.replace_input(position, node.insert_constant(device)?)?;
        }
    }
    Ok(())
}

/// Covers `cuda()`, and each device that comes from the code or an attribute and not from a caller.
fn replace_gpus(node: &Node, device: Device) -> Result<()> {
    let Some(output) = node.output() else { return Ok(()) };
    let after = node.next();
    let replacement = match node.input(0) {
        Some(tensor) if node.kind() == "aten::cuda" => {
            let options = [device.into(), Value::none(), false.into(), false.into()];
            let options = options.into_iter().map(|option| after.insert_constant(option));
            let inputs: Vec<_> = [Ok(tensor)].into_iter().chain(options).collect::<Result<_>>()?;
            after.insert("aten::to", &inputs, output.type_of(), node)?
        }
        _ if is_device(output.type_of()) && is_the_models(output) => {
            match constant_device(output) {
                Some(Device::CPU) => return Ok(()),
                Some(_) => after.insert_constant(device)?,
                None => {
                    let inputs = [output, after.insert_constant(device)?];
                    after.insert(FOLLOW_MODEL.kind(), &inputs, output.type_of(), node)?
                }
            }
        }
        _ => return Ok(()),
    };
    let others = output.uses().into_iter().filter(|&(user, _)| user != replacement.producer());
    others.into_iter().try_for_each(|(user, position)| user.replace_input(position, replacement))
}

fn is_device(of: &Type) -> bool {
    of.kind() == TypeKind::Device
        || (of.kind() == TypeKind::Optional && of.contained().into_iter().any(is_device))
}

fn is_the_models(value: &Wire) -> bool {
    let node = value.producer();
    match node.kind() {
        "prim::Constant" | "prim::GetAttr" => true,
        "aten::device" | "aten::__getitem__" | "prim::TupleIndex" | "prim::unchecked_cast" => {
            node.input(0).is_some_and(is_the_models)
        }
        _ => false,
    }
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
fn fetch_lengths(node: &Node) -> Result<()> {
    match node.input(1).filter(|_| node.kind() == "aten::_pack_padded_sequence") {
        Some(lengths) => {
            node.replace_input(1, node.insert("aten::cpu", &[lengths], lengths.type_of(), node)?)
        }
        None => Ok(()),
    }
}
