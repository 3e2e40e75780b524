//! Counts a call while it waits, and bounds how many asynchronous ones do.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use torchscope_torch::{Result, bail};

use crate::metrics::Metric;
use crate::served::ServedModel;

pub(super) struct Waiting {
    model: Arc<ServedModel>,
    is_async: bool,
    since: Instant,
}

impl Waiting {
    /// For a new call, which a full queue refuses.
    pub fn admit(model: &Arc<ServedModel>, is_async: bool) -> Result<Self> {
        let grow = |queued: usize| (queued < model.max_queued).then_some(queued + 1);
        if is_async && let Err(queued) = model.queued.try_update(Relaxed, Relaxed, grow) {
            bail!(
                Overloaded,
                "Model {:?} has {queued} asynchronous call(s) waiting, which fills its queue. Try again \
                 later, or raise the bound with ModelOptions.withMaxQueued.",
                model.name
            );
        }
        Ok(Self::counted(model, is_async))
    }

    /// For a call that was preempted, and so has been admitted before.
    pub fn again(model: &Arc<ServedModel>, is_async: bool) -> Self {
        model.queued.fetch_add(is_async.into(), Relaxed);
        Self::counted(model, is_async)
    }

    fn counted(model: &Arc<ServedModel>, is_async: bool) -> Self {
        model.counters.add(Metric::Queued, 1);
        Self { model: model.clone(), is_async, since: Instant::now() }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.model.queued.fetch_sub(self.is_async.into(), Relaxed);
        self.model.counters.add(Metric::Queued, -1);
        self.model.counters.add_time(Metric::WaitingNanos, self.since.elapsed());
    }
}
