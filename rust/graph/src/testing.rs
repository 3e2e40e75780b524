//! Reads printed graphs, so that a pass's test is the graph before it and the graph after.

use crate::passes::{Pass, Role};
use crate::{Argument, Constant, Graph, Node, Value};

/// Constants are numbered from here.
const FIRST_CONSTANT: usize = 1000;

/// Takes a graph without parts.
pub fn parse(text: &str) -> Graph {
    let (mut graph, lines) = (Graph::default(), text.lines().map(str::trim));
    let items = |list: &str| {
        list.split(", ").filter(|item| !item.is_empty()).map(String::from).collect::<Vec<_>>()
    };
    let value = |name: &str| Value(name[1..].parse().unwrap());
    let values = |list: &str| items(list).iter().map(|name| value(name)).collect();
    for line in lines.map(|line| line.trim_end_matches(')')) {
        if let Some(inputs) = line.strip_prefix("graph(") {
            graph.inputs = values(inputs);
        } else if let Some(outputs) = line.strip_prefix("return ") {
            graph.outputs = values(outputs);
        } else {
            let (outputs, call) = line.split_once(" = ").unwrap();
            let (operator, arguments) = call.split_once('(').unwrap();
            let mut node =
                Node { operator: operator.into(), outputs: values(outputs), ..Node::default() };
            for argument in items(arguments) {
                let (name, text) = argument.split_once('=').unwrap();
                let own = if text.starts_with('%') {
                    value(text)
                } else {
                    Value(FIRST_CONSTANT + graph.constants.len())
                };
                graph.constants.extend((own.0 >= FIRST_CONSTANT).then(|| (own, constant(text))));
                node.arguments.push(Argument::new(name, own));
            }
            graph.nodes.push(node);
        }
    }
    graph
}

fn constant(text: &str) -> Constant {
    if let Some(rank) = text.strip_prefix("Tensor") {
        Constant::Tensor { rank: rank.trim_end_matches('d').parse().unwrap() }
    } else if let Some(list) = text.strip_prefix('[') {
        Constant::Ints(
            list.trim_end_matches(']').split(',').map(|item| item.parse().unwrap()).collect(),
        )
    } else {
        let number = text.parse().map(Constant::Int).or(text.parse().map(Constant::Float));
        number.or(text.parse().map(Constant::Bool)).unwrap_or(Constant::None)
    }
}

fn role(_: &Graph, node: &Node) -> Role {
    match node.function() {
        "add" | "batch_norm" | "mul" | "relu" | "sigmoid" => Role::Pointwise,
        "conv2d" | "linear" => Role::Layer,
        _ => Role::Other,
    }
}

/// `after` is indented by as much as its second line.
#[track_caller]
pub fn assert_rewrites(passes: &[Pass], before: &str, after: &str) {
    let mut graph = parse(before);
    passes.iter().for_each(|pass| pass.apply(&mut graph, &role));
    let margin = after.lines().nth(1).map_or(0, |line| line.len() - line.trim_start().len());
    assert_eq!(graph.to_string(), after.replace(&format!("\n{:margin$}", ""), "\n"));
}

#[track_caller]
pub fn assert_keeps(passes: &[Pass], graph: &str) {
    assert_rewrites(passes, graph, graph);
}
