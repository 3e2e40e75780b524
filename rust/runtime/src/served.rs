//! A model with the accounts that serving it takes.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use torchscope_model::Model;

use crate::metrics::Counters;
use crate::schedule;

pub(crate) struct ServedModel {
    model: Model,
    pub counters: Arc<Counters>,
    /// The most asynchronous calls that may wait, and how many do.
    pub max_queued: usize,
    pub queued: AtomicUsize,
    pub processors: usize,
    /// The calls that cannot be restarted and are running on the application's platform threads.
    pub on_callers: AtomicUsize,
}

impl ServedModel {
    pub fn new(model: Model, max_queued: usize) -> Self {
        Self {
            counters: Counters::named(&model.name),
            model,
            max_queued,
            queued: 0.into(),
            processors: schedule::processors(),
            on_callers: 0.into(),
        }
    }
}

impl Deref for ServedModel {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}
