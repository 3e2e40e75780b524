//! Arguments as Java sent them, before the method's schema gives them types.

use std::sync::Arc;

use torchscope_model::overhead::{CONTAINER, ENTRY, SLOT, TENSOR};
use torchscope_model::{Guarded, InputSize};
use torchscope_torch::{Device, Result, Tensor, bail};

use crate::holding;
use crate::leaves::Leaf;
use crate::scope::Handle;
use crate::wire::{MAX_DEPTH, Reader, tag};

pub(crate) enum Argument<'m> {
    None,
    Tensor(Tensor),
    Bool(bool),
    Int(i64),
    Double(f64),
    Complex([f64; 2]),
    String(&'m str),
    List(Vec<Self>),
    Tuple(Vec<Self>),
    Dict(Vec<(Self, Self)>),
    Device(Device),
    /// An enum member's name.
    Enum(&'m str),
    Object(Arc<Guarded>),
}

pub(crate) struct Arguments<'m> {
    pub positional: Vec<Argument<'m>>,
    pub keywords: Vec<(&'m str, Argument<'m>)>,
    pub size: InputSize,
}

/// What the arguments read so far add up to.
struct Tally<'t> {
    input: InputSize,
    overhead: usize,
    charge: &'t mut dyn FnMut(usize) -> Result<()>,
}

impl<'m> Arguments<'m> {
    /// `charge` hears about how much the arguments will take as libtorch's values, as that grows.
    pub fn read(
        message: &mut Reader<'m>,
        charge: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Self> {
        let input = InputSize { bytes: message.0.len(), integers: 0 };
        let mut size = Tally { input, overhead: 2 * input.bytes, charge };
        let positional = message.each(|message| Argument::read(message, &mut size, 0))?;
        let keywords = message
            .each(|message| Ok((message.text()?, Argument::read(message, &mut size, 0)?)))?;
        Ok(Self { positional, keywords, size: size.input })
    }

    /// Every object among the arguments, at any depth.
    pub fn objects(&self) -> Vec<Arc<Guarded>> {
        let mut pending: Vec<_> =
            self.positional.iter().chain(self.keywords.iter().map(|(_, value)| value)).collect();
        let mut objects = Vec::new();
        while let Some(argument) = pending.pop() {
            match argument {
                Argument::Object(object) => objects.push(object.clone()),
                Argument::List(items) | Argument::Tuple(items) => pending.extend(items),
                Argument::Dict(entries) => pending.extend(entries.iter().map(|(_, value)| value)),
                _ => {}
            }
        }
        objects
    }
}

impl<'m> Argument<'m> {
    fn read(message: &mut Reader<'m>, size: &mut Tally, depth: usize) -> Result<Self> {
        if depth > MAX_DEPTH {
            bail!(Argument, "Arguments nest at most {MAX_DEPTH} deep.");
        }
        let mut part = |message: &mut Reader<'m>| Self::read(message, size, depth + 1);
        let argument = match message.byte()? {
            tag::NONE => Self::None,
            tag::TENSOR | tag::OBJECT => {
                match holding::leaf_of(Handle(message.long()?), message.count()?)? {
                    Leaf::Tensor(tensor) => Self::Tensor(tensor),
                    Leaf::Object(object) => Self::Object(object),
                }
            }
            tag::BOOL => Self::Bool(message.byte()? != 0),
            tag::INT => Self::Int(message.long()?),
            tag::DOUBLE => Self::Double(message.double()?),
            tag::COMPLEX => Self::Complex([message.double()?, message.double()?]),
            tag::STRING => Self::String(message.text()?),
            tag::LIST => Self::List(message.each(part)?),
            tag::TUPLE => Self::Tuple(message.each(part)?),
            tag::DICT => Self::Dict(message.each(|message| Ok((part(message)?, part(message)?)))?),
            tag::DEVICE => Self::Device(Device(message.byte()?.cast_signed())),
            tag::ENUM => Self::Enum(message.text()?),
            other => bail!(Internal, "unknown tag {other} from Java"),
        };
        match &argument {
            Self::Tensor(tensor) => {
                let bytes = tensor
                    .element_count()
                    .unwrap_or(usize::MAX)
                    .saturating_mul(tensor.dtype().size()?);
                size.input.bytes = size.input.bytes.saturating_add(bytes);
            }
            Self::Int(number) if depth == 0 => {
                size.input.integers = size.input.integers.saturating_add(number.unsigned_abs())
            }
            _ => {}
        }
        size.overhead += size_of::<Self>()
            + SLOT
            + match &argument {
                Self::Tensor(_) => TENSOR,
                Self::Dict(entries) => CONTAINER + ENTRY * entries.len(),
                Self::String(_) | Self::List(_) | Self::Tuple(_) => CONTAINER,
                _ => 0,
            };
        (size.charge)(size.overhead)?;
        Ok(argument)
    }

    /// What it is, in a Java programmer's words.
    pub fn describe(&self) -> String {
        match self {
            Self::None => "null".into(),
            Self::Tensor(_) => "Tensor".into(),
            Self::Bool(_) => "Boolean".into(),
            Self::Int(_) => "an integer".into(),
            Self::Double(_) => "a floating-point number".into(),
            Self::Complex(_) => "a complex number".into(),
            Self::String(_) => "String".into(),
            Self::List(items) => format!("a list or array of {}", items.len()),
            Self::Tuple(items) => format!("a tuple of {}", items.len()),
            Self::Dict(_) => "Map".into(),
            Self::Device(_) => "Device".into(),
            Self::Enum(_) => "an enum".into(),
            Self::Object(object) => object
                .value
                .type_of()
                .map_or_else(|_| "an object".into(), |class| class.to_string()),
        }
    }
}
