//! One device's workers, each started when its slot is first used.

use torchscope_torch::Result;

use super::worker::{STACK_SIZE, Worker};

#[derive(Default)]
pub(super) struct Pool(Vec<Option<Worker>>);

impl Pool {
    pub fn worker(&mut self, slot: usize) -> Result<&Worker> {
        let worker =
            self.take(slot).map_or_else(|| Worker::start("torchscope-call", STACK_SIZE), Ok)?;
        self.0.resize_with(self.0.len().max(slot + 1), || None);
        Ok(self.0[slot].insert(worker))
    }

    pub fn take(&mut self, slot: usize) -> Option<Worker> {
        self.0.get_mut(slot)?.take()
    }
}
