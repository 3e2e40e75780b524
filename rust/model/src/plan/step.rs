//! One node of a plan, with its kernel and with what runs when that cannot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use torchscope_graph::{Graph, Node, Value as Slot, last_uses};
use torchscope_memory::Operation;
use torchscope_torch::{Callable, Result, bail};

use super::array::stopped;
use super::call::{Call, Frame};
use super::gpu::{GpuKernel, GpuLayers, on_images};
use super::item::Item;
use super::operators::Kernel;
use super::profile::{self, Runner};
use super::region::Original;
use crate::cuda;

pub(super) struct Step {
    node: Node,
    kernel: Option<Kernel>,
    gpu_kernel: Option<GpuKernel>,
    /// A fused node has its parts to fall back on, and any other has libtorch's operator.
    parts: Vec<Step>,
    original: Option<Arc<Callable>>,
    /// The values that nothing needs after it.
    last_uses: Vec<Slot>,
}

impl Step {
    pub fn all_of(
        graph: &Graph,
        nodes: &[Node],
        is_kept: &dyn Fn(Slot) -> bool,
        originals: &[Original],
    ) -> Vec<Self> {
        let step = |(node, last_uses): (&Node, Vec<Slot>)| {
            let inputs = node.inputs();
            let outlives_parts = |slot| {
                node.outputs.contains(&slot)
                    || (inputs.contains(&slot) && !last_uses.contains(&slot))
            };
            Self {
                node: node.clone(),
                kernel: Kernel::of(graph, node),
                gpu_kernel: None,
                parts: Self::all_of(graph, &node.parts, &outlives_parts, originals),
                original: node
                    .parts
                    .is_empty()
                    .then(|| originals[node.origin].callable.clone())
                    .flatten(),
                last_uses,
            }
        };
        nodes.iter().zip(last_uses(nodes, is_kept)).map(step).collect()
    }

    /// Gives the step a kernel for the GPU, or else each of its parts that can have one. `frame` has only constants.
    pub fn prepare_for_gpu(&mut self, frame: &Frame, layers: &mut GpuLayers) -> Result<()> {
        self.gpu_kernel = layers.prepare(Call { node: &self.node, frame, original: None })?;
        if self.gpu_kernel.is_some() {
            return Ok(());
        }
        self.parts.iter_mut().try_for_each(|part| part.prepare_for_gpu(frame, layers))
    }

    /// Keeps only the kernels that do bookkeeping.
    pub fn forget_cpu_kernels(&mut self) {
        self.kernel.take_if(|kernel| kernel.computes());
        self.parts.iter_mut().for_each(Self::forget_cpu_kernels);
    }

    /// The linear layer that the step is, or starts with.
    pub fn linear_layer<'a>(&'a self, frame: &'a Frame) -> Option<Call<'a>> {
        let node = self.kernel.as_ref().map(|_| self.node.layer())?;
        (node.operator == "linear").then_some(Call { node, frame, original: None })
    }

    pub fn run(&self, frame: &mut Frame) -> Result<()> {
        let start = frame.is_watched.then(Instant::now);
        let call = Call { node: &self.node, frame, original: self.original.as_deref() };
        let on_gpu = || self.gpu_kernel.as_ref()?.run(call);
        let runner = match self.kernel.as_ref().map_or_else(on_gpu, |kernel| kernel.run(call)) {
            Some(result) => self.keep(frame, result).map(|()| Runner::Kernel)?,
            None => self.fall_back(frame)?,
        };
        // On a GPU, a step that has kept its kernel only does bookkeeping.
        if self.kernel.is_none() && runner != Runner::Parts {
            cuda::checkpoint()?;
        }
        if let Some(start) = start {
            self.report(frame, runner, start.elapsed());
        }
        self.last_uses.iter().for_each(|slot| frame.variables[slot.0] = None);
        Ok(())
    }

    fn keep(&self, frame: &mut Frame, result: Item) -> Result<()> {
        match (self.node.output().filter(|_| !Kernel::unpacks(&self.node)), result) {
            (Some(slot), result) => frame.variables[slot.0] = Some(result),
            (None, Item::List(results)) if results.len() == self.node.outputs.len() => {
                for (slot, result) in self.node.outputs.iter().zip(results.iter()) {
                    frame.variables[slot.0] = Some(result.clone());
                }
            }
            _ => bail!(Internal, "{} has other results than its node", self.node.operator),
        }
        Ok(())
    }

    fn fall_back(&self, frame: &mut Frame) -> Result<Runner> {
        if let Some(error) = frame.failure.take() {
            return Err(error);
        } else if self.kernel.is_some() && Operation::has_failed() {
            return Err(stopped());
        } else if !self.parts.is_empty() {
            return self.parts.iter().try_for_each(|part| part.run(frame)).map(|()| Runner::Parts);
        }
        let call = Call { node: &self.node, frame, original: self.original.as_deref() };
        if let Some(result) = on_images(call) {
            return self.keep(frame, result?).map(|()| Runner::LibtorchForLackOfKernel);
        }
        let mut results = call.run_original(None)?;
        for slot in self.node.outputs.iter().rev() {
            frame.variables[slot.0] = results.pop().map(Item::from);
        }
        Ok(if self.kernel.is_some() {
            Runner::LibtorchForTheseArguments
        } else {
            Runner::LibtorchForLackOfKernel
        })
    }

    fn report(&self, frame: &Frame, runner: Runner, time: Duration) {
        if profile::is_recording() && runner != Runner::Parts {
            profile::add(&self.node, frame, runner, time);
        }
        let result = self.node.outputs.first().and_then(|&slot| frame.get(slot)?.as_array());
        log::trace!(
            "{}{} took {:.1} us in {}",
            profile::summary(&self.node),
            result.map_or(String::new(), |array| format!(" to {:?}", array.sizes())),
            time.as_secs_f64() * 1e6,
            match runner {
                Runner::Kernel => "a kernel",
                Runner::Parts => "its parts",
                _ => "libtorch",
            }
        );
    }
}
