//! Gives an argument the type that the schema asks for.
//!
//! The interpreter trusts its inputs, so nothing leaves here that is not of that type. A mismatch's
//! message starts with the path to it, such as `[2]["mask"]`, and continues the parameter's name.

use std::sync::Arc;

use cxx::UniquePtr;
use torchscope_model::{Model, cuda};
use torchscope_torch::{Device, Kind, Result, Stack, Tensor, Type, TypeKind, Value, bail};

use super::argument::Argument;
use crate::scope::Scope;

pub(super) struct Converter<'c> {
    pub model: &'c Model,
    pub scope: &'c Scope,
}

/// Whether an integer may serve for a float, a list for a tuple, a string for an enum, and so on.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Exact,
    Loose,
}

impl Converter<'_> {
    pub fn convert(&self, argument: &Argument, wanted: &Type) -> Result<Value> {
        self.fit(argument, wanted, Fit::Loose)
    }

    fn fit(&self, argument: &Argument, wanted: &Type, fit: Fit) -> Result<Value> {
        use {Argument as Given, TypeKind as Wanted};
        let loose = fit == Fit::Loose;
        Ok(match (wanted.kind(), argument) {
            (Wanted::Tensor, Given::Tensor(_))
            | (Wanted::Any, _)
            | (Wanted::None | Wanted::Optional, Given::None)
            | (Wanted::Bool, Given::Bool(_))
            | (Wanted::Int | Wanted::Number, Given::Int(_))
            | (Wanted::Float | Wanted::Number, Given::Double(_))
            | (Wanted::Complex | Wanted::Number, Given::Complex(_))
            | (Wanted::String, Given::String(_))
            | (Wanted::Device, Given::Device(_)) => self.infer(argument)?,
            (Wanted::Float, &Given::Int(number)) if loose => (number as f64).into(),
            (Wanted::Complex, &Given::Int(real)) if loose => Value::complex([real as f64, 0.0]),
            (Wanted::Complex, &Given::Double(real)) if loose => Value::complex([real, 0.0]),
            (Wanted::Complex, Given::List(parts)) if loose => match parts[..] {
                [Given::Double(real), Given::Double(imaginary)] => {
                    Value::complex([real, imaginary])
                }
                _ => return mismatch(argument, wanted),
            },
            (Wanted::Enum, Given::Enum(name)) => enum_member(wanted, name)?,
            (Wanted::Enum, Given::String(name)) if loose => enum_member(wanted, name)?,
            (Wanted::Optional, _) => self.fit(argument, wanted.contained()[0], fit)?,
            (Wanted::Union, _) => self.union(argument, wanted, fit)?,
            (Wanted::List, Given::List(items)) => self.list(items, wanted, fit)?,
            (Wanted::List, Given::Tuple(items)) if loose => self.list(items, wanted, fit)?,
            (Wanted::Tuple, Given::Tuple(items) | Given::List(items))
                if items.len() == wanted.contained().len()
                    && (loose || matches!(argument, Given::Tuple(_))) =>
            {
                self.tuple(items.iter(), wanted, fit)?
            }
            (Wanted::Tuple, Given::Dict(entries)) if loose && !wanted.member_names().is_empty() => {
                self.tuple(by_field(entries, wanted)?.into_iter(), wanted, fit)?
            }
            (Wanted::Dict, Given::Dict(entries)) => self.dict(entries, wanted, fit)?,
            (Wanted::Other, Given::Object(_)) => {
                let object = self.infer(argument)?;
                if !object.type_of()?.is_subtype_of(wanted) {
                    return mismatch(argument, wanted);
                }
                object
            }
            _ => return mismatch(argument, wanted),
        })
    }

    fn union(&self, argument: &Argument, wanted: &Type, fit: Fit) -> Result<Value> {
        for fit in [Fit::Exact].into_iter().chain((fit == Fit::Loose).then_some(fit)) {
            for alternative in wanted.contained() {
                match self.fit(argument, alternative, fit) {
                    Err(error) if error.kind == Kind::Argument => {}
                    outcome => return outcome,
                }
            }
        }
        mismatch(argument, wanted)
    }

    fn part(
        &self,
        part: &Argument,
        wanted: &Type,
        fit: Fit,
        step: impl FnOnce() -> String,
    ) -> Result<Value> {
        self.fit(part, wanted, fit)
            .map_err(|error| error.reword(Kind::Argument, |problem| step() + problem))
    }

    fn list(&self, items: &[Argument], wanted: &Type, fit: Fit) -> Result<Value> {
        let element = wanted.contained()[0];
        let convert = |(index, item)| self.part(item, element, fit, || format!("[{index}]"));
        Value::list(element, &items.iter().enumerate().map(convert).collect::<Result<_>>()?)
    }

    fn tuple<'a>(
        &self,
        items: impl Iterator<Item = &'a Argument<'a>>,
        wanted: &Type,
        fit: Fit,
    ) -> Result<Value> {
        let convert = |(index, (item, of))| self.part(item, of, fit, || format!("[{index}]"));
        let items =
            items.zip(wanted.contained()).enumerate().map(convert).collect::<Result<_>>()?;
        if wanted.member_names().is_empty() {
            Value::tuple(&items)
        } else {
            Value::named_tuple(wanted, &items)
        }
    }

    fn dict(&self, entries: &[(Argument, Argument)], wanted: &Type, fit: Fit) -> Result<Value> {
        let types = wanted.contained();
        let mut items = Stack::new();
        for (key, value) in entries {
            let key = self.part(key, types[0], fit, || " has a key that".into())?;
            let value = self
                .part(value, types[1], fit, || format!("[{:?}]", key.repr().unwrap_or_default()))?;
            items.push(key);
            items.push(value);
        }
        Value::dict(types[0], types[1], &items)
    }

    /// The value that an argument is when no type is asked for.
    fn infer(&self, argument: &Argument) -> Result<Value> {
        let all = |items: &[Argument]| {
            items.iter().map(|item| self.infer(item)).collect::<Result<Stack>>()
        };
        Ok(match argument {
            Argument::None => Value::none(),
            Argument::Tensor(tensor) => self.input(tensor)?.into(),
            &Argument::Bool(flag) => flag.into(),
            &Argument::Int(number) => number.into(),
            &Argument::Double(number) => number.into(),
            &Argument::Complex(parts) => Value::complex(parts),
            &Argument::String(text) => text.into(),
            &Argument::Device(device) => device.into(),
            Argument::Enum(name) => {
                bail!(Argument, " does not say of which enum {name:?} is a member")
            }
            Argument::Tuple(items) => Value::tuple(&all(items)?)?,
            Argument::List(items) => {
                let items = all(items)?;
                Value::list(&*common_type(&items, 0, 1)?, &items)?
            }
            Argument::Dict(entries) => {
                let parts = entries.iter().flat_map(|(key, value)| [key, value]);
                let items = parts.map(|part| self.infer(part)).collect::<Result<Stack>>()?;
                let (key, value) = (common_type(&items, 0, 2)?, common_type(&items, 1, 2)?);
                // Keys of mixed or unhashable types are the caller's mistake, not the model's.
                Value::dict(&key, &value, &items)
                    .or_else(|_| bail!(Argument, " has keys that a dict cannot have"))?
            }
            Argument::Object(object) if Arc::ptr_eq(&object.lock, self.model.state()) => {
                (&*object.value).into()
            }
            Argument::Object(_) => bail!(Argument, " is an object that belongs to another model"),
        })
    }

    fn input(&self, tensor: &Tensor) -> Result<Tensor> {
        let device = self.model.device;
        if device.is_cuda() && tensor.device() == Device::CPU && tensor.is_strided() {
            return self.scope.allocate(|| cuda::copy_to(tensor, tensor.dtype(), device));
        }
        tensor.alias()
    }
}

fn mismatch<T>(argument: &Argument, wanted: &Type) -> Result<T> {
    let remedy = match (wanted.kind(), argument) {
        (TypeKind::Tensor, Argument::List(_)) => " (make a tensor with scope.tensor)",
        (TypeKind::Tensor, Argument::Int(_) | Argument::Double(_)) => {
            " (make a tensor with scope.scalar)"
        }
        _ => "",
    };
    bail!(Argument, " expects {wanted}, got {}{remedy}", argument.describe())
}

fn enum_member(wanted: &Type, name: &str) -> Result<Value> {
    let names = wanted.member_names();
    match names.iter().position(|member| member == name) {
        Some(index) => Value::enum_member(wanted, index),
        None => bail!(Argument, " expects one of {}, got {name:?}", names.join(", ")),
    }
}

/// A map's values in the order of a named tuple's fields.
fn by_field<'a>(
    entries: &'a [(Argument, Argument)],
    wanted: &Type,
) -> Result<Vec<&'a Argument<'a>>> {
    let names = wanted.member_names();
    let value_of = |name: &String| {
        let entry =
            entries.iter().find(|(key, _)| matches!(key, Argument::String(key) if key == name));
        entry.map(|(_, value)| value)
    };
    match names.iter().map(value_of).collect() {
        Some(values) if entries.len() == names.len() => Ok(values),
        _ => bail!(Argument, " expects exactly the fields {}", names.join(", ")),
    }
}

/// The type that every `step`th item from `first` has, or `Any`.
fn common_type(items: &Stack, first: usize, step: usize) -> Result<UniquePtr<Type>> {
    let mut types =
        items.iter().skip(first).step_by(step).map(|item| item.type_of()?.without_shapes());
    let Some(common) = types.next().transpose()? else { return Ok(Type::any()) };
    for other in types {
        if !other?.is_subtype_of(&common) {
            return Ok(Type::any());
        }
    }
    Ok(common)
}
