//! Records what each step of a call takes.

use std::cell::RefCell;
use std::time::Duration;

use rustc_hash::FxHashMap;
use scoped_tls::scoped_thread_local;
use torchscope_graph::Node;
use torchscope_torch::DType;

use super::call::{Call, Frame};
use super::item::Item;

scoped_thread_local!(static RECORDER: RefCell<Recorder>);

/// One step. In a loop, the figures are totals and the shapes are those of its first run.
pub struct StepProfile {
    pub operators: String,
    pub runs: usize,
    pub time: Duration,
    pub shapes: String,
    /// Of the tensors that it read and made.
    pub bytes: usize,
    /// In matrix products and convolutions, by the direct algorithm.
    pub float_operations: usize,
    /// Why libtorch ran it, if it did.
    pub fallback: Option<String>,
}

#[derive(Default)]
struct Recorder {
    steps: Vec<StepProfile>,
    /// By the address of a step's node.
    positions: FxHashMap<usize, usize>,
}

/// Runs a call on this thread, and returns its steps in order.
pub fn record<T>(call: impl FnOnce() -> T) -> (T, Vec<StepProfile>) {
    let recorder = RefCell::default();
    (RECORDER.set(&recorder, call), recorder.into_inner().steps)
}

pub(super) fn is_recording() -> bool {
    RECORDER.is_set()
}

/// What ran a node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Runner {
    Kernel,
    /// Those have been recorded one by one.
    Parts,
    LibtorchForLackOfKernel,
    LibtorchForTheseArguments,
}

/// Call it while the frame still has the node's inputs.
pub(super) fn add(node: &Node, frame: &Frame, runner: Runner, time: Duration) {
    let inputs: Vec<_> =
        node.inputs().into_iter().filter_map(|slot| Shape::of(frame.get(slot)?)).collect();
    let outputs: Vec<_> =
        node.outputs.iter().filter_map(|&slot| Shape::of(frame.get(slot)?)).collect();
    let list = |shapes: &[Shape]| {
        shapes.iter().map(|shape| format!("{:?}", shape.sizes)).collect::<Vec<_>>().join(" ")
    };
    let fallback = || match (runner, inputs.iter().find(|input| input.dtype != DType::FLOAT32)) {
        (Runner::Kernel | Runner::Parts, _) => None,
        (Runner::LibtorchForLackOfKernel, _) => Some("it has no kernel"),
        (_, Some(_)) => Some("an input is not float32"),
        (_, None) if inputs.is_empty() => Some("it works on numbers"),
        (_, None) => Some("its kernel does not take these arguments"),
    };
    RECORDER.with(|recorder| {
        let Recorder { steps, positions } = &mut *recorder.borrow_mut();
        let position = *positions.entry(std::ptr::from_ref(node).addr()).or_insert_with(|| {
            steps.push(StepProfile {
                operators: summary(node),
                runs: 0,
                time: Duration::ZERO,
                shapes: format!("{} -> {}", list(&inputs[..inputs.len().min(2)]), list(&outputs)),
                bytes: 0,
                float_operations: 0,
                fallback: fallback().map(Into::into),
            });
            steps.len() - 1
        });
        let step = &mut steps[position];
        (step.runs, step.time) = (step.runs + 1, step.time + time);
        step.bytes =
            inputs.iter().chain(&outputs).map(Shape::bytes).fold(step.bytes, usize::saturating_add);
        let products = outputs.first().and_then(|output| products(node, frame, output));
        step.float_operations =
            step.float_operations.saturating_add(products.unwrap_or(0).saturating_mul(2));
    });
}

/// The operators of a node's innermost parts, such as `conv2d+batch_norm+relu`.
pub(super) fn summary(node: &Node) -> String {
    match &node.parts[..] {
        [] => node.operator.escape_debug().to_string(),
        parts => parts.iter().map(summary).collect::<Vec<_>>().join("+"),
    }
}

struct Shape {
    sizes: Vec<usize>,
    dtype: DType,
}

impl Shape {
    fn of(item: &Item) -> Option<Self> {
        let floats = |sizes: &[usize]| Self { sizes: sizes.into(), dtype: DType::FLOAT32 };
        Some(match item {
            Item::Array(array) => Self { sizes: array.sizes().into(), dtype: array.dtype() },
            Item::Weight(weight) => floats(&weight.layout.sizes),
            _ => {
                let tensor = item
                    .as_image()
                    .map(|own| own.actual.clone())
                    .or_else(|| item.as_other()?.as_tensor())?;
                Self {
                    sizes: tensor.sizes().ok()?.iter().map(|&size| size as usize).collect(),
                    dtype: tensor.dtype(),
                }
            }
        })
    }

    fn count(&self) -> usize {
        self.sizes.iter().copied().fold(1, usize::saturating_mul)
    }

    fn bytes(&self) -> usize {
        self.count().saturating_mul(self.dtype.size().unwrap_or(0))
    }
}

/// The multiplications of a node that has made `output`.
fn products(node: &Node, frame: &Frame, output: &Shape) -> Option<usize> {
    let call = Call { node, frame, original: None };
    let shape = |names: &[&str]| names.iter().find_map(|name| Shape::of(call.item(name)?));
    let operator = node.operator.as_str();
    match operator {
        "linear" | "addmm" | "mm" | "bmm" | "matmul" => {
            output.count().checked_mul(*shape(&["input", "matrix", "mat1", "self"])?.sizes.last()?)
        }
        "attention" | "scaled_dot_product_attention" => {
            let keys = *shape(&["value"])?.sizes.iter().nth_back(1)?;
            (shape(&["query"])?.count() + output.count()).checked_mul(keys)
        }
        _ if operator.contains("conv") => {
            // A weight's first dimension has the outputs, or the inputs if it is transposed.
            let is_transposed =
                operator.contains("transpose") || call.flag("transposed") == Some(true);
            let (weight, values) = (
                shape(&["weight"])?,
                if is_transposed { shape(&["input"])?.count() } else { output.count() },
            );
            values.checked_mul(weight.count().checked_div(*weight.sizes.first()?)?)
        }
        _ => products(node.parts.first()?, frame, output),
    }
}
