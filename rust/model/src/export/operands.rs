//! Turns the arguments and results of an exported node into graph values of a TorchScript graph.

use std::collections::HashMap;

use cxx::UniquePtr;
use torchscope_torch::{GraphValue, Node, RETYPE, Result, Type, TypeKind, Value, bail};

use super::Devices;
use super::schema::Argument;

/// The value of an argument that is one constant.
pub(super) fn literal(argument: &Argument) -> Result<Value> {
    Ok(match argument {
        Argument::None(_) => Value::none(),
        &Argument::Int(number) => number.into(),
        &Argument::Float(number) => f64::from(number).into(),
        &Argument::Bool(flag) => flag.into(),
        Argument::String(text) => text.as_str().into(),
        &Argument::Complex { real, imag } => Value::complex([real.into(), imag.into()]),
        Argument::SymInt(inner)
        | Argument::SymFloat(inner)
        | Argument::SymBool(inner)
        | Argument::OptionalTensor(inner) => literal(inner)?,
        Argument::ScalarType(code) => i64::from(code.dtype()?.0).into(),
        // libtorch's codes for contiguous, channels-last, the same in 3-D, and "preserve".
        &Argument::MemoryFormat(code @ 1..=4) => [0_i64, 2, 3, 1][usize::from(code) - 1].into(),
        // Its codes for COO, CSR, CSC, BSR, BSC, oneDNN and strided.
        &Argument::Layout(code @ 1..=7) => [1_i64, 2, 4, 5, 6, 3, 0][usize::from(code) - 1].into(),
        _ => bail!(Load, "an argument is of a kind that is not supported."),
    })
}

/// The type that the archive gives to a value that is not a list.
pub(super) fn declared_type(argument: &Argument) -> Result<UniquePtr<Type>> {
    match argument {
        Argument::Tensor(_) | Argument::OptionalTensor(_) => Ok(Type::tensor()),
        Argument::SymInt(_) => Value::from(0_i64).type_of(),
        Argument::SymFloat(_) => Value::from(0.0).type_of(),
        Argument::SymBool(_) => Value::from(false).type_of(),
        constant => literal(constant)?.type_of(),
    }
}

/// The values of one graph or subgraph, and the place where its next node goes.
pub(super) struct Values<'g, 'p> {
    pub end: &'g Node,
    pub devices: Devices,
    by_name: HashMap<&'p str, &'g GraphValue>,
}

impl<'g, 'p> Values<'g, 'p> {
    pub fn new(end: &'g Node, devices: Devices) -> Self {
        Self { end, devices, by_name: HashMap::new() }
    }

    /// Gives `operand` the name that `argument` has, if it has one.
    pub fn define(&mut self, argument: &'p Argument, operand: &'g GraphValue) {
        self.define_name(argument.name(), operand);
    }

    pub fn define_name(&mut self, name: Option<&'p str>, operand: &'g GraphValue) {
        self.by_name.extend(name.map(|name| (name, operand)));
    }

    /// Names the elements of a list.
    pub fn define_each(&mut self, names: Vec<Option<&'p str>>, list: &'g GraphValue) -> Result<()> {
        let (of, unpack) = (list.type_of(), self.end.insert_node("prim::ListUnpack", &[list])?);
        let ([element], TypeKind::List) = (&of.contained()[..], of.kind()) else {
            bail!(Load, "a {of} stands for a list.")
        };
        for name in names {
            self.define_name(name, unpack.add_output(element)?);
        }
        Ok(())
    }

    pub fn named(&self, name: &str) -> Result<&'g GraphValue> {
        match self.by_name.get(name) {
            Some(operand) => Ok(operand),
            None => bail!(Load, "{name:?} is used before it is defined."),
        }
    }

    /// An argument that is not a list.
    pub fn single(&self, argument: &Argument) -> Result<&'g GraphValue> {
        match (argument.name(), argument) {
            (Some(name), _) => self.named(name),
            (_, Argument::Device(device)) => {
                self.end.insert_constant(self.devices.follow(&device.kind)?)
            }
            _ => self.end.insert_constant(literal(argument)?),
        }
    }

    /// The elements of an argument that is a list, or `None` for any other.
    pub fn elements(&self, argument: &Argument) -> Option<Result<Vec<&'g GraphValue>>> {
        let constant = |value: Value| self.end.insert_constant(value);
        Some(match argument {
            Argument::Tensors(all) => all.iter().map(|tensor| self.named(&tensor.name)).collect(),
            Argument::List(all) => all.iter().map(|item| self.single(item)).collect(),
            Argument::Ints(all) => all.iter().map(|&item| constant(item.into())).collect(),
            Argument::Floats(all) => {
                all.iter().map(|&item| constant(f64::from(item).into())).collect()
            }
            Argument::Bools(all) => all.iter().map(|&item| constant(item.into())).collect(),
            Argument::Strings(all) => {
                all.iter().map(|item| constant(item.as_str().into())).collect()
            }
            _ => return None,
        })
    }

    /// An argument for a parameter of type `wanted`. `length` is that of a list such as `int[2]`,
    /// for which one number may stand.
    pub fn typed(
        &self,
        argument: &Argument,
        wanted: &Type,
        length: Option<usize>,
    ) -> Result<&'g GraphValue> {
        let list = Some(without_optional(wanted)).filter(|of| of.kind() == TypeKind::List);
        let elements = match (self.elements(argument), list) {
            (Some(elements), _) => elements?,
            (None, Some(_)) if !matches!(argument, Argument::None(_)) => {
                vec![self.single(argument)?; length.unwrap_or(1)]
            }
            (None, _) => return self.converted(self.single(argument)?, wanted),
        };
        let Some(list) = list else { bail!(Load, "a list stands for a {wanted}.") };
        let element = list.contained()[0];
        let elements = elements
            .into_iter()
            .map(|operand| self.converted(operand, element))
            .collect::<Result<Vec<_>>>()?;
        if let Some(misfit) =
            elements.iter().find(|operand| !operand.type_of().is_subtype_of(element))
        {
            bail!(Load, "a {} stands in a {list}.", misfit.type_of());
        }
        self.end.insert("prim::ListConstruct", &elements, list, self.end)
    }

    /// Makes the conversions between numbers that Python makes by itself.
    pub fn converted(&self, operand: &'g GraphValue, wanted: &Type) -> Result<&'g GraphValue> {
        let wanted = without_optional(wanted);
        let kind = match (operand.type_of().kind(), wanted.kind()) {
            (TypeKind::Bool, TypeKind::Number) => RETYPE.kind(),
            (TypeKind::Bool | TypeKind::Int, TypeKind::Float) => "aten::Float",
            (TypeKind::Bool, TypeKind::Int) => "aten::Int",
            (TypeKind::Int, TypeKind::Bool) => "aten::Bool",
            _ => return Ok(operand),
        };
        self.end.insert(kind, &[operand], wanted, self.end)
    }
}

fn without_optional(of: &Type) -> &Type {
    if of.kind() == TypeKind::Optional { of.contained()[0] } else { of }
}
