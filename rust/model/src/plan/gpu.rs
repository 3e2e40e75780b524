//! The steps that have a faster way to run on a GPU than the operators that the file names.
//!
//! Like the kernels for the CPU, each declines what it cannot take, and the step's parts then run. So
//! the model keeps its weights, and these steps hold prepared copies.

mod attention;
mod convolution;
mod linear;
mod operands;
mod pointwise;

use torchscope_kernels::Precision;
use torchscope_torch::{DType, Kind, Result};

use super::call::Call;
use super::item::Item;
use crate::footprint::Footprint;
use convolution::Convolution;
use linear::Linear;
use operands::Copies;
pub(super) use pointwise::on_images;

pub(super) enum GpuKernel {
    Attention,
    Convolution(Convolution),
    Linear(Linear),
}

/// Prepares the steps of all of a model's plans.
pub(crate) struct GpuLayers(Copies);

impl GpuLayers {
    /// `changing` is what a caller can write to, or `None` if the model itself writes to its tensors.
    pub fn new(precision: Precision, changing: Option<Footprint>) -> Self {
        let dtype = if precision == Precision::Full { DType::FLOAT32 } else { DType::BFLOAT16 };
        Self(Copies::new(dtype, changing))
    }

    /// The memory that the prepared weights take.
    pub fn footprint(&self) -> Footprint {
        self.0.footprint()
    }

    /// The call's frame has only constants.
    pub(super) fn prepare(&mut self, call: Call) -> Result<Option<GpuKernel>> {
        Ok(match call.node.operator.as_str() {
            "attention" => Some(GpuKernel::Attention),
            "linear" => Linear::of(call, &mut self.0)?.map(GpuKernel::Linear),
            _ => Convolution::of(call, &mut self.0)?.map(GpuKernel::Convolution),
        })
    }
}

impl GpuKernel {
    pub fn run(&self, call: Call) -> Option<Item> {
        let outcome = match self {
            Self::Attention => attention::run(call),
            Self::Convolution(layer) => layer.run(call),
            Self::Linear(layer) => layer.run(call),
        };
        match outcome {
            Ok(result) => result,
            // The GPU lacks such a kernel, or an argument is wrong. The parts then give PyTorch's error.
            Err(error) if error.kind == Kind::Execution => {
                log::debug!("{} runs as its parts: {error}", call.node.operator);
                None
            }
            Err(error) => call.fail(error),
        }
    }
}
