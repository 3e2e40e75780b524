//! TorchScript values.

use std::ops::Deref;
use std::pin::Pin;

use cxx::{CxxVector, UniquePtr};
use parking_lot::Mutex;

use crate::bridge::{self, IValue, Tag, Type};
use crate::{Device, Result, Tensor};

// SAFETY: values count references atomically. The mutable ones, which are lists, dicts and
// objects, are either private to one call or reached under their model's `StateLock`.
unsafe impl Send for IValue {}
// SAFETY: as above.
unsafe impl Sync for IValue {}

/// An owned [`IValue`].
pub struct Value(pub(crate) UniquePtr<IValue>);

impl Value {
    pub fn none() -> Self {
        Self(bridge::none())
    }

    pub fn complex([real, imaginary]: [f64; 2]) -> Self {
        Self(bridge::from_complex(real, imaginary))
    }

    pub fn list(element: &Type, items: &Stack) -> Result<Self> {
        Ok(Self(bridge::list(element, &items.0)?))
    }

    pub fn tuple(items: &Stack) -> Result<Self> {
        Ok(Self(bridge::tuple(&items.0)?))
    }

    pub fn named_tuple(of: &Type, items: &Stack) -> Result<Self> {
        Ok(Self(bridge::named_tuple(of, &items.0)?))
    }

    /// Keys and values alternate in `items`.
    pub fn dict(key: &Type, value: &Type, items: &Stack) -> Result<Self> {
        Ok(Self(bridge::dict(key, value, &items.0)?))
    }

    pub fn enum_member(of: &Type, index: usize) -> Result<Self> {
        Ok(Self(bridge::enum_member(of, index)?))
    }

    pub(crate) fn unless_null(value: UniquePtr<IValue>) -> Option<Self> {
        (!value.is_null()).then(|| Self(value))
    }
}

macro_rules! value_from {
    ($($source:ty: $name:ident => $value:expr;)+) => {$(
        impl From<$source> for Value {
            fn from($name: $source) -> Self {
                Self($value)
            }
        }
    )+};
}

value_from! {
    bool: flag => bridge::from_bool(flag);
    i64: number => bridge::from_int(number);
    f64: number => bridge::from_double(number);
    &str: text => bridge::from_string(text.as_bytes());
    &[i64]: numbers => bridge::from_ints(numbers);
    Device: device => bridge::from_device(device.0);
    &Tensor: tensor => bridge::from_tensor(tensor.raw());
    Tensor: tensor => bridge::from_tensor(tensor.raw());
    &IValue: value => bridge::copy(value);
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(Self::none, Into::into)
    }
}

impl Clone for Value {
    fn clone(&self) -> Self {
        Self(bridge::copy(self))
    }
}

impl Deref for Value {
    type Target = IValue;

    fn deref(&self) -> &IValue {
        &self.0
    }
}

impl IValue {
    pub fn tag(&self) -> Tag {
        bridge::tag(self)
    }

    fn read<'v, T>(&'v self, tag: Tag, read: impl FnOnce(&'v Self) -> T) -> Option<T> {
        (self.tag() == tag).then(|| read(self))
    }

    pub fn as_tensor(&self) -> Option<Tensor> {
        self.read(Tag::Tensor, |value| Tensor::own(bridge::share(bridge::to_tensor(value))))
    }

    pub fn as_bool(&self) -> Option<bool> {
        self.read(Tag::Bool, bridge::to_bool)
    }

    pub fn as_int(&self) -> Option<i64> {
        self.read(Tag::Int, bridge::to_int)
    }

    pub fn as_double(&self) -> Option<f64> {
        self.read(Tag::Double, bridge::to_double)
    }

    /// An int or a float.
    pub fn as_number(&self) -> Option<f64> {
        self.as_double().or_else(|| self.as_int().map(|number| number as f64))
    }

    pub fn as_complex(&self) -> Option<[f64; 2]> {
        self.read(Tag::Complex, bridge::to_complex)
    }

    /// A string's bytes. TorchScript does not promise that they are UTF-8.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.read(Tag::String, bridge::to_bytes)
    }

    pub fn as_device(&self) -> Option<Device> {
        self.read(Tag::Device, bridge::to_device).map(Device)
    }

    /// The integers of a list of them.
    pub fn as_ints(&self) -> Option<Vec<i64>> {
        self.read(Tag::List, Self::parts)?.ok()?.iter().map(Self::as_int).collect()
    }

    /// The elements of a list, the entries of a dict or the bytes of a string. Otherwise 0.
    pub fn length(&self) -> usize {
        bridge::length(self)
    }

    /// How many values refer to the same tensor, string, container or object.
    pub fn references(&self) -> usize {
        bridge::references(self)
    }

    /// Visits what [`Self::parts`] returns, without copying a list.
    pub fn try_for_each_part(&self, mut visit: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        match self.tag() {
            Tag::List => (0..self.length()).try_for_each(|at| visit(bridge::list_item(self, at))),
            _ => self.parts()?.iter().try_for_each(visit),
        }
    }

    /// A copy that shares no container or tensor with this one.
    pub fn deep_copy(&self) -> Result<Value> {
        Ok(Value(bridge::deep_copy(self)?))
    }

    /// Equal for references to the same tensor, string, container or object, while one of them lives.
    pub fn identity(&self) -> usize {
        bridge::identity(self)
    }

    /// The elements, the alternating keys and values, the fields, an enum's name and value, or a
    /// future's result. Empty for anything else.
    pub fn parts(&self) -> Result<Stack> {
        Ok(Stack(bridge::parts(self)?))
    }

    pub fn field(&self, name: &str) -> Result<Value> {
        Ok(Value(bridge::field(self, name)?))
    }

    pub fn set_field(&self, name: &str, value: &IValue) -> Result<()> {
        Ok(bridge::set_field(self, name, value)?)
    }

    /// Gives a module, which no other thread has yet, one more tensor.
    pub fn add_attribute(&self, name: &str, tensor: &Tensor) -> Result<()> {
        Ok(bridge::add_attribute(self, name, tensor.raw())?)
    }

    /// Gives such a module an empty submodule, and returns that.
    pub fn add_submodule(&self, name: &str) -> Result<Value> {
        Ok(Value(bridge::add_submodule(self, name)?))
    }

    /// What an object of a C++ class, such as packed quantized weights, would save.
    pub fn native_state(&self) -> Result<Option<Value>> {
        Ok(Value::unless_null(bridge::native_state(self)?))
    }

    pub fn type_of(&self) -> Result<UniquePtr<Type>> {
        // A tuple works its type out on first use, with no lock, and may be a model's constant.
        static TUPLE_TYPES: Mutex<()> = Mutex::new(());
        let _guard = (self.tag() == Tag::Tuple).then(|| TUPLE_TYPES.lock());
        Ok(bridge::type_of(self)?)
    }

    pub fn repr(&self) -> Result<String> {
        Ok(bridge::repr(self)?)
    }
}

/// A sequence of values, as libtorch's interpreter and operators take it.
pub struct Stack(UniquePtr<CxxVector<IValue>>);

impl Stack {
    pub fn new() -> Self {
        Self(CxxVector::new())
    }

    pub fn push(&mut self, value: impl Into<Value>) {
        bridge::push(self.0.pin_mut(), value.into().0);
    }

    pub fn pop(&mut self) -> Option<Value> {
        (!self.0.is_empty()).then(|| Value(bridge::pop(self.0.pin_mut())))
    }

    pub(crate) fn pin_mut(&mut self) -> Pin<&mut CxxVector<IValue>> {
        self.0.pin_mut()
    }
}

impl Default for Stack {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Stack {
    type Target = CxxVector<IValue>;

    fn deref(&self) -> &CxxVector<IValue> {
        &self.0
    }
}

impl<T: Into<Value>> FromIterator<T> for Stack {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut stack = Self::new();
        values.into_iter().for_each(|value| stack.push(value));
        stack
    }
}
