//! libtorch's runner for one model of an AOTInductor package.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cxx::UniquePtr;

use crate::{Device, Result, Stack, bail, bridge};

pub struct Runner(UniquePtr<bridge::Package>);

// SAFETY: libtorch gives each concurrent call an instance of the model to itself.
unsafe impl Send for Runner {}
// SAFETY: as above.
unsafe impl Sync for Runner {}

impl Runner {
    /// Up to `instances` calls run at once, on the same weights.
    pub fn load(path: &Path, model: &str, instances: usize, device: Device) -> Result<Self> {
        Ok(Self(bridge::load_package(path.as_os_str().as_bytes(), model, instances, device.0)?))
    }

    /// The structures of the inputs and of the outputs, as JSON.
    pub fn call_spec(&self) -> Result<[String; 2]> {
        bridge::call_spec(&self.0)?
            .try_into()
            .or_else(|_| bail!(Load, "the package has no call spec."))
    }

    /// Replaces the input tensors, which the compiled code trusts, with the outputs.
    pub fn run(&self, tensors: &mut Stack) -> Result<()> {
        Ok(bridge::run_package(&self.0, tensors.pin_mut())?)
    }
}
