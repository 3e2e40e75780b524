//! Translates pointwise nodes into a kernel's instructions.

use smallvec::SmallVec;
use torchscope_graph::{Constant, Graph, Node, Value as Slot};
use torchscope_kernels::{Binary, Instruction, Source, Unary};

/// What a program reads.
#[derive(Clone)]
pub(super) enum Operand {
    Value(Slot),
    /// Bools, of which those that are false become negative.
    Mask(Slot),
    /// A vector along the second dimension, or one number.
    Slopes(Slot),
    /// What this batch norm multiplies by. What it adds is the next operand.
    NormScale(Node),
    NormShift,
}

/// How libtorch lays out an operator's result.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Pointwise,
    /// As `empty_like` of its input.
    Copy,
    BatchNorm,
    RowMajor,
    InPlace,
}

/// One of the nodes.
pub(super) struct Part {
    pub inputs: SmallVec<Source, 3>,
    pub format: Format,
    /// The instruction that gives its result.
    pub result: usize,
    output: Slot,
}

pub(super) struct Translation<'g> {
    graph: &'g Graph,
    pub instructions: Vec<Instruction>,
    pub operands: Vec<Operand>,
    pub parts: Vec<Part>,
}

impl<'g> Translation<'g> {
    /// `first` becomes operand 0.
    pub fn of(graph: &'g Graph, nodes: &[Node], first: Option<Slot>) -> Option<Self> {
        let operands = first.map(Operand::Value).into_iter().collect();
        let mut own = Self { graph, instructions: Vec::new(), operands, parts: Vec::new() };
        nodes.iter().try_for_each(|node| own.add(node))?;
        Some(own)
    }

    fn add(&mut self, node: &Node) -> Option<()> {
        let function = node.function();
        let input =
            self.source(node.argument(if function == "batch_norm" { "input" } else { "self" })?);
        let (mut inputs, mut format) = (SmallVec::from([input]), Format::Pointwise);
        let last = match function {
            "add" | "div" | "mul" | "rsub" | "sub" => {
                let is_plain = self.graph.is_absent_or(node, "alpha", 1.0)
                    && self.graph.is_none(node, "rounding_mode");
                let other = self.source(node.argument("other").filter(|_| is_plain)?);
                inputs.insert(usize::from(function != "rsub"), other);
                let operation = match function {
                    "add" => Binary::Add,
                    "div" => Binary::Div,
                    "mul" => Binary::Mul,
                    _ => Binary::Sub,
                };
                Instruction::Binary(operation, inputs[0], inputs[1])
            }
            "batch_norm" => {
                (self.graph.constant(node, "training")? == &Constant::Bool(false)).then_some(())?;
                format = Format::BatchNorm;
                let scale = self.operand(Operand::NormScale(node.clone()));
                Instruction::MulAdd(input, scale, self.operand(Operand::NormShift))
            }
            "leaky_relu" => {
                let slope = Source::Constant(self.number(node, "negative_slope")?);
                Instruction::Binary(Binary::LeakyRelu, input, slope)
            }
            "prelu" => {
                format = Format::Copy;
                let slopes = self.operand(Operand::Slopes(node.argument("weight")?));
                Instruction::Binary(Binary::LeakyRelu, input, slopes)
            }
            "pow" | "square" => {
                let square = Instruction::Binary(Binary::Mul, input, input);
                match if function == "pow" { self.number(node, "exponent")? } else { 2.0 } {
                    2.0 => square,
                    3.0 => Instruction::Binary(Binary::Mul, self.push(square), input),
                    _ => return None,
                }
            }
            "masked_fill" => {
                format = Format::RowMajor;
                let mask = self.operand(Operand::Mask(node.argument("mask")?));
                Instruction::IfNegative(mask, input, Source::Constant(self.filler(node, "value")?))
            }
            "where" => {
                let mask = self.operand(Operand::Mask(node.argument("condition")?));
                let other = self.source(node.argument("other")?);
                // libtorch refuses a number that a float cannot hold.
                let is_number =
                    |name| self.graph.constant(node, name).and_then(Constant::as_number).is_some();
                ["self", "other"]
                    .into_iter()
                    .all(|name| !is_number(name) || self.filler(node, name).is_some())
                    .then_some(())?;
                inputs = [mask, input, other].into();
                Instruction::IfNegative(mask, other, input)
            }
            "reciprocal" => Instruction::Binary(Binary::Div, Source::Constant(1.0), input),
            _ => {
                if matches!(function, "hardtanh" | "relu6") {
                    format = Format::Copy;
                }
                Instruction::Unary(self.unary(node)?, input)
            }
        };
        self.push(last);
        let format = if node.is_in_place() { Format::InPlace } else { format };
        let result = self.instructions.len() - 1;
        self.parts.push(Part { inputs, format, result, output: node.output()? });
        Some(())
    }

    fn unary(&self, node: &Node) -> Option<Unary> {
        let bound = |name, open| match self.graph.is_none(node, name) {
            true => Some(open),
            false => self.number(node, name),
        };
        Some(match node.function() {
            "abs" => Unary::Abs,
            "clamp" | "clamp_max" | "clamp_min" | "clip" => {
                let (low, high) = (bound("min", f32::NEG_INFINITY)?, bound("max", f32::INFINITY)?);
                (low.is_finite() || high.is_finite()).then_some(Unary::Clamp(low, high))?
            }
            "erf" => Unary::Erf,
            "exp" => Unary::Exp,
            "gelu" => match self.graph.constant(node, "approximate")? {
                Constant::Text(kind) if kind == "none" => Unary::Gelu,
                Constant::Text(kind) if kind == "tanh" => Unary::GeluByTanh,
                _ => return None,
            },
            "hardsigmoid" => Unary::HardSigmoid,
            "hardswish" => Unary::HardSwish,
            "hardtanh" => {
                let (low, high) = (self.number(node, "min_val")?, self.number(node, "max_val")?);
                (low <= high).then_some(Unary::Clamp(low, high))?
            }
            "neg" => Unary::Neg,
            "relu" => Unary::Clamp(0.0, f32::INFINITY),
            "relu6" => Unary::Clamp(0.0, 6.0),
            "rsqrt" => Unary::Rsqrt,
            "sigmoid" => Unary::Sigmoid,
            "silu" => Unary::Silu,
            "sqrt" => Unary::Sqrt,
            "tanh" => Unary::Tanh,
            _ => return None,
        })
    }

    /// A constant that a float can hold.
    fn number(&self, node: &Node, name: &str) -> Option<f32> {
        let number = self.graph.constant(node, name)?.as_number()?;
        (number.abs() <= f32::MAX.into()).then_some(number as f32)
    }

    /// The same, or an infinite one.
    fn filler(&self, node: &Node, name: &str) -> Option<f32> {
        let number = self.graph.constant(node, name)?.as_number()?;
        self.number(node, name).or(number.is_infinite().then_some(number as f32))
    }

    fn source(&mut self, slot: Slot) -> Source {
        let is_slot = |operand: &Operand| matches!(*operand, Operand::Value(own) if own == slot);
        if let Some(part) = self.parts.iter().find(|part| part.output == slot) {
            Source::Result(part.result)
        } else if let Some(number) = self.graph.constants.get(&slot).and_then(Constant::as_number) {
            Source::Constant(number as f32)
        } else if let Some(index) = self.operands.iter().position(is_slot) {
            Source::Operand(index)
        } else {
            self.operand(Operand::Value(slot))
        }
    }

    fn operand(&mut self, operand: Operand) -> Source {
        self.operands.push(operand);
        Source::Operand(self.operands.len() - 1)
    }

    fn push(&mut self, instruction: Instruction) -> Source {
        self.instructions.push(instruction);
        Source::Result(self.instructions.len() - 1)
    }
}
