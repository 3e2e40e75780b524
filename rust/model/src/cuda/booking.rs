//! Counts GPU memory that does not pass through libtorch's allocator, as a package's weights do not.

use torchscope_torch::{Device, Result, gpu as libtorch};

use super::devices::{Gpu, figures, gpu, over_limit};
use crate::footprint::{Footprint, Storage};

/// Part of a GPU's figures, and of what its limit bounds, for as long as it lives.
pub(crate) struct Booking {
    gpu: &'static Gpu,
    bytes: usize,
}

impl Booking {
    /// `None` for a device that is not a GPU.
    pub fn new(device: Device, bytes: usize) -> Result<Option<Self>> {
        let Some(gpu) = gpu(device)? else { return Ok(None) };
        let before = figures(device)?;
        if before.outstanding + bytes > before.limit {
            return Err(over_limit(device, before.outstanding + bytes, before.limit));
        }
        change_booked(gpu, bytes as isize);
        Ok(Some(Self { gpu, bytes }))
    }

    pub fn add_to(&self, footprint: &mut Footprint) {
        let storage = Storage { bytes: self.bytes, device: self.gpu.device, wrapped: false };
        footprint.0.insert(std::ptr::from_ref(self).addr(), storage);
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        change_booked(self.gpu, -(self.bytes as isize));
    }
}

fn change_booked(gpu: &Gpu, change: isize) {
    let mut earlier_peak = gpu.earlier_peak.lock();
    // These fail only once CUDA is unusable, and the peak then no longer matters.
    if let Ok(memory) = libtorch::memory(gpu.device) {
        *earlier_peak = (memory.peak + gpu.ledger.booked()).max(*earlier_peak);
        _ = libtorch::reset_peak(gpu.device);
    }
    gpu.ledger.change_booked(change);
}
