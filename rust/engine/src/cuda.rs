//! CUDA devices: whether they exist, what they hold, and the order of work on them.
//!
//! Models compute on a device's default stream, so libtorch's cache is not split among threads.
//! Copies have a stream for each direction, and overlap with other requests' computing. Every call
//! and copy waits for its own work, so a tensor that Java can see is complete.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::sync::{Lazy, OnceCell};
use torchscope_memory::{Figures, HEAP};

use crate::Result;
use crate::error::{ByteSize, bail};
use crate::footprint::all_parts;
use crate::torch::gpu::{self, Stream};
use crate::torch::{DType, Device, IValue, Stack, Tensor};

struct Gpu {
    compute: Stream,
    upload: Stream,
    download: Stream,
    limit: AtomicUsize,
}

static HAS_CUDA: Lazy<bool> = Lazy::new(tch::utils::has_cudart);
static GPUS: [OnceCell<Gpu>; 128] = [const { OnceCell::new() }; 128];

/// The state of a GPU, set up on first use. `None` for any other device.
fn gpu(device: Device) -> Result<Option<&'static Gpu>> {
    let Some(cell) = usize::try_from(device.0).ok().map(|index| &GPUS[index]) else {
        return Ok(None);
    };
    let start = || {
        check_exists(device)?;
        gpu::start()?;
        Ok(Gpu {
            compute: Stream::default_on(device),
            upload: Stream::beside_default(device)?,
            download: Stream::beside_default(device)?,
            limit: AtomicUsize::new(usize::MAX),
        })
    };
    cell.get_or_try_init(start).map(Some)
}

/// Fails with the reason if `device` cannot be used.
pub(crate) fn require(device: Device) -> Result<()> {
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

pub(crate) fn has_gpu() -> bool {
    *HAS_CUDA && tch::Cuda::device_count() > 0
}

/// The GPUs that have been used.
pub(crate) fn in_use() -> impl Iterator<Item = Device> {
    (0..=i8::MAX).zip(&GPUS).filter(|(_, gpu)| gpu.get().is_some()).map(|(index, _)| Device(index))
}

/// Waits for what a model has queued, which also brings out its errors.
pub(crate) fn finish_computing(device: Device) -> Result<()> {
    gpu(device)?.map_or(Ok(()), |gpu| gpu.compute.await_queued())
}

/// Runs a model, and waits for `device` and for any other GPU that its inputs or results are on.
///
/// An uploaded block is reused as soon as it is freed, so the inputs are held until then, and so is
/// the state that the call may replace. libtorch's `record_stream` would do too, but counts a freed
/// block as outstanding until some later allocation.
pub(crate) fn compute(
    device: Device,
    stack: &mut Stack,
    writes_state: bool,
    run: impl FnOnce(&mut Stack) -> Result<()>,
) -> Result<()> {
    if !*HAS_CUDA {
        return run(stack);
    }
    let inputs = gpu_tensors(stack.iter().skip(usize::from(!writes_state)));
    let held = inputs.map(|input| input.alias()).collect::<Result<Vec<_>>>()?;
    let outcome = run(stack);
    let mut devices = BTreeSet::from([device]);
    devices.extend(held.iter().map(Tensor::device));
    if outcome.is_ok() {
        devices.extend(gpu_tensors(stack.iter()).map(|result| result.device()));
    }
    outcome.and(devices.into_iter().try_for_each(finish_computing))
}

fn gpu_tensors<'v>(values: impl Iterator<Item = &'v IValue>) -> impl Iterator<Item = Tensor> {
    let tensors = values.flat_map(all_parts).filter_map(|part| part.as_tensor());
    tensors.filter(|tensor| tensor.device().is_cuda())
}

/// Copies between tensors on any devices, and waits for it.
pub(crate) fn copy(target: &mut Tensor, source: &Tensor) -> Result<()> {
    let stream = match (gpu(target.device())?, gpu(source.device())?) {
        (Some(gpu), _) => Some(&gpu.upload),
        (None, source) => source.map(|gpu| &gpu.download),
    };
    let _selected = stream.map(Stream::select).transpose()?;
    target.f_copy_(source)?;
    stream.map_or(Ok(()), Stream::await_queued)
}

/// A copy on the same device, which is complete when this returns.
pub(crate) fn duplicate(tensor: &Tensor) -> Result<Tensor> {
    let copy = tensor.duplicate()?;
    finish_computing(copy.device()).map(|()| copy)
}

/// A row-major copy of `source` in another dtype or place.
pub(crate) fn copy_to(source: &Tensor, dtype: DType, device: Device) -> Result<Tensor> {
    let gpu = gpu(device)?;
    check_limit(device, source.element_count()?.saturating_mul(dtype.size()?))?;
    // A block is reused only on the stream that it was allocated on, where that is in order.
    let _selected = gpu.map(|gpu| gpu.upload.select()).transpose()?;
    let mut target = Tensor::empty(source.sizes()?, dtype, device)?;
    // Resizing would free the block while a model may be reading it.
    target.storage().inspect(|storage| storage.forbid_resizing());
    copy(&mut target, source)?;
    Ok(target)
}

/// libtorch's GPU allocator takes no hook, so the limit is checked between operators.
pub(crate) fn check_limit(device: Device, incoming: usize) -> Result<()> {
    let limit = gpu(device)?.map(|gpu| gpu.limit.load(Relaxed));
    let Some(limit) = limit.filter(|&limit| limit < usize::MAX) else { return Ok(()) };
    let memory = gpu::memory(device)?;
    if memory.reserved.saturating_add(incoming) > limit {
        gpu::empty_caches()?;
    }
    let needed = memory.allocated.saturating_add(incoming);
    if needed > limit {
        let [needed, limit] = [needed, limit].map(ByteSize);
        bail!(
            MemoryLimit,
            "{OUT_OF_MEMORY}: {device} needs {needed}, and its limit is {limit}. Raise it with NativeMemory.setLimit."
        );
    }
    Ok(())
}

/// How libtorch's own message starts. The interpreter passes on an error's text and not its type.
pub(crate) const OUT_OF_MEMORY: &str = "CUDA out of memory";

pub(crate) fn figures(device: Device) -> Result<Figures> {
    let Some(gpu) = gpu(device)? else { return Ok(HEAP.figures()) };
    let memory = gpu::memory(device)?;
    Ok(Figures {
        outstanding: memory.requested,
        pooled: memory.reserved.saturating_sub(memory.allocated),
        peak: memory.peak,
        limit: gpu.limit.load(Relaxed),
    })
}

pub fn set_limit(device: Device, limit: usize) -> Result<()> {
    match gpu(device)? {
        Some(gpu) => gpu.limit.store(limit, Relaxed),
        None => HEAP.set_limit(limit),
    }
    Ok(())
}

/// Resets the peak of the host and of every GPU.
pub fn reset_peaks() -> Result<()> {
    HEAP.reset_peak();
    in_use().try_for_each(gpu::reset_peak)
}

/// Gives back the free memory of the host and of every GPU.
pub fn trim() -> Result<()> {
    HEAP.trim();
    in_use().next().map_or(Ok(()), |_| gpu::empty_caches())
}
