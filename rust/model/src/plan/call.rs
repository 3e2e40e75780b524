//! One run's values, and a step's view of them.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use torchscope_graph::{Node, Value as Slot};
use torchscope_kernels::{Context, Floats, Precision, Weights};
use torchscope_memory::{FloatBuffer, Operation};
use torchscope_torch::{Callable, Error, Result, Stack, Value};

use super::array::{Array, stopped};
use super::item::{Ints, Item};
use super::layout::Layout;
use super::weight::Packing;

/// libtorch shares an operator among OpenMP's threads from this many elements on.
const PARALLEL_ELEMENTS: usize = 32_768;

/// Whether libtorch runs an operator on oneDNN, which keeps caches for each thread.
pub(crate) fn fills_thread_caches(operator: &str) -> bool {
    operator.contains("conv") || operator.contains("lstm")
}

fn is_large(element_counts: impl Iterator<Item = usize>) -> bool {
    element_counts.fold(0, usize::saturating_add) >= PARALLEL_ELEMENTS
}

pub(super) struct Frame<'p> {
    /// Both have a place for each of the graph's values.
    pub constants: &'p [Option<Item>],
    pub variables: Vec<Option<Item>>,
    pub context: &'p Context,
    /// Set by a kernel that knows libtorch's error for its arguments.
    pub failure: Cell<Option<Error>>,
    /// The product of the next step's linear layer, if a batch has computed it.
    pub sums: Cell<Option<Sums>>,
    /// Each step is timed, for a profile or for the log.
    pub is_watched: bool,
    /// Its plan's flag, unless the model is still loading.
    pub needs_worker: Option<&'p AtomicBool>,
    /// How often this run has waited for a GPU to learn the size of its values.
    pub measurements: Cell<usize>,
}

/// Where one call's rows are among those of a batch.
pub(super) struct Sums {
    pub all: Rc<FloatBuffer>,
    pub start: usize,
}

impl<'p> Frame<'p> {
    pub fn new(constants: &'p [Option<Item>], context: &'p Context) -> Self {
        let variables = constants.iter().map(|_| None).collect();
        Self {
            constants,
            variables,
            context,
            failure: Cell::new(None),
            sums: Cell::new(None),
            is_watched: false,
            needs_worker: None,
            measurements: Cell::new(0),
        }
    }

    pub fn get(&self, slot: Slot) -> Option<&Item> {
        self.variables[slot.0].as_ref().or(self.constants[slot.0].as_ref())
    }

    /// A value that an earlier step has made, as libtorch takes it.
    pub fn value(&self, slot: Slot) -> Result<Value> {
        self.get(slot).expect("a value is made before it is used").to_value(self.context)
    }
}

/// The arguments of one node, by their names in its schema.
///
/// An accessor gives `None` for an argument that the overload lacks, or that is of another kind. A
/// kernel passes that on with `?`, and libtorch then runs the node.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub node: &'a Node,
    pub frame: &'a Frame<'a>,
    /// libtorch's own operator, unless the node is a fused one.
    pub original: Option<&'a Callable>,
}

impl<'a> Call<'a> {
    pub fn context(&self) -> &'a Context {
        self.frame.context
    }

    pub fn item(&self, name: &str) -> Option<&'a Item> {
        self.frame.get(self.node.argument(name)?)
    }

    pub fn items(&self) -> impl Iterator<Item = &'a Item> {
        self.node.arguments.iter().filter_map(|argument| self.frame.get(argument.value))
    }

    pub fn has(&self, name: &str) -> bool {
        self.node.argument(name).is_some()
    }

    /// Whether the argument is absent or `None`.
    pub fn lacks(&self, name: &str) -> bool {
        self.node.argument(name).is_none_or(|slot| self.frame.get(slot).is_some_and(Item::is_none))
    }

    /// Reads an argument that may be absent or `None`.
    pub fn optional<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Self, &str) -> Option<T>,
    ) -> Option<Option<T>> {
        if self.lacks(name) { Some(None) } else { read(self, name).map(Some) }
    }

    pub fn array(&self, name: &str) -> Option<&'a Array> {
        self.item(name)?.as_array()
    }

    /// An array with any type of element.
    pub fn any_array(&self, name: &str) -> Option<&'a Array> {
        self.item(name)?.as_any_array()
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.item(name)?.as_int()
    }

    /// An integer above 0.
    pub fn count(&self, name: &str) -> Option<usize> {
        usize::try_from(self.int(name)?).ok().filter(|&count| count > 0)
    }

    pub fn ints(&self, name: &str) -> Option<Ints> {
        self.item(name)?.as_ints()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.item(name)?.as_number()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.item(name)?.as_other()?.as_bool()
    }

    pub fn text(&self, name: &str) -> Option<&'a [u8]> {
        self.item(name)?.as_other()?.as_bytes()
    }

    /// An optional row-major tensor with exactly these sizes.
    pub fn parameter(&self, name: &str, sizes: &[usize]) -> Option<Option<Floats<'a>>> {
        let fits = |array: &&Array| array.sizes() == sizes && array.actual().is_row_major();
        self.optional(name, |call, name| call.array(name).filter(fits).map(Array::floats))
    }

    /// The actual layout of an array, or the one that a packed weight had.
    pub fn weight_layout(&self, name: &str) -> Option<&'a Layout> {
        match self.item(name)? {
            Item::Weight(weight) => Some(&weight.layout),
            other => other.as_array().map(Array::actual),
        }
    }

    /// The weight as it was packed at load. One that can change is packed now.
    pub fn weights(&self, name: &str, packing: &Packing) -> Option<Arc<Weights>> {
        match self.item(name)? {
            Item::Weight(weight) if weight.packing == *packing => Some(weight.weights.clone()),
            other => {
                packing.apply(Precision::Full, self.context(), other.as_array()?).map(Arc::new)
            }
        }
    }

    pub fn fail(&self, error: Error) -> Option<Item> {
        self.frame.failure.set(Some(error));
        None
    }

    /// Has libtorch run the node, with `first` in place of its first argument if that is given.
    pub fn run_original(&self, first: Option<Value>) -> Result<Stack> {
        let Some(original) = self.original else {
            torchscope_torch::bail!(Internal, "nothing can run {}", self.node.operator)
        };
        let others = self.node.arguments.iter().take(original.arity()).skip(first.is_some().into());
        let others = others.map(|argument| self.frame.value(argument.value));
        let mut stack = first.map(Ok).into_iter().chain(others).collect::<Result<Stack>>()?;
        if fills_thread_caches(&self.node.operator)
            || is_large(self.items().map(Item::element_count))
        {
            self.ask_for_worker()?;
            self.context().rest();
        }
        original.run(&mut stack)?;
        if is_large(stack.iter().filter_map(|result| result.as_tensor()?.element_count().ok())) {
            self.ask_for_worker()?;
        }
        Ok(stack)
    }

    /// Sends this call to a worker if it is not on one, and all later calls of its method.
    fn ask_for_worker(&self) -> Result<()> {
        self.frame.needs_worker.inspect(|flag| flag.store(true, Relaxed));
        if Operation::leaves_caller() { Err(stopped()) } else { Ok(()) }
    }
}
