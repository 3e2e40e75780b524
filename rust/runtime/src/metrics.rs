//! Counts the calls of each model.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use torchscope_platform::Busy;

use crate::wire::Writer;

/// In the order of the components of `CallMetrics.java`.
#[derive(Clone, Copy)]
pub(crate) enum Metric {
    Queued,
    Running,
    Succeeded,
    Failed,
    Refused,
    WaitingNanos,
    Runs,
    RunningNanos,
    Batches,
    BatchedCalls,
}

const METRICS: usize = Metric::BatchedCalls as usize + 1;

/// Threads count on cache lines of their own, so that tiny calls do not contend.
#[derive(Default)]
#[repr(align(128))]
struct Stripe([AtomicI64; METRICS]);

/// Open models of one name share these, so the figures carry on across a hot swap.
pub(crate) struct Counters {
    name: String,
    stripes: [Stripe; Busy::STRIPES],
}

static BY_NAME: Mutex<BTreeMap<String, Weak<Counters>>> = Mutex::new(BTreeMap::new());

impl Counters {
    pub fn named(name: &str) -> Arc<Self> {
        let mut by_name = BY_NAME.lock();
        by_name.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let counters = Arc::new(Self { name: name.into(), stripes: Default::default() });
            by_name.insert(name.into(), Arc::downgrade(&counters));
            counters
        })
    }

    pub fn add(&self, metric: Metric, amount: i64) {
        self.stripes[Busy::stripe()].0[metric as usize].fetch_add(amount, Relaxed);
    }

    pub fn add_time(&self, metric: Metric, time: Duration) {
        self.add(metric, time.as_nanos() as i64);
    }

    pub fn start_run(&self) -> Running<'_> {
        let stripe = &self.stripes[Busy::stripe()];
        stripe.0[Metric::Running as usize].fetch_add(1, Relaxed);
        Running { stripe, start: Instant::now() }
    }

    fn write(&self, out: &mut Writer) {
        out.text(&self.name);
        for metric in 0..METRICS {
            let sum: i64 = self.stripes.iter().map(|stripe| stripe.0[metric].load(Relaxed)).sum();
            // A call can enter on one stripe and leave on another between two of these reads.
            out.long(sum.max(0));
        }
    }
}

/// Counts a call as running, until this is dropped.
pub(crate) struct Running<'c> {
    stripe: &'c Stripe,
    pub start: Instant,
}

impl Running<'_> {
    /// Counts the run, and returns its length.
    pub fn end(self) -> Duration {
        let elapsed = self.start.elapsed();
        self.stripe.0[Metric::Runs as usize].fetch_add(1, Relaxed);
        self.stripe.0[Metric::RunningNanos as usize].fetch_add(elapsed.as_nanos() as i64, Relaxed);
        elapsed
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.stripe.0[Metric::Running as usize].fetch_sub(1, Relaxed);
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        let mut by_name = BY_NAME.lock();
        if by_name.get(&self.name).is_some_and(|current| current.strong_count() == 0) {
            by_name.remove(&self.name);
        }
    }
}

/// The figures of the open models with this name, or of all, as `CallMetrics.java` reads them.
pub fn write(name: Option<&str>) -> Vec<u8> {
    let found: Vec<_> = match name {
        Some(name) => BY_NAME.lock().get(name).and_then(Weak::upgrade).into_iter().collect(),
        None => BY_NAME.lock().values().filter_map(Weak::upgrade).collect(),
    };
    let mut out = Writer::new();
    out.each(&found, |out, counters| counters.write(out));
    out.0
}
