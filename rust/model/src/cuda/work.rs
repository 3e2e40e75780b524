//! One thread's work on a GPU: its stream, its memory, and how far the host may run ahead of it.

use std::cell::Cell;

use scoped_tls::scoped_thread_local;
use torchscope_memory::Operation;
use torchscope_torch::gpu::{self, Allocation, AllocationWatcher, Event, Stream};
use torchscope_torch::{Device, Kind, Result, bail};

use super::devices::{Gpu, finish_queued, gpu, over_limit};
use super::ledger::{Account, Verdict};

/// Launching a kernel does not wait for it, so the host would see a deadline only after it had
/// queued far more. It stays at most twice this many checkpoints ahead of the GPU.
const CHECKPOINTS_PER_EVENT: u32 = 8;

scoped_thread_local!(static CURRENT: Work);

struct Work {
    device: Device,
    account: Account<'static>,
    checkpoints: Cell<u32>,
    last_event: Cell<Option<Event>>,
}

/// Runs `body` with `stream` and its GPU current, and waits for what it queued there.
pub(super) fn run<T>(
    gpu: &'static Gpu,
    stream: &Stream,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let _selected = stream.select()?;
    let _watch = gpu::watch_allocations::<Work>();
    let work = Work {
        device: gpu.device,
        account: gpu.ledger.open(),
        checkpoints: Cell::new(0),
        last_event: Cell::new(None),
    };
    CURRENT.set(&work, || {
        let outcome = work.obey_ledger().and_then(|()| body());
        let finished = finish_queued(gpu.device);
        // Loading a kernel or a package takes memory from the driver, so the cache must not keep it all.
        if outcome.as_ref().is_err_and(|error| error.kind == Kind::MemoryLimit)
            && gpu.ledger.is_cache_filling_gpu()
        {
            gpu::empty_caches()?;
        }
        // The deadline may have passed while the GPU was catching up.
        outcome.and_then(|value| finished.and_then(|()| work.obey_ledger()).map(|()| value))
    })
}

/// As [`run`] on a GPU's default stream. For any other device, this only runs `body`.
pub(crate) fn run_on_default_stream<T>(
    device: Device,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    match gpu(device)? {
        Some(gpu) => run(gpu, &gpu.default, body),
        None => body(),
    }
}

/// Fails if this thread's work on a GPU must stop. Models call it between operators.
pub(crate) fn checkpoint() -> Result<()> {
    if !CURRENT.is_set() {
        return Ok(());
    }
    CURRENT.with(|work| work.keep_pace().and_then(|()| work.obey_ledger()))
}

impl Work {
    fn keep_pace(&self) -> Result<()> {
        self.checkpoints.set((self.checkpoints.get() + 1) % CHECKPOINTS_PER_EVENT);
        if self.checkpoints.get() > 0 {
            return Ok(());
        }
        let earlier = self.last_event.replace(Some(Event::record(self.device)?));
        earlier.map_or(Ok(()), |event| event.wait())
    }

    fn obey_ledger(&self) -> Result<()> {
        loop {
            if Operation::must_stop() {
                bail!(Cancelled, "the call was stopped");
            }
            match self.account.verdict() {
                Verdict::GoOn => return Ok(()),
                Verdict::EmptyCache => gpu::empty_caches()?,
                Verdict::Wait => self.account.wait(),
                Verdict::Refuse { needed, limit } => {
                    return Err(over_limit(self.device, needed, limit));
                }
            }
        }
    }
}

impl AllocationWatcher for Work {
    fn note(allocation: Allocation) {
        if CURRENT.is_set() {
            CURRENT.with(|work| {
                if work.device == allocation.device {
                    work.account.note(allocation);
                }
            });
        }
    }
}
