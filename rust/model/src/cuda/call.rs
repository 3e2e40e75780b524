//! Runs a model's call where GPUs are involved.

use std::collections::BTreeSet;

use once_cell::unsync::OnceCell;
use torchscope_torch::gpu::Stream;
use torchscope_torch::{Device, IValue, Result, Stack, Tensor};

use super::devices::{Gpu, finish_queued, gpu, has_cuda, is_experimental};
use super::work;
use crate::footprint::all_parts;

/// Where a model's calls run.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub device: Device,
    pub stream: StreamChoice,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StreamChoice {
    /// Each running call may have its own.
    PerCall,
    /// For a model that is safe on no other. A custom operator may launch its kernels there whatever
    /// the current stream is, and resizing a tensor frees a block that no call can hold.
    Default,
}

thread_local! {
    /// A worker serves one GPU, and keeps one stream so that libtorch's cache for it stays in use.
    static OWN_STREAM: OnceCell<Stream> = const { OnceCell::new() };
}

/// Runs a model, and waits for its GPU and for any other that its inputs or results are on.
///
/// The inputs are held until then, and so is the state that the call may replace. libtorch's
/// `record_stream` would do too, but counts a freed block as outstanding until some later allocation.
pub(crate) fn compute(
    placement: Placement,
    stack: &mut Stack,
    writes_state: bool,
    run: impl FnOnce(&mut Stack) -> Result<()>,
) -> Result<()> {
    if !has_cuda() {
        return run(stack);
    }
    let inputs = gpu_tensors(stack.iter().skip(usize::from(!writes_state)));
    let held = inputs.map(|input| input.alias()).collect::<Result<Vec<_>>>()?;
    let outcome = match gpu(placement.device)? {
        None => run(stack),
        Some(gpu) => {
            // The stack moves in, so that a refused result is freed while it is still this call's.
            let mut own = std::mem::take(stack);
            let body = || run(&mut own).map(|()| own);
            on_stream(gpu, placement.stream, body).map(|results| *stack = results)
        }
    };
    let mut others: BTreeSet<_> = held.iter().map(Tensor::device).collect();
    if outcome.is_ok() {
        others.extend(gpu_tensors(stack.iter()).map(|result| result.device()));
    }
    others.remove(&placement.device);
    outcome.and(others.into_iter().try_for_each(finish_queued))
}

fn on_stream(
    gpu: &'static Gpu,
    choice: StreamChoice,
    body: impl FnOnce() -> Result<Stack>,
) -> Result<Stack> {
    OWN_STREAM.with(|own| match choice {
        StreamChoice::PerCall if is_experimental() => {
            work::run(gpu, own.get_or_try_init(|| Stream::beside_default(gpu.device))?, body)
        }
        _ => work::run(gpu, &gpu.default, body),
    })
}

pub(super) fn gpu_tensors<'v>(
    values: impl IntoIterator<Item = &'v IValue>,
) -> impl Iterator<Item = Tensor> {
    let tensors = values.into_iter().flat_map(all_parts).filter_map(|part| part.as_tensor());
    tensors.filter(|tensor| tensor.device().is_cuda())
}
