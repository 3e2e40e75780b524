//! The nesting of an exported model's inputs and outputs. Its graph or library takes flat lists.

use std::borrow::Cow;
use std::collections::HashMap;

use cxx::UniquePtr;
use serde_json::Value as Json;
use torchscope_torch::{IValue, Result, Stack, Tag, Type, Value, bail};

/// The fields of each class of named tuples, by the name that it was registered under.
pub(crate) type FieldNames = HashMap<String, Vec<String>>;

/// What PyTorch calls a tree spec.
pub(crate) enum Structure {
    Leaf,
    List(Vec<Self>),
    Tuple(Vec<Self>),
    NamedTuple(UniquePtr<Type>, Vec<(Key, Self)>),
    /// Also a dataclass, or one of Hugging Face's outputs.
    Dict(Vec<(Key, Self)>),
}

#[derive(Clone, PartialEq)]
pub(crate) enum Key {
    Name(String),
    Index(i64),
}

/// One of a call's flat inputs.
pub(crate) struct Leaf<'p> {
    /// Such as `masks[0]`.
    pub path: Cow<'p, str>,
    pub value: Value,
}

impl Structure {
    pub fn parse(text: &str, field_names: &FieldNames) -> Result<Self> {
        match serde_json::from_str::<Json>(text) {
            Ok(spec) if spec[0] == 1 => Self::from_json(&spec[1], field_names),
            _ => bail!(
                Load,
                "it describes its inputs or outputs in a form from an incompatible PyTorch."
            ),
        }
    }

    fn from_json(node: &Json, field_names: &FieldNames) -> Result<Self> {
        let children = node["children_spec"].as_array().into_iter().flatten();
        let children = children
            .map(|child| Self::from_json(child, field_names))
            .collect::<Result<Vec<_>>>()?;
        let fields = node["context"].as_str().and_then(|class| field_names.get(class));
        if let Some(names) = fields.filter(|names| names.len() == children.len()) {
            let keys = names.iter().cloned().map(Key::Name);
            return Ok(Self::NamedTuple(Type::named_tuple(names)?, keys.zip(children).collect()));
        }
        // Dicts, dataclasses and Hugging Face's outputs all name their children in the context.
        let context = node["context"]
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_else(|| node["context"].clone());
        let keys =
            [&context[0], &context["dict_context"], &context].into_iter().find_map(Json::as_array);
        Ok(match (node["type"].as_str(), keys.filter(|keys| keys.len() == children.len())) {
            (None, _) => Self::Leaf,
            (Some("builtins.list"), _) => Self::List(children),
            (_, Some(keys)) => Self::Dict(keys.iter().map(Key::from_json).zip(children).collect()),
            _ => Self::Tuple(children),
        })
    }

    /// The name and structure of each argument. Positional ones past `names` are numbered.
    pub fn of_parameters(
        text: &str,
        names: &[String],
        field_names: &FieldNames,
    ) -> Result<Vec<(String, Self)>> {
        let Self::Tuple(both) = Self::parse(text, field_names)? else {
            bail!(Load, "its inputs are malformed.")
        };
        let Ok([Self::Tuple(positional), Self::Dict(keywords)]) = <[Self; 2]>::try_from(both)
        else {
            bail!(Load, "its inputs are malformed.")
        };
        let name =
            |index: usize| names.get(index).cloned().unwrap_or_else(|| format!("arg{}", index + 1));
        let keywords = keywords.into_iter().map(|(key, part)| match key {
            Key::Name(name) => (name, part),
            Key::Index(index) => (index.to_string(), part),
        });
        Ok((0..).map(name).zip(positional).chain(keywords).collect())
    }

    /// Each child with its key, which for an element is its position.
    fn children(&self) -> Vec<(Key, &Self)> {
        match self {
            Self::Leaf => Vec::new(),
            Self::List(children) | Self::Tuple(children) => {
                (0..).map(Key::Index).zip(children).collect()
            }
            Self::NamedTuple(_, children) | Self::Dict(children) => {
                children.iter().map(|(key, child)| (key.clone(), child)).collect()
            }
        }
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self, Self::Leaf)
    }

    pub fn leaf_count(&self) -> usize {
        match self {
            Self::Leaf => 1,
            _ => self.children().into_iter().map(|(_, child)| child.leaf_count()).sum(),
        }
    }

    /// The position among the leaves of the one at `path`.
    pub fn locate(&self, path: &[Key]) -> Option<usize> {
        let Some((first, rest)) = path.split_first() else {
            return matches!(self, Self::Leaf).then_some(0);
        };
        let children = self.children();
        let position = match (self, first) {
            (Self::NamedTuple(..), &Key::Index(index)) => usize::try_from(index).ok()?,
            _ => children.iter().position(|(key, _)| key == first)?,
        };
        let within = children.get(position)?.1.locate(rest)?;
        Some(
            within
                + children[..position].iter().map(|(_, child)| child.leaf_count()).sum::<usize>(),
        )
    }

    /// The leaves of a call's arguments, in order.
    pub fn flatten_all<'p, 'v>(
        parameters: &'p [(String, Self)],
        arguments: impl Iterator<Item = &'v IValue>,
    ) -> Result<Vec<Leaf<'p>>> {
        let mut leaves = Vec::new();
        for ((name, structure), argument) in parameters.iter().zip(arguments) {
            structure.flatten(argument, name.into(), &mut leaves)?;
        }
        Ok(leaves)
    }

    fn flatten<'p>(
        &self,
        value: &IValue,
        path: Cow<'p, str>,
        leaves: &mut Vec<Leaf<'p>>,
    ) -> Result<()> {
        if let Self::Leaf = self {
            leaves.push(Leaf { path, value: value.into() });
            return Ok(());
        }
        let (children, parts) = (self.children(), value.parts()?);
        // A dataclass's structure leaves out the fields that were `None` at export.
        let has_other_key = || {
            let mut entries = parts.iter().step_by(2).zip(parts.iter().skip(1).step_by(2));
            entries.any(|(given, value)| {
                value.tag() != Tag::None && !children.iter().any(|(key, _)| key.is(given))
            })
        };
        let by_key = match (self, value.tag()) {
            (Self::Dict(_) | Self::NamedTuple(..), Tag::Dict) if !has_other_key() => true,
            (Self::List(_) | Self::Tuple(_) | Self::NamedTuple(..), Tag::List | Tag::Tuple)
                if children.len() == parts.len() =>
            {
                false
            }
            _ => bail!(Argument, "'{path}' expects {self}"),
        };
        for (position, (key, child)) in children.into_iter().enumerate() {
            let entry = || parts.iter().step_by(2).position(|other| key.is(other));
            let position = if by_key { entry().map(|entry| 2 * entry + 1) } else { Some(position) };
            let Some(part) = position.and_then(|position| parts.get(position)) else {
                bail!(Argument, "'{path}' lacks the key {key}");
            };
            child.flatten(part, format!("{path}[{key}]").into(), leaves)?;
        }
        Ok(())
    }

    /// Nests the next of the flat outputs.
    pub fn fill(&self, outputs: &mut dyn Iterator<Item = Value>) -> Result<Value> {
        if let Self::Leaf = self {
            return Ok(outputs.next().into());
        }
        let mut items = Stack::new();
        for (key, child) in self.children() {
            if let Self::Dict(_) = self {
                items.push(&key);
            }
            items.push(child.fill(outputs)?);
        }
        match self {
            Self::List(_) => Value::list(&Type::any(), &items),
            Self::NamedTuple(of, _) => Value::named_tuple(of, &items),
            Self::Dict(_) => Value::dict(&Type::any(), &Type::any(), &items),
            _ => Value::tuple(&items),
        }
    }

    /// Its annotation in a signature. `leaf` gives that of each leaf in turn.
    pub fn describe(&self, leaf: &mut dyn FnMut() -> String) -> String {
        let (open, close, has_keys) = match self {
            Self::Leaf => return leaf(),
            Self::List(_) => ('[', ']', false),
            Self::Tuple(_) => ('(', ')', false),
            Self::NamedTuple(..) => ('(', ')', true),
            Self::Dict(_) => ('{', '}', true),
        };
        let entry = |(key, child): (Key, &Self)| match child.describe(leaf) {
            text if has_keys => format!("{key}: {text}"),
            text => text,
        };
        let entries: Vec<_> = self.children().into_iter().map(entry).collect();
        format!("{open}{}{close}", entries.join(", "))
    }
}

impl std::fmt::Display for Structure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.describe(&mut || "Tensor".into()))
    }
}

impl Key {
    fn from_json(key: &Json) -> Self {
        match (key.as_i64(), key.as_str()) {
            (Some(index), _) => Self::Index(index),
            (_, name) => Self::Name(name.map_or_else(|| key.to_string(), Into::into)),
        }
    }

    fn is(&self, value: &IValue) -> bool {
        match self {
            Self::Name(name) => value.as_bytes() == Some(name.as_bytes()),
            Self::Index(index) => value.as_int() == Some(*index),
        }
    }
}

impl From<&Key> for Value {
    fn from(key: &Key) -> Self {
        match key {
            Key::Name(name) => name.as_str().into(),
            &Key::Index(index) => index.into(),
        }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Name(name) => write!(out, "{name:?}"),
            Self::Index(index) => write!(out, "{index}"),
        }
    }
}
