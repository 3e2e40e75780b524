//! CUDA devices.

use crate::Result;
use crate::error::bail;
use crate::torch::Device;

/// Fails with the reason if `device` cannot be used.
pub(crate) fn require(device: Device) -> Result<()> {
    if !device.is_cuda() {
        return Ok(());
    }
    if !tch::utils::has_cudart() {
        bail!(
            Argument,
            "{device} is not available: this libtorch has no CUDA. Name one that has with the \
             torchscope.libtorch property."
        );
    }
    match tch::Cuda::device_count() {
        0 => bail!(Argument, "{device} is not available: CUDA finds no driver or no visible GPU."),
        count if count <= device.0.into() => {
            bail!(Argument, "{device} is not available: CUDA sees {count} GPU(s), counted from 0.")
        }
        _ => Ok(()),
    }
}
