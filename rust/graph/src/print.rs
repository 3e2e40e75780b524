//! The graph as text: a line for each node, with its parts indented below it.

use std::fmt::{self, Display, Formatter};

use crate::graph::{Argument, Constant, Graph, Node, Value};

impl Display for Value {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "%{}", self.0)
    }
}

impl Display for Constant {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => out.write_str("None"),
            Self::Bool(flag) => write!(out, "{flag}"),
            Self::Int(number) => write!(out, "{number}"),
            Self::Float(number) => write!(out, "{number:?}"),
            Self::Ints(numbers) => write!(out, "[{}]", joined(numbers, ",")),
            Self::Text(text) => write!(out, "{text:?}"),
            Self::Tensor { rank } => write!(out, "Tensor{rank}d"),
            Self::Other => out.write_str("..."),
        }
    }
}

impl Graph {
    /// One node without its parts, such as `%2 = add(self=%0, other=%1, alpha=1)`.
    pub fn line(&self, node: &Node) -> String {
        let argument = |Argument { name, value }: &Argument| {
            let value =
                self.constants.get(value).map_or_else(|| value.to_string(), Constant::to_string);
            if name.is_empty() { value } else { format!("{name}={value}") }
        };
        let arguments = joined(node.arguments.iter().map(argument), ", ");
        format!("{} = {}({arguments})", joined(&node.outputs, ", "), node.operator.escape_debug())
    }

    fn write_nodes(&self, out: &mut Formatter<'_>, nodes: &[Node], indent: usize) -> fmt::Result {
        nodes.iter().try_for_each(|node| {
            writeln!(out, "{:indent$}{}", "", self.line(node))?;
            self.write_nodes(out, &node.parts, indent + 2)
        })
    }
}

impl Display for Graph {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "graph({})", joined(&self.inputs, ", "))?;
        self.write_nodes(out, &self.nodes, 0)?;
        write!(out, "return {}", joined(&self.outputs, ", "))
    }
}

fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
