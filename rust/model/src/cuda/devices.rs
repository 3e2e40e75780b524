//! The GPUs that the process uses, and the memory figures of any device.

use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;
use torchscope_memory::{Figures, HEAP, PINNED};
use torchscope_torch::gpu::{self, Event, Stream};
use torchscope_torch::{ByteSize, CUDA_OUT_OF_MEMORY, Device, Error, Kind, Result, bail};

use super::ledger::Ledger;

pub(super) struct Gpu {
    pub device: Device,
    pub default: Stream,
    pub upload: Stream,
    pub download: Stream,
    pub ledger: Ledger,
    /// The peak up to the last change in the booked bytes. libtorch has the peak since then.
    pub earlier_peak: Mutex<usize>,
}

static HAS_CUDA: Lazy<bool> = Lazy::new(tch::utils::has_cudart);
static GPUS: [OnceCell<Gpu>; Device::MOST_GPUS] = [const { OnceCell::new() }; Device::MOST_GPUS];

/// The state of a GPU, set up on first use. `None` for any other device.
pub(super) fn gpu(device: Device) -> Result<Option<&'static Gpu>> {
    let Some(index) = device.gpu_index() else { return Ok(None) };
    let start = || {
        check_exists(device)?;
        gpu::start()?;
        PINNED.enable(gpu::pin);
        Ok(Gpu {
            device,
            default: Stream::default_on(device),
            upload: Stream::beside_default(device)?,
            download: Stream::beside_default(device)?,
            ledger: Ledger::new(gpu::free_bytes(device)? + gpu::memory(device)?.reserved),
            earlier_peak: Mutex::new(0),
        })
    };
    GPUS[index].get_or_try_init(start).map(Some)
}

/// The error for work that would take a GPU past its limit.
pub(super) fn over_limit(device: Device, needed: usize, limit: usize) -> Error {
    let [needed, limit] = [needed, limit].map(ByteSize);
    let message = format!(
        "{CUDA_OUT_OF_MEMORY}: {device} needs {needed}, and its limit is {limit}. Raise it with \
         NativeMemory.setLimit."
    );
    Error::new(Kind::MemoryLimit, message)
}

/// Fails with the reason if `device` cannot be used.
pub fn require(device: Device) -> Result<()> {
    gpu(device).map(drop)
}

fn check_exists(device: Device) -> Result<()> {
    if !*HAS_CUDA {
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

/// Whether this libtorch was built with CUDA.
pub fn has_cuda() -> bool {
    *HAS_CUDA
}

/// Whether the user has switched on the optimisations that have not been checked on a GPU. A fault
/// in one of them could give a wrong answer with no error.
pub(crate) fn is_experimental() -> bool {
    static IS_ON: Lazy<bool> = Lazy::new(|| {
        std::env::var_os("TORCHSCOPE_EXPERIMENTAL_GPU").is_some_and(|value| value == "1")
    });
    *IS_ON
}

pub fn has_gpu() -> bool {
    *HAS_CUDA && tch::Cuda::device_count() > 0
}

/// The GPUs that have been used.
pub fn in_use() -> impl Iterator<Item = Device> {
    (0..=i8::MAX).zip(&GPUS).filter(|(_, gpu)| gpu.get().is_some()).map(|(index, _)| Device(index))
}

/// Waits for what this thread has queued on a device, which also brings out its errors.
pub(super) fn finish_queued(device: Device) -> Result<()> {
    gpu(device)?.map_or(Ok(()), |_| Event::record(device)?.wait())
}

pub fn figures(device: Device) -> Result<Figures> {
    let Some(gpu) = gpu(device)? else {
        let host = HEAP.figures();
        return Ok(Figures { pooled: host.pooled + PINNED.free_bytes(), ..host });
    };
    let earlier_peak = gpu.earlier_peak.lock();
    let (memory, booked) = (gpu::memory(device)?, gpu.ledger.booked());
    Ok(Figures {
        outstanding: memory.requested + booked,
        pooled: memory.reserved.saturating_sub(memory.allocated),
        peak: (memory.peak + booked).max(*earlier_peak),
        limit: gpu.ledger.limit(),
    })
}

pub fn set_limit(device: Device, limit: usize) -> Result<()> {
    match gpu(device)? {
        Some(gpu) => {
            gpu.ledger.set_limit(limit);
            if gpu::memory(device)?.reserved > limit {
                gpu::empty_caches()?;
            }
        }
        None => {
            PINNED.trim();
            HEAP.set_limit(limit);
        }
    }
    Ok(())
}

/// Resets the peak of the host and of every GPU.
pub fn reset_peaks() -> Result<()> {
    HEAP.reset_peak();
    GPUS.iter().filter_map(OnceCell::get).try_for_each(|gpu| {
        *gpu.earlier_peak.lock() = 0;
        gpu::reset_peak(gpu.device)
    })
}

/// Gives back the free memory of the host and of every GPU.
pub fn trim() -> Result<()> {
    PINNED.trim();
    HEAP.trim();
    in_use().next().map_or(Ok(()), |_| gpu::empty_caches())
}
