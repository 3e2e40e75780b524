//! Lets a model that was traced on a GPU run on another device.

use crate::Result;
use crate::torch::{Device, Node};

/// Tracing writes the device into every operator that makes or moves a tensor.
pub(super) fn retarget(nodes: &[&Node], device: Device) -> Result<()> {
    for node in nodes {
        let Some(named) = node.argument("device") else { continue };
        let names_gpu = match named.constant() {
            Some(constant) => constant.as_device().is_some_and(Device::is_cuda),
            // A saved file spells the constant as `torch.device("cuda:0")`.
            None => {
                let name = named.producer().input(0).and_then(|name| name.constant());
                named.producer().kind() == "aten::device"
                    && name.is_some_and(|name| {
                        name.as_bytes().is_some_and(|name| name.starts_with(b"cuda"))
                    })
            }
        };
        if let Some(position) = node.inputs().position(|input| input == named).filter(|_| names_gpu)
        {
            node.replace_input(position, node.insert_constant(device)?)?;
        }
    }
    Ok(())
}
