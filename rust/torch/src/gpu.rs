//! CUDA streams and events, pinned memory, and the figures of libtorch's caching allocator.

use cxx::UniquePtr;
use torchscope_memory::PinnedMemory;

use crate::{Device, Result, bridge};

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

    /// Makes this the thread's current stream, and its GPU the current one, until the guard is dropped.
    pub fn select(&self) -> Result<impl Drop + use<>> {
        Ok(bridge::use_stream(&self.0)?)
    }
}

/// A point in a stream's work.
pub struct Event(UniquePtr<bridge::Event>);

impl Event {
    /// The end of what is queued so far on this thread's current stream of `device`.
    pub fn record(device: Device) -> Result<Self> {
        Ok(Self(bridge::record_event(device.0)?))
    }

    pub fn wait(&self) -> Result<()> {
        Ok(bridge::await_event(&self.0)?)
    }
}

struct PinnedBuffer(UniquePtr<bridge::PinnedBuffer>);

// SAFETY: libtorch's host allocator frees on any thread.
unsafe impl Send for PinnedBuffer {}

impl Drop for PinnedBuffer {
    /// Unpins the memory, which libtorch would otherwise keep for good.
    fn drop(&mut self) {
        self.0 = UniquePtr::null();
        if let Err(error) = bridge::empty_pinned_cache() {
            log::warn!("Cannot give back pinned memory: {error}");
        }
    }
}

pub fn pin(bytes: usize) -> Option<PinnedMemory> {
    let buffer = bridge::pin(bytes).inspect_err(|error| log::debug!("cannot pin: {error}")).ok()?;
    let address = bridge::pinned_address(&buffer);
    Some(PinnedMemory { address, owner: Box::new(PinnedBuffer(buffer)) })
}

/// A block that libtorch's caching allocator has just handed out or taken back.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub device: Device,
    /// Negative for a block that was freed.
    pub change: i64,
    /// The device's totals after the change, as in [`Memory`].
    pub allocated: usize,
    pub reserved: usize,
}

pub trait AllocationWatcher {
    /// Runs under the allocator's lock, so it must not call libtorch.
    fn note(allocation: Allocation);
}

/// Tells `W` of this thread's allocations until the guard is dropped.
pub fn watch_allocations<W: AllocationWatcher>() -> impl Drop {
    bridge::watch_allocations(|device, change, allocated, reserved| {
        W::note(Allocation { device: Device(device), change, allocated, reserved })
    })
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

/// What the driver could still give to this process.
pub fn free_bytes(device: Device) -> Result<usize> {
    Ok(bridge::free_device_memory(device.0)?)
}

pub fn reset_peak(device: Device) -> Result<()> {
    Ok(bridge::reset_device_peak(device.0)?)
}

pub fn empty_caches() -> Result<()> {
    Ok(bridge::empty_device_caches()?)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::ffi::c_void;

    use super::*;
    use crate::{DType, Tensor};

    #[repr(C)]
    struct RawDevice {
        kind: i8,
        index: i8,
    }

    unsafe extern "C" {
        /// `c10::reportMemoryUsageToProfiler`, which the caching allocator calls for each block.
        #[link_name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"]
        safe fn report(
            block: *mut c_void,
            change: i64,
            allocated: usize,
            reserved: usize,
            device: RawDevice,
        );
    }

    thread_local!(static SEEN: RefCell<Vec<(Device, i64, usize, usize)>> = RefCell::default());

    struct Recorder;

    impl AllocationWatcher for Recorder {
        fn note(Allocation { device, change, allocated, reserved }: Allocation) {
            SEEN.with_borrow_mut(|seen| seen.push((device, change, allocated, reserved)));
        }
    }

    #[test]
    fn a_watcher_hears_of_gpu_blocks_until_its_guard_is_dropped() {
        let on_second_gpu =
            |change| report(std::ptr::null_mut(), change, 20, 30, RawDevice { kind: 1, index: 1 });
        let guard = watch_allocations::<Recorder>();
        on_second_gpu(-10);
        Tensor::empty(&[1000], DType::FLOAT32, Device::CPU).unwrap().duplicate().unwrap();
        drop(guard);
        on_second_gpu(5);
        assert_eq!(SEEN.take(), [(Device(1), -10, 20, 30)]);
    }
}
