//! CUDA streams, and the figures of libtorch's caching allocator.

use cxx::UniquePtr;

use super::{Device, bridge};
use crate::Result;

pub struct Stream(UniquePtr<bridge::Stream>);

// SAFETY: a stream is an immutable pair of numbers, which CUDA accepts from any thread.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    /// The stream that every thread uses unless it is told otherwise.
    pub fn default_on(device: Device) -> Self {
        Self(bridge::default_stream(device.0))
    }

    /// A stream that does not wait for the default one.
    pub fn beside_default(device: Device) -> Result<Self> {
        Ok(Self(bridge::pooled_stream(device.0)?))
    }

    /// Queues this thread's GPU work here until the guard is dropped.
    pub fn select(&self) -> Result<impl Drop + use<>> {
        Ok(bridge::use_stream(&self.0)?)
    }

    pub fn await_queued(&self) -> Result<()> {
        Ok(bridge::await_queued(&self.0)?)
    }
}

pub struct Memory {
    pub requested: usize,
    pub peak: usize,
    /// With rounding.
    pub allocated: usize,
    /// With the cache.
    pub reserved: usize,
}

/// Starts CUDA, with cuDNN's attention off: its cache is per thread and has no bound.
pub fn start() -> Result<()> {
    Ok(bridge::prepare_cuda()?)
}

pub fn memory(device: Device) -> Result<Memory> {
    let [requested, peak, allocated, reserved] =
        bridge::device_memory(device.0)?.map(|bytes| bytes.max(0) as usize);
    Ok(Memory { requested, peak, allocated, reserved })
}

pub fn reset_peak(device: Device) -> Result<()> {
    Ok(bridge::reset_device_peak(device.0)?)
}

pub fn empty_caches() -> Result<()> {
    Ok(bridge::empty_device_caches()?)
}
