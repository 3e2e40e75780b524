//! A list of pointwise operators.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Abs,
    /// Between a low and a high bound, which are not NaN.
    Clamp(f32, f32),
    Erf,
    Exp,
    Gelu,
    GeluByTanh,
    HardSigmoid,
    HardSwish,
    Neg,
    Rsqrt,
    Sigmoid,
    Silu,
    Sqrt,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// The second source is the slope.
    LeakyRelu,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Operand(usize),
    /// Of an earlier instruction.
    Result(usize),
    Constant(f32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    Unary(Unary, Source),
    Binary(Binary, Source, Source),
    /// `a * b + c`, rounded once.
    MulAdd(Source, Source, Source),
    /// The second where the first is negative, and otherwise the third.
    IfNegative(Source, Source, Source),
}

/// Its result is that of the last instruction.
#[derive(Clone, Debug)]
pub struct Program(Vec<Instruction>);

impl Program {
    pub const MOST_INSTRUCTIONS: usize = 16;

    /// `None` if there are no instructions, or too many.
    pub fn new(instructions: Vec<Instruction>) -> Option<Self> {
        (1..=Self::MOST_INSTRUCTIONS).contains(&instructions.len()).then_some(Self(instructions))
    }

    pub(crate) fn instructions(&self) -> &[Instruction] {
        &self.0
    }

    /// If all that it does to operand 0 is to add another operand, to clamp, or both: that operand,
    /// and the bounds.
    pub(crate) fn as_sum_and_clamp(&self) -> Option<(Option<usize>, Option<[f32; 2]>)> {
        use Source::{Operand, Result};
        let addend = match self.0[0] {
            Instruction::Binary(Binary::Add, Operand(0), Operand(other @ 1..))
            | Instruction::Binary(Binary::Add, Operand(other @ 1..), Operand(0)) => Some(other),
            _ => None,
        };
        match (addend, &self.0[..]) {
            (Some(_), [_]) => Some((addend, None)),
            (Some(_), &[_, Instruction::Unary(Unary::Clamp(low, high), Result(0))])
            | (None, &[Instruction::Unary(Unary::Clamp(low, high), Operand(0))]) => {
                Some((addend, Some([low, high])))
            }
            _ => None,
        }
    }
}
