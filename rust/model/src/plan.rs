//! Runs a region of a method: the steps that are known on our kernels, and the rest on libtorch.
//!
//! A region is one node in libtorch's interpreter. What leaves it has the values, strides and aliases
//! that PyTorch would give it.

mod array;
mod call;
mod context;
mod folding;
mod formats;
mod item;
mod layout;
mod operators;
mod packing;
mod region;
mod step;
#[cfg(test)]
mod tests;
mod weight;

use std::sync::Arc;

use scoped_tls::scoped_thread_local;
use torchscope_graph::Value as Slot;
use torchscope_kernels::Context;
use torchscope_torch::{Result, Stack, Tensor, Value, Variadic, bail, runtime};

use call::Frame;
pub(crate) use context::context;
pub(crate) use folding::fold_constants;
use item::Item;
pub(crate) use operators::names;
pub(crate) use packing::PackedWeights;
pub(crate) use region::{Original, Region};
use step::Step;

/// The node that stands for a region. Its last input is the position of its plan among the method's.
pub(crate) static RUN_PLAN: Variadic = Variadic { kind: "torchscope::run_plan", body: run_plan };

scoped_thread_local!(static RUNNING: Running);

/// A method's call, as its regions find it.
struct Running {
    plans: Arc<[Plan]>,
    context: Context,
}

pub(crate) struct Plan {
    constants: Vec<Option<Item>>,
    /// The model's tensors, if it may change their shapes or memory between calls.
    attributes: Vec<(Slot, Tensor)>,
    inputs: Vec<Slot>,
    steps: Vec<Step>,
    outputs: Vec<Slot>,
}

/// Lets the regions that `call` reaches find their plans.
pub(crate) fn with_plans<T>(plans: &Arc<[Plan]>, call: impl FnOnce() -> T) -> T {
    match context(runtime::team_size()).filter(|_| !plans.is_empty()) {
        Some(context) => RUNNING.set(&Running { plans: plans.clone(), context }, call),
        None => call(),
    }
}

fn run_plan(stack: &mut Stack, inputs: usize) -> Result<()> {
    let index = stack.pop().filter(|_| RUNNING.is_set()).and_then(|index| index.as_int());
    let Some(index) = index else { bail!(Execution, "no plan is running") };
    RUNNING.with(|Running { plans, context }| match plans.get(index as usize) {
        Some(plan) if plan.inputs.len() + 1 == inputs => plan.run(stack, context),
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
        Ok(Self { constants, attributes, inputs: graph.inputs, steps, outputs: graph.outputs })
    }

    /// Replaces the whole stack with the outputs. `positions` says where on it the inputs are.
    pub fn run_alone(&self, stack: &mut Stack, positions: &[usize]) -> Result<()> {
        let Some(context) = context(runtime::team_size()) else {
            bail!(Internal, "a plan has no kernels")
        };
        let mut frame = Frame::new(&self.constants, &context);
        while let Some(value) = stack.pop() {
            if let Some(input) = positions.iter().position(|&position| position == stack.len()) {
                frame.variables[self.inputs[input].0] = Some(value.into());
            }
        }
        self.run_frame(frame, stack)
    }

    /// Replaces the inputs at the top of the stack with the outputs.
    fn run(&self, stack: &mut Stack, context: &Context) -> Result<()> {
        let mut frame = Frame::new(&self.constants, context);
        for slot in self.inputs.iter().rev() {
            frame.variables[slot.0] = stack.pop().map(Item::from);
        }
        self.run_frame(frame, stack)
    }

    fn run_frame(&self, mut frame: Frame, stack: &mut Stack) -> Result<()> {
        for (slot, tensor) in &self.attributes {
            frame.variables[slot.0] = Some(Value::from(tensor).into());
        }
        self.steps.iter().try_for_each(|step| step.run(&mut frame))?;
        for &slot in &self.outputs {
            stack.push(frame.value(slot)?);
            frame.variables[slot.0] = None;
        }
        Ok(())
    }
}
