//! Lets a program run on another device than the one that it was exported on.

use torchscope_torch::{Device, Result, bail};

use super::schema::Graph;

#[derive(Clone, Copy)]
pub(super) struct Devices {
    /// The kind of device that the model ran on at export.
    pub exported_on: &'static str,
    pub model: Device,
}

impl Devices {
    pub fn new(graph: &Graph, model: Device) -> Self {
        let uses_gpu = graph.tensor_values.values().any(|tensor| tensor.device.kind == "cuda");
        Self { exported_on: if uses_gpu { "cuda" } else { "cpu" }, model }
    }

    /// Where a tensor goes that was on a device of this kind. What a model on a GPU kept on the CPU
    /// stays there.
    pub fn follow(self, kind: &str) -> Result<Device> {
        match kind {
            "cpu" if self.exported_on == "cuda" => Ok(Device::CPU),
            "cpu" | "cuda" => Ok(self.model),
            _ => bail!(
                Load,
                "it was exported on the device {kind:?}. Export it on the CPU or on CUDA."
            ),
        }
    }
}
