//! Runs a region of a method: the steps that are known on our kernels, and the rest on libtorch.
//!
//! A region is one node in libtorch's interpreter. What leaves it has the values, strides and aliases
//! that PyTorch would give it.

mod array;
mod batch;
mod call;
mod context;
mod folding;
mod formats;
mod gpu;
mod image;
mod item;
mod layout;
mod operators;
mod packing;
pub mod profile;
mod region;
mod step;
#[cfg(test)]
pub(crate) mod tests;
mod weight;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use scoped_tls::scoped_thread_local;
use torchscope_graph::Value as Slot;
use torchscope_kernels::Context;
use torchscope_memory::Operation;
use torchscope_torch::{Result, Stack, Tensor, Value, Variadic, bail};

use batch::Batch;
pub(crate) use batch::Member;
use call::Frame;
pub(crate) use call::fills_thread_caches;
pub(crate) use context::context;
pub(crate) use folding::{fold_constants, writable_by_callers};
pub(crate) use gpu::GpuLayers;
use item::Item;
pub(crate) use operators::names;
pub(crate) use packing::PackedWeights;
pub(crate) use region::{Original, Region};
use step::Step;

use crate::history::Sharing;
use crate::overhead::Metering;

/// The node that stands for a region. Its last input is the position of its plan among the method's.
pub(crate) static RUN_PLAN: Variadic = Variadic { kind: "torchscope::run_plan", body: run_plan };

scoped_thread_local!(static RUNNING: Running);

/// A method's call, as its regions find it.
struct Running {
    plans: Arc<[Plan]>,
    context: Context,
    /// The outputs of the first plan, if a batch has run that.
    ready: Cell<Option<Stack>>,
}

pub(crate) struct Plan {
    constants: Vec<Option<Item>>,
    /// The model's tensors, if it may change their shapes or memory between calls.
    attributes: Vec<(Slot, Tensor)>,
    inputs: Vec<Slot>,
    steps: Vec<Step>,
    /// The positions of those whose work a batch shares.
    shared_steps: Vec<usize>,
    outputs: Vec<Slot>,
    /// A run has given libtorch work for which that keeps threads or caches.
    needs_worker: AtomicBool,
}

/// Lets the regions that `call` reaches find their plans. `ready` has the outputs of the first, if it has run.
pub(crate) fn with_plans<T>(
    plans: &Arc<[Plan]>,
    ready: Option<Stack>,
    threads: usize,
    call: impl FnOnce() -> T,
) -> T {
    match context(threads).filter(|_| !plans.is_empty()) {
        Some(context) => {
            RUNNING.set(&Running { plans: plans.clone(), context, ready: ready.into() }, call)
        }
        None => call(),
    }
}

fn run_plan(stack: &mut Stack, inputs: usize) -> Result<()> {
    let index = stack.pop().filter(|_| RUNNING.is_set()).and_then(|index| index.as_int());
    let Some(index) = index else { bail!(Execution, "no plan is running") };
    RUNNING.with(|Running { plans, context, ready }| match plans.get(index as usize) {
        Some(plan) if plan.inputs.len() + 1 == inputs => match ready.take() {
            Some(outputs) => {
                (1..inputs).for_each(|_| drop(stack.pop()));
                outputs.iter().for_each(|output| stack.push(output));
                Ok(())
            }
            None => plan.run(stack, context),
        },
        _ => bail!(Execution, "there is no plan {index}"),
    })
}

impl Plan {
    /// `is_constant` says that the model never writes to its own tensors.
    pub fn new(region: Region, is_constant: bool, context: &Context) -> Result<Self> {
        let Region { graph, mut constants, originals } = region;
        log::debug!("a plan:\n{graph}");
        let mut attributes = Vec::new();
        for (slot, item) in constants.iter_mut().enumerate().filter(|_| !is_constant) {
            if let Some(Item::Array(array)) = item.take_if(|item| matches!(item, Item::Array(_))) {
                attributes.push((Slot(slot), array.to_tensor(context)?));
            }
        }
        let is_kept = |slot| graph.outputs.contains(&slot) || graph.constants.contains_key(&slot);
        let steps = Step::all_of(&graph, &graph.nodes, &is_kept, &originals);
        let shared_steps = batch::shared_steps(&steps, &Frame::new(&constants, context));
        Ok(Self {
            constants,
            attributes,
            inputs: graph.inputs,
            steps,
            shared_steps,
            outputs: graph.outputs,
            needs_worker: false.into(),
        })
    }

    pub fn prepare_for_gpu(&mut self, layers: &mut GpuLayers, context: &Context) -> Result<()> {
        let frame = Frame::new(&self.constants, context);
        self.steps.iter_mut().for_each(Step::forget_cpu_kernels);
        self.steps.iter_mut().try_for_each(|step| step.prepare_for_gpu(&frame, layers))
    }

    /// Replaces the whole stack with the outputs. `positions` says where on it the inputs are.
    pub fn run_alone(&self, stack: &mut Stack, positions: &[usize], threads: usize) -> Result<()> {
        let context = own_context(threads);
        let mut frame = self.frame(&context);
        while let Some(value) = stack.pop() {
            if let Some(input) = positions.iter().position(|&position| position == stack.len()) {
                frame.variables[self.inputs[input].0] = Some(value.into());
            }
        }
        self.run_frame(frame, stack)
    }

    pub fn needs_worker(&self) -> bool {
        self.needs_worker.load(Relaxed)
    }

    pub fn has_shared_steps(&self) -> bool {
        !self.shared_steps.is_empty()
    }

    /// Runs for each call that `admit` gives, until it has been told to give the last. `finish` then
    /// gets each in that order, with the plan's outputs.
    pub fn run_batch(
        &self,
        positions: &[usize],
        threads: usize,
        admit: &mut dyn FnMut(bool) -> Vec<(Operation, Result<Stack>)>,
        finish: &mut dyn FnMut(Member, Result<Stack>),
    ) -> Sharing {
        let context = own_context(threads);
        let member = |(operation, arguments): (Operation, Result<Stack>)| {
            let mut stack = Stack::new();
            let frame = arguments.map(|arguments| {
                let mut frame = self.frame(&context);
                for (slot, &position) in self.inputs.iter().zip(positions) {
                    frame.variables[slot.0] =
                        arguments.get(position).map(|value| Value::from(value).into());
                }
                stack = arguments;
                frame
            });
            Member { operation, metering: Metering::new(false), stack, frame, stage: 0 }
        };
        let mut admit = |is_last| admit(is_last).into_iter().map(member).collect::<Vec<_>>();
        let mut members = admit(false);
        let batch =
            Batch { steps: &self.steps, shared_steps: &self.shared_steps, context: &context };
        let sharing = batch.run(&mut members, &mut admit);
        for mut member in members {
            let mut outputs = Stack::new();
            let frame = std::mem::replace(&mut member.frame, Err(array::stopped()));
            let taken = member.operation.enter(|| self.take_outputs(frame?, &mut outputs)).value;
            finish(member, taken.map(|()| outputs));
        }
        sharing
    }

    /// Replaces the inputs at the top of the stack with the outputs.
    fn run(&self, stack: &mut Stack, context: &Context) -> Result<()> {
        let mut frame = self.frame(context);
        for slot in self.inputs.iter().rev() {
            frame.variables[slot.0] = stack.pop().map(Item::from);
        }
        self.run_frame(frame, stack)
    }

    fn frame<'p>(&'p self, context: &'p Context) -> Frame<'p> {
        let mut frame = Frame::new(&self.constants, context);
        frame.needs_worker = Some(&self.needs_worker);
        frame.is_watched = profile::is_recording() || log::max_level() == log::LevelFilter::Trace;
        for (slot, tensor) in &self.attributes {
            frame.variables[slot.0] = Some(Value::from(tensor).into());
        }
        frame
    }

    fn run_frame(&self, mut frame: Frame, stack: &mut Stack) -> Result<()> {
        self.steps.iter().try_for_each(|step| step.run(&mut frame))?;
        self.take_outputs(frame, stack)
    }

    fn take_outputs(&self, mut frame: Frame, stack: &mut Stack) -> Result<()> {
        for &slot in &self.outputs {
            stack.push(frame.value(slot)?);
            frame.variables[slot.0] = None;
        }
        Ok(())
    }
}

fn own_context(threads: usize) -> Context {
    context(threads).expect("plans are made only where there are kernels")
}
