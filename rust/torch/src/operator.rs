//! Calls to libtorch's operators by name, and operators of our own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;

use cxx::{CxxVector, UniquePtr};
use once_cell::sync::OnceCell;

use crate::bridge::{self, IValue, OperatorHandle};
use crate::{Error, Kind, Result, Stack, Tensor, Value, bail};

// SAFETY: libtorch's dispatcher is made to be called from any thread through a shared handle.
unsafe impl Send for OperatorHandle {}
// SAFETY: as above.
unsafe impl Sync for OperatorHandle {}

/// An operator that `tch` does not bind, looked up on first use.
pub struct Operator {
    name: &'static str,
    handle: OnceCell<UniquePtr<OperatorHandle>>,
}

impl Operator {
    /// `name` is `namespace::operator`, with `.overload` where there is one.
    pub const fn new(name: &'static str) -> Self {
        Self { name, handle: OnceCell::new() }
    }

    pub fn exists(&self) -> bool {
        self.handle.get_or_try_init(|| find(self.name)).is_ok()
    }

    /// Takes every argument in the schema's order, those with defaults too.
    pub fn call(&self, arguments: impl IntoIterator<Item = Value>) -> Result<Value> {
        let mut stack: Stack = arguments.into_iter().collect();
        self.run(&mut stack)?;
        Ok(stack.get(0).into())
    }

    /// Replaces the arguments at the top of the stack with the results.
    pub fn run(&self, stack: &mut Stack) -> Result<()> {
        let handle = self.handle.get_or_try_init(|| find(self.name))?;
        Ok(bridge::call_operator(handle, stack.pin_mut())?)
    }

    /// Calls an operator whose name is known only at run time, for its effects.
    pub fn call_once(name: &str, mut arguments: Stack) -> Result<()> {
        Ok(bridge::call_operator(&*find(name)?, arguments.pin_mut())?)
    }

    pub fn tensor(&self, arguments: impl IntoIterator<Item = Value>) -> Result<Tensor> {
        match self.call(arguments)?.as_tensor() {
            Some(tensor) => Ok(tensor),
            None => bail!(Internal, "{} returned no tensor", self.name),
        }
    }
}

fn find(name: &str) -> Result<UniquePtr<OperatorHandle>> {
    let (name, overload) = name.split_once('.').unwrap_or((name, ""));
    Ok(bridge::find_operator(name, overload)?)
}

/// An operator that is written in Rust, for passes to put into graphs. It has one result.
pub struct Primitive {
    pub schema: &'static str,
    /// Whether libtorch may drop it or run it ahead of time.
    pub is_pure: bool,
    /// Gets the arguments in the schema's order.
    pub body: fn(&[&IValue]) -> Result<Value>,
}

/// Changes only the type that the graph sees, by which the interpreter picks an operator's overload.
/// It is not pure, so that libtorch does not fold it away.
pub static RETYPE: Primitive = Primitive {
    schema: "torchscope::retype(Any value) -> Any",
    is_pure: false,
    body: |arguments| Ok(arguments[0].into()),
};

impl Primitive {
    pub fn kind(&self) -> &'static str {
        self.schema.split('(').next().unwrap_or_default()
    }

    fn arity(&self) -> usize {
        if self.schema.contains("()") { 0 } else { self.schema.split(',').count() }
    }
}

static PRIMITIVES: OnceCell<Vec<(&Primitive, usize)>> = OnceCell::new();

/// Makes the primitives known to libtorch. Only the first call has an effect.
pub fn register_primitives(primitives: &[&'static Primitive]) -> Result<()> {
    let register = |(id, &primitive): (usize, &&'static Primitive)| {
        bridge::register_operator(primitive.schema, primitive.is_pure, id, run_primitive)?;
        Ok::<_, Error>((primitive, primitive.arity()))
    };
    PRIMITIVES.get_or_try_init(|| primitives.iter().enumerate().map(register).collect())?;
    Ok(())
}

fn run_primitive(id: usize, stack: &CxxVector<IValue>, error: &mut String) -> UniquePtr<IValue> {
    let outcome = without_unwinding(|| {
        let (primitive, arity) = PRIMITIVES.wait()[id];
        let arguments: Vec<_> =
            (stack.len() - arity..stack.len()).filter_map(|at| stack.get(at)).collect();
        (primitive.body)(&arguments)
    });
    match outcome {
        Ok(value) => value.0,
        Err(failure) => {
            *error = failure.message;
            UniquePtr::null()
        }
    }
}

/// An operator that is written in Rust, with any number of inputs and results.
pub struct Variadic {
    pub kind: &'static str,
    /// Replaces that many inputs, at the top of the stack, with the results.
    pub body: fn(&mut Stack, usize) -> Result<()>,
}

impl Variadic {
    /// Makes it known to libtorch. Call it once.
    pub fn register(&'static self) -> Result<()> {
        let id = std::ptr::from_ref(self).expose_provenance();
        Ok(bridge::register_variadic(self.kind, id, run_variadic)?)
    }

    /// Has the interpreter run it in place of an overload of libtorch's own operator of this kind.
    pub fn replace_overload(&'static self, overload: &str) -> Result<()> {
        let id = std::ptr::from_ref(self).expose_provenance();
        Ok(bridge::replace_overload(self.kind, overload, id, run_variadic)?)
    }
}

fn run_variadic(id: usize, mut theirs: Pin<&mut CxxVector<IValue>>, error: &mut String) -> bool {
    // SAFETY: C++ passes back the address of the static that was registered.
    let operator = unsafe { &*std::ptr::with_exposed_provenance::<Variadic>(id) };
    let mut stack = Stack::new();
    bridge::swap_stacks(stack.pin_mut(), theirs.as_mut());
    let outcome = without_unwinding(|| {
        let count = stack.pop().and_then(|count| count.as_int()).unwrap_or_default();
        (operator.body)(&mut stack, count as usize)
    });
    bridge::swap_stacks(stack.pin_mut(), theirs);
    outcome.map_err(|failure| *error = failure.message).is_ok()
}

/// Turns a panic into an error, because it must not unwind into the interpreter.
pub(crate) fn without_unwinding<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::new(Kind::Internal, "torchscope panicked")))
}
