//! The nesting of a package's inputs and outputs. Its library itself takes and returns flat lists.

use serde_json::Value as Json;

use crate::Result;
use crate::error::bail;
use crate::torch::{IValue, Stack, Tag, Tensor, Type, Value};

/// What PyTorch calls a tree spec.
pub(crate) enum Structure {
    Leaf,
    List(Vec<Self>),
    Tuple(Vec<Self>),
    Dict(Vec<(Json, Self)>),
}

impl Structure {
    pub fn parse(text: &str) -> Result<Self> {
        match serde_json::from_str::<Json>(text) {
            Ok(spec) if spec[0] == 1 => Ok(Self::from_json(&spec[1])),
            _ => bail!(
                Load,
                "the package describes its inputs or outputs in a form from an incompatible PyTorch."
            ),
        }
    }

    fn from_json(node: &Json) -> Self {
        let children: Vec<_> =
            node["children_spec"].as_array().into_iter().flatten().map(Self::from_json).collect();
        // Dicts, dataclasses and Hugging Face's outputs all name their children in the context.
        let context = node["context"]
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_else(|| node["context"].clone());
        let keys = context[0]
            .as_array()
            .or(context.as_array())
            .filter(|keys| keys.len() == children.len());
        match (node["type"].as_str(), keys) {
            (None, _) => Self::Leaf,
            (Some("builtins.list"), _) => Self::List(children),
            (_, Some(keys)) => Self::Dict(keys.iter().cloned().zip(children).collect()),
            _ => Self::Tuple(children),
        }
    }

    /// A package does not record the names of its positional arguments.
    pub fn of_parameters(text: &str) -> Result<Vec<(String, Self)>> {
        let Self::Tuple(both) = Self::parse(text)? else {
            bail!(Load, "the package's inputs are malformed.")
        };
        let Ok([Self::Tuple(positional), Self::Dict(keywords)]) = <[Self; 2]>::try_from(both)
        else {
            bail!(Load, "the package's inputs are malformed.")
        };
        let positional = (1..).map(|number| format!("arg{number}")).zip(positional);
        Ok(positional
            .chain(
                keywords
                    .into_iter()
                    .map(|(name, part)| (name.as_str().unwrap_or_default().into(), part)),
            )
            .collect())
    }

    /// Adds the tensors in `value`, each with the path to it.
    pub fn flatten(
        &self,
        value: &IValue,
        path: &str,
        tensors: &mut Vec<(String, Tensor)>,
    ) -> Result<()> {
        let parts = value.parts()?;
        match (self, value.tag()) {
            (Self::Leaf, Tag::Tensor | Tag::None) => {
                tensors.extend(value.as_tensor().map(|tensor| (path.into(), tensor)))
            }
            (Self::Leaf, _) => bail!(
                Argument,
                "'{path}' expects a Tensor, or null for a value that was fixed when the package was exported"
            ),
            (Self::List(children) | Self::Tuple(children), Tag::List | Tag::Tuple)
                if children.len() == parts.len() =>
            {
                for (index, (child, part)) in children.iter().zip(parts.iter()).enumerate() {
                    child.flatten(part, &format!("{path}[{index}]"), tensors)?;
                }
            }
            (Self::Dict(children), Tag::Dict) if 2 * children.len() == parts.len() => {
                for (key, child) in children {
                    let is_key = |other: &IValue| {
                        other.as_bytes() == key.as_str().map(str::as_bytes)
                            && other.as_int() == key.as_i64()
                    };
                    let Some(part) = parts
                        .iter()
                        .step_by(2)
                        .position(is_key)
                        .and_then(|entry| parts.get(2 * entry + 1))
                    else {
                        bail!(Argument, "'{path}' lacks the key {key}");
                    };
                    child.flatten(part, &format!("{path}[{key}]"), tensors)?;
                }
            }
            _ => bail!(Argument, "'{path}' expects {self}"),
        }
        Ok(())
    }

    /// Nests the next of the flat outputs.
    pub fn fill(&self, outputs: &mut impl Iterator<Item = Option<Tensor>>) -> Result<Value> {
        let mut all = |children: &[Self]| {
            children.iter().map(|child| child.fill(outputs)).collect::<Result<Stack>>()
        };
        match self {
            Self::Leaf => Ok(outputs.next().flatten().into()),
            Self::List(children) => Value::list(&Type::any(), &all(children)?),
            Self::Tuple(children) => Value::tuple(&all(children)?),
            Self::Dict(children) => {
                let mut items = Stack::new();
                for (key, child) in children {
                    items.push(key.as_i64().map_or_else(|| Value::from(key.as_str()), Value::from));
                    items.push(child.fill(outputs)?);
                }
                Value::dict(&Type::any(), &Type::any(), &items)
            }
        }
    }
}

impl std::fmt::Display for Structure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let joined =
            |children: &[Self]| children.iter().map(Self::to_string).collect::<Vec<_>>().join(", ");
        match self {
            Self::Leaf => out.write_str("Tensor"),
            Self::List(children) => write!(out, "[{}]", joined(children)),
            Self::Tuple(children) => write!(out, "({})", joined(children)),
            Self::Dict(children) => {
                let entries: Vec<_> =
                    children.iter().map(|(key, child)| format!("{key}: {child}")).collect();
                write!(out, "{{{}}}", entries.join(", "))
            }
        }
    }
}
