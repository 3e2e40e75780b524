//! Chains of pointwise operators, run block by block so that what lies between them stays in the cache.

mod program;

use smallvec::SmallVec;

pub use program::{Binary, Instruction, Program, Source, Unary};

use crate::context::{Context, Pieces, Result};
use crate::copy::copy_matrix;
use crate::floats::{Floats, Output, StackFloats};
use crate::isa::{Isa, dispatch, vectorized};
use crate::strided::{Block, Loops, Matrix, Strided, Target, offset_of};
use crate::vector::{Vector, for_each_vector};

/// The floats that each instruction takes at a time.
const BLOCK: usize = 512;
/// An instruction has at most this many sources, each of which may have to be gathered first.
const MOST_SOURCES: usize = 3;

/// Runs a program on operands that have, or are broadcast to, the output's sizes.
pub fn pointwise(
    context: &Context,
    program: &Program,
    sizes: &[usize],
    operands: &[Strided],
    output: Target,
) -> Result {
    let strides: SmallVec<_, 4> = [output.strides]
        .into_iter()
        .chain(operands.iter().map(|operand| operand.strides))
        .collect();
    let loops = Loops::over(sizes, &strides);
    let ((outer, [_, columns]), data) = (loops.split(), Output::from(output.data));
    assert_eq!(loops.strides[0][outer.len() + 1], 1, "the output is dense");
    let columns = columns.clamp(1, 8 * BLOCK);
    let blocks = loops.blocks([8 * BLOCK / columns, columns]);
    let cycles_each = sizes.iter().product::<usize>() / blocks.count.max(1) / 8
        * (program.instructions().len() + 1);
    let set = context.instruction_set;
    context.for_each_run(Pieces { count: blocks.count, cycles_each }, |run| {
        for (index, block) in run.map(|index| blocks.get(index)) {
            let matrix = |operand: usize| {
                Strided { data: operands[operand].data, strides: &loops.strides[operand + 1] }
                    .matrix(outer, index)
            };
            let matrices: SmallVec<_, 4> = (0..operands.len()).map(matrix).collect();
            let output = data.skip(offset_of(index, outer, &loops.strides[0]));
            let evaluation = Evaluation {
                program,
                operands: &matrices,
                output,
                row_stride: loops.strides[0][outer.len()],
            };
            dispatch!(set, simd => evaluation.run(simd, block));
        }
    })
}

/// A program that follows a layer, and whose operand 0 is the layer's result.
#[derive(Clone, Copy)]
pub struct Chain<'a> {
    pub program: &'a Program,
    /// Its operands from 1 on.
    pub others: &'a [Matrix<'a>],
}

impl Chain<'_> {
    /// Replaces a block of the layer's result, whose rows have `columns` floats.
    pub(crate) fn apply<S: Isa>(&self, simd: S, output: Output, columns: usize, block: Block) {
        let own = Matrix::by_rows(*output, columns);
        let operands: SmallVec<_, 4> =
            [own].into_iter().chain(self.others.iter().copied()).collect();
        Evaluation { program: self.program, operands: &operands, output, row_stride: columns }
            .run(simd, block);
    }
}

struct Evaluation<'a> {
    program: &'a Program,
    operands: &'a [Matrix<'a>],
    output: Output<'a>,
    row_stride: usize,
}

impl Evaluation<'_> {
    #[inline(never)]
    fn run<S: Isa>(&self, simd: S, whole: Block) {
        let whole = self.as_one_row(whole).unwrap_or(whole);
        let mut room =
            StackFloats::<{ (Program::MOST_INSTRUCTIONS + MOST_SOURCES) * BLOCK }>::new();
        let most_columns = whole.columns.min(BLOCK);
        let most_rows = BLOCK / most_columns.next_multiple_of(S::LANES);
        for row in (0..whole.rows).step_by(most_rows) {
            for column in (0..whole.columns).step_by(most_columns) {
                let (rows, columns) =
                    (most_rows.min(whole.rows - row), most_columns.min(whole.columns - column));
                self.run_block(
                    simd,
                    Block { row: whole.row + row, column: whole.column + column, rows, columns },
                    room.output(),
                );
            }
        }
    }

    /// Short rows cost more to start than to compute. Those that follow each other can be joined.
    fn as_one_row(&self, Block { row, rows, columns, .. }: Block) -> Option<Block> {
        let has_no_gaps = |operand: &Matrix| operand.row_stride == columns * operand.column_stride;
        (rows > 1 && self.row_stride == columns && self.operands.iter().all(has_no_gaps))
            .then_some(Block { row: 0, column: row * columns, rows: 1, columns: rows * columns })
    }

    #[inline(always)]
    fn run_block<S: Isa>(&self, simd: S, block: Block, room: Output) {
        let (instructions, stride) =
            (self.program.instructions(), block.columns.next_multiple_of(S::LANES));
        let temporary = |index: usize| room.part(index * BLOCK, BLOCK);
        for (index, instruction) in instructions.iter().enumerate() {
            let matrix = |position: usize, source: &'_ Source| match *source {
                Source::Constant(value) => {
                    let cell = temporary(Program::MOST_INSTRUCTIONS + position);
                    cell.set(0, value);
                    Matrix { data: *cell, row_stride: 0, column_stride: 0 }
                }
                Source::Result(earlier) => Matrix::by_rows(*temporary(earlier), stride),
                Source::Operand(operand) => match self.operands[operand]
                    .starting_at(block.row, block.column)
                {
                    near if near.column_stride <= 1 => near,
                    spread => {
                        let gathered = temporary(Program::MOST_INSTRUCTIONS + position);
                        copy_matrix(simd, [block.rows, block.columns], spread, gathered, stride);
                        Matrix::by_rows(*gathered, stride)
                    }
                },
            };
            let (to, row_stride) = if index + 1 < instructions.len() {
                (temporary(index), stride)
            } else {
                (self.output.skip(block.row * self.row_stride + block.column), self.row_stride)
            };
            let map = Map { simd, rows: block.rows, columns: block.columns, to, row_stride };
            match instruction {
                Instruction::Unary(function, x) => map.unary(*function, matrix(0, x)),
                Instruction::Binary(function, a, b) => {
                    map.binary(*function, [matrix(0, a), matrix(1, b)])
                }
                Instruction::MulAdd(a, b, c) => {
                    map.mul_add([matrix(0, a), matrix(1, b), matrix(2, c)])
                }
                Instruction::IfNegative(a, b, c) => {
                    map.if_negative([matrix(0, a), matrix(1, b), matrix(2, c)])
                }
            }
        }
    }
}

/// One instruction's pass over a block.
#[derive(Clone, Copy)]
struct Map<'a, S> {
    simd: S,
    rows: usize,
    columns: usize,
    to: Output<'a>,
    row_stride: usize,
}

/// Stores an expression of one vector from each source, over a whole block.
macro_rules! map {
    ($map:expr, $sources:expr, |$($name:ident),+| $value:expr) => {
        $map.each($sources, #[inline(always)] |[$($name),+]| $value)
    };
}

impl<S: Isa> Map<'_, S> {
    #[inline(never)]
    fn unary(self, function: Unary, source: Matrix) {
        let (source, one) = ([source], 1.0);
        match function {
            Unary::Abs => map!(self, source, |x| x.abs()),
            Unary::Clamp(low, high) => map!(self, source, |x| x.at_least(low).at_most(high)),
            Unary::Erf => map!(self, source, |x| x.erf()),
            Unary::Exp => map!(self, source, |x| x.exp()),
            Unary::Gelu => map!(self, source, |x| x.gelu()),
            Unary::GeluByTanh => map!(self, source, |x| x.gelu_by_tanh()),
            Unary::HardSigmoid => map!(self, source, |x| x.hard_sigmoid()),
            Unary::HardSwish => map!(self, source, |x| x * x.hard_sigmoid()),
            Unary::Neg => map!(self, source, |x| -x),
            Unary::Rsqrt => map!(self, source, |x| Vector::splat(x.simd, one) / x.sqrt()),
            Unary::Sigmoid => map!(self, source, |x| x.sigmoid()),
            Unary::Silu => map!(self, source, |x| x.silu()),
            Unary::Sqrt => map!(self, source, |x| x.sqrt()),
            Unary::Tanh => map!(self, source, |x| x.tanh()),
        }
    }

    #[inline(never)]
    fn binary(self, function: Binary, sources: [Matrix; 2]) {
        match function {
            Binary::Add => map!(self, sources, |a, b| a + b),
            Binary::Sub => map!(self, sources, |a, b| a - b),
            Binary::Mul => map!(self, sources, |a, b| a * b),
            Binary::Div => map!(self, sources, |a, b| a / b),
            Binary::LeakyRelu => map!(self, sources, |x, slope| (-x).if_below(0.0, x, x * slope)),
        }
    }

    #[inline(never)]
    fn mul_add(self, sources: [Matrix; 3]) {
        map!(self, sources, |a, b, c| a.mul_add(b, c));
    }

    #[inline(never)]
    fn if_negative(self, sources: [Matrix; 3]) {
        map!(self, sources, |a, b, c| a.if_below(0.0, b, c));
    }

    /// A source's columns are consecutive, or all the same.
    #[inline(always)]
    fn each<const N: usize>(
        self,
        sources: [Matrix; N],
        function: impl Fn([Vector<S>; N]) -> Vector<S>,
    ) {
        let Self { simd, rows, columns, to, row_stride } = self;
        vectorized!(simd, {
            for row in 0..rows {
                let to = to.part(row * row_stride, columns);
                let mut values = [Vector::splat(simd, 0.0); N];
                let mut varying: [Option<Floats>; N] = [None; N];
                for source in 0..N {
                    let Matrix { data, row_stride, column_stride } = sources[source];
                    match column_stride {
                        0 => values[source] = Vector::splat(simd, data.get(row * row_stride)),
                        _ => varying[source] = Some(data.part(row * row_stride, columns)),
                    }
                }
                for_each_vector!(S, columns, |at, count| {
                    for source in 0..N {
                        if let Some(floats) = varying[source] {
                            values[source] = floats.load(simd, at, count);
                        }
                    }
                    to.store(at, count, function(values));
                });
            }
        });
    }
}

#[cfg(test)]
mod tests;
