//! Values, nodes and constants.

use std::collections::BTreeMap;

use compact_str::CompactString;

/// The operator of a node whose two parts are a layer and the pointwise node that takes its result.
pub const EPILOGUE: &str = "epilogue";
/// The operator of a node whose parts are all pointwise.
pub const POINTWISE: &str = "pointwise";

/// Values are numbered from 0, without gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub usize);

/// What passes can know of a value that never changes.
#[derive(Clone, Debug, PartialEq)]
pub enum Constant {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Ints(Vec<i64>),
    Text(String),
    Tensor { rank: usize },
    Other,
}

#[derive(Clone, Debug)]
pub struct Argument {
    /// As in the operator's schema. The elements of a list have none.
    /// Kernels compare names in each call, which is quicker when they are not on the heap.
    pub name: CompactString,
    pub value: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Such as `relu`. One that ends in `_` may overwrite its first argument, which has no other use.
    pub operator: String,
    pub arguments: Vec<Argument>,
    pub outputs: Vec<Value>,
    /// The nodes that a fused one stands for, in order. They say what it means, and can run in its place.
    pub parts: Vec<Node>,
    /// For a node without parts, its position when the graph was made.
    pub origin: usize,
}

#[derive(Default)]
pub struct Graph {
    pub inputs: Vec<Value>,
    pub constants: BTreeMap<Value, Constant>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Value>,
}

impl Constant {
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }
}

impl Argument {
    pub fn new(name: &str, value: Value) -> Self {
        Self { name: name.into(), value }
    }
}

impl Node {
    /// The operator without the underscore of its in-place form.
    pub fn function(&self) -> &str {
        &self.operator[..self.operator.len() - usize::from(self.is_in_place())]
    }

    pub fn is_in_place(&self) -> bool {
        self.operator.ends_with('_') && !self.operator.starts_with("__")
    }

    /// The values that it or its parts may overwrite.
    pub fn overwritten(&self) -> Vec<Value> {
        let is_own = self.parts.is_empty() && self.is_in_place();
        let own = self.arguments.first().filter(|_| is_own).map(|argument| argument.value);
        self.parts.iter().flat_map(Self::overwritten).chain(own).collect()
    }

    #[inline]
    pub fn argument(&self, name: &str) -> Option<Value> {
        self.arguments.iter().find(|argument| argument.name == name).map(|argument| argument.value)
    }

    /// The layer that an epilogue follows, or else the node itself.
    pub fn layer(&self) -> &Self {
        if self.operator == EPILOGUE { &self.parts[0] } else { self }
    }

    pub fn layer_mut(&mut self) -> &mut Self {
        if self.operator == EPILOGUE { &mut self.parts[0] } else { self }
    }

    /// The output of a node that has exactly one.
    pub fn output(&self) -> Option<Value> {
        match self.outputs[..] {
            [output] => Some(output),
            _ => None,
        }
    }

    /// The values that it or its parts take from outside, once for each use.
    pub fn inputs(&self) -> Vec<Value> {
        if self.parts.is_empty() {
            return self.arguments.iter().map(|argument| argument.value).collect();
        }
        let is_inner = |value: &Value| self.parts.iter().any(|part| part.outputs.contains(value));
        self.parts.iter().flat_map(Self::inputs).filter(|value| !is_inner(value)).collect()
    }
}

impl Graph {
    /// The node's argument of this name, if it is a constant.
    pub fn constant(&self, node: &Node, name: &str) -> Option<&Constant> {
        self.constants.get(&node.argument(name)?)
    }

    /// Whether the node lacks the argument, or it is this number.
    pub fn is_absent_or(&self, node: &Node, name: &str, number: f64) -> bool {
        node.argument(name).is_none()
            || self.constant(node, name).and_then(Constant::as_number) == Some(number)
    }

    /// Whether the node lacks the argument, or it is `None`.
    pub fn is_none(&self, node: &Node, name: &str) -> bool {
        node.argument(name).is_none() || self.constant(node, name) == Some(&Constant::None)
    }
}
