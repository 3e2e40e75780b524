//! Runs code of ours around the operators that libtorch's interpreter calls.

use cxx::{CxxVector, UniquePtr};

use crate::bridge::{self, IValue, Schema};
use crate::operator::without_unwinding;
use crate::{Result, Tensor, Value};

/// The arguments of one call to an operator. An accessor gives `None` for an argument that the
/// overload lacks, or that is of another type.
pub struct Arguments<'a> {
    /// Such as `aten::add`.
    pub operator: &'a str,
    names: &'a [String],
    /// Has the arguments at its top, from `first` on.
    stack: &'a CxxVector<IValue>,
    first: usize,
}

impl<'a> Arguments<'a> {
    /// The values at the top of `stack`, one for each name.
    pub fn new(operator: &'a str, names: &'a [String], stack: &'a CxxVector<IValue>) -> Self {
        Self { operator, names, stack, first: stack.len() - names.len() }
    }

    pub fn at(&self, position: usize) -> Option<&'a IValue> {
        self.stack.get(self.first + position)
    }

    pub fn all(&self) -> impl Iterator<Item = &'a IValue> {
        (0..self.names.len()).filter_map(|position| self.at(position))
    }

    pub fn get(&self, name: &str) -> Option<&'a IValue> {
        self.at(self.names.iter().position(|other| other == name)?)
    }

    pub fn tensor(&self, name: &str) -> Option<Tensor> {
        self.get(name)?.as_tensor()
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.get(name)?.as_int()
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name).and_then(IValue::as_bool) == Some(true)
    }
}

/// What runs around one overload of an operator.
pub trait Interceptor: Sync + Sized + 'static {
    /// `None` leaves the overload as it is.
    fn of(schema: &Schema) -> Option<Self>;

    fn before(&self, arguments: &Arguments) -> Result<()>;

    /// Gets the last result.
    fn after(&self, result: &IValue) -> Result<()>;
}

struct Installed<I> {
    interceptor: I,
    operator: String,
    names: Vec<String>,
    has_result: bool,
}

/// Offers every registered overload to `I`. Call it once, before any model is loaded.
pub fn intercept_operators<I: Interceptor>() -> Result<()> {
    fn choose<I: Interceptor>(schema: &Schema) -> usize {
        let Some(interceptor) = I::of(schema) else { return 0 };
        let names = schema.parameters().map(|parameter| parameter.name().into()).collect();
        let has_result = schema.returns().next().is_some();
        let installed =
            Installed { interceptor, operator: schema.name().into(), names, has_result };
        Box::into_raw(Box::new(installed)).expose_provenance()
    }

    fn run<I: Interceptor>(
        id: usize,
        hook: impl FnOnce(&Installed<I>) -> Result<()>,
    ) -> UniquePtr<IValue> {
        // SAFETY: C++ passes back an id from `choose::<I>`, whose box is never freed.
        let installed = unsafe { &*std::ptr::with_exposed_provenance(id) };
        let failure = without_unwinding(|| hook(installed)).err();
        failure.map_or_else(UniquePtr::null, |error| Value::from(error.message.as_str()).0)
    }

    let before = |id, stack: &CxxVector<IValue>| {
        run::<I>(id, |Installed { interceptor, operator, names, .. }| {
            interceptor.before(&Arguments::new(operator, names, stack))
        })
    };
    let after = |id, stack: &CxxVector<IValue>| {
        run::<I>(id, |installed| match stack.get(stack.len().wrapping_sub(1)) {
            Some(result) if installed.has_result => installed.interceptor.after(result),
            _ => Ok(()),
        })
    };
    Ok(bridge::intercept_operators(choose::<I>, before, after)?)
}
