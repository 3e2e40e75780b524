//! Copies to, from and on GPUs. Each is complete when it returns.

use torchscope_memory::{LARGE, Operation, PINNED, PinnedUse};
use torchscope_torch::{DType, Device, IValue, Result, Tensor, Value};

use super::call::gpu_tensors;
use super::devices::{finish_queued, gpu, has_cuda};
use super::work;

/// Pageable memory goes up through a pinned buffer of at most this many elements.
const STAGE_ELEMENTS: i64 = 1 << 20;

/// An uninitialised host tensor, which is pinned if a GPU is in use and the pool has room.
pub fn empty_for_transfer(sizes: &[i64], dtype: DType, purpose: PinnedUse) -> Result<Tensor> {
    let allocate = || Tensor::empty(sizes, dtype, Device::CPU);
    if has_cuda() { Operation::pinned(purpose, allocate) } else { allocate() }
}

/// Copies between tensors on any devices.
pub fn copy(target: &mut Tensor, source: &Tensor) -> Result<()> {
    let (gpu, stream) = match (gpu(target.device())?, gpu(source.device())?) {
        (Some(gpu), _) => (gpu, &gpu.upload),
        (None, Some(gpu)) => (gpu, &gpu.download),
        (None, None) => return Ok(target.f_copy_(source)?),
    };
    let _selected = stream.select()?;
    target.f_copy_(source)?;
    // libtorch waits by itself for a download. An upload may end with a kernel that it only queues.
    if target.device().is_cuda() { finish_queued(gpu.device) } else { Ok(()) }
}

/// A row-major copy of `source` in another dtype or place.
pub fn copy_to(source: &Tensor, dtype: DType, device: Device) -> Result<Tensor> {
    let Some(gpu) = gpu(device)? else {
        let mut target = empty_for_transfer(source.sizes()?, dtype, PinnedUse::Tensor)?;
        return copy(&mut target, source).map(|()| target);
    };
    work::run(gpu, &gpu.upload, || {
        let mut target = Tensor::empty(source.sizes()?, dtype, device)?;
        work::checkpoint()?;
        // Resizing would free the block while a model may be reading it.
        target.storage().inspect(|storage| storage.forbid_resizing());
        if needs_staging(source)? {
            upload_in_stages(&target, source)?;
        } else {
            target.f_copy_(source)?;
        }
        Ok(target)
    })
}

/// The driver would stage pageable memory itself, for one thread at a time.
fn needs_staging(source: &Tensor) -> Result<bool> {
    Ok(source.is_contiguous_on_cpu()
        && source.element_count()? * source.dtype().size()? >= LARGE
        && !PINNED.contains(source.memory(0..0)?.as_ptr().addr().get()))
}

fn upload_in_stages(target: &Tensor, source: &Tensor) -> Result<()> {
    let (size, dtype) = ([STAGE_ELEMENTS.min(source.element_count()? as i64)], source.dtype());
    let (target, source) = (target.f_view(-1)?, source.f_view(-1)?);
    // The buffer is ours, so it does not count against the limit of the scope that is uploading.
    let stage = Operation::exempt(|| empty_for_transfer(&size, dtype, PinnedUse::Staging))?;
    let parts = target.f_split(STAGE_ELEMENTS, 0)?.into_iter();
    for (mut to, from) in parts.zip(source.f_split(STAGE_ELEMENTS, 0)?) {
        let mut buffer = stage.f_narrow(0, 0, from.size()[0])?;
        buffer.f_copy_(&from)?;
        to.f_copy_(&buffer)?;
    }
    Ok(())
}

/// A copy on the same device.
pub fn duplicate(tensor: &Tensor) -> Result<Tensor> {
    work::run_on_default_stream(tensor.device(), || tensor.duplicate())
}

/// A copy that shares no container or tensor with `value`.
pub fn deep_copy(value: &IValue) -> Result<Value> {
    let copy = value.deep_copy()?;
    if has_cuda() {
        gpu_tensors([&*copy]).try_for_each(|tensor| finish_queued(tensor.device()))?;
    }
    Ok(copy)
}
