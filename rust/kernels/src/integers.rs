//! Arithmetic on integers and bools, with which models make their masks and positions.

use smallvec::SmallVec;

use crate::context::{Context, Pieces, Result};
use crate::floats::Output;
use crate::isa::{dispatch, vectorized};
use crate::strided::Loops;
use crate::typed::{Place, Typed, TypedTarget, store};

/// The elements that are computed at a time.
pub(crate) const BLOCK: usize = 256;

/// Sums and products wrap around. A comparison gives 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IntegerFunction {
    Abs,
    Add,
    And,
    /// The first operand, between the second and the third.
    Clamp,
    Copy,
    Equal,
    Less,
    LessOrEqual,
    Max,
    Min,
    Mul,
    NotEqual,
    Or,
    /// The second operand where the first is true, and otherwise the third.
    Select,
    Sub,
}

/// Runs a function on up to three operands that have, or are broadcast to, the output's sizes.
pub fn map_integers(
    context: &Context,
    function: IntegerFunction,
    sizes: &[usize],
    operands: &[Typed],
    target: TypedTarget,
) -> Result {
    let strides: SmallVec<_, 4> =
        [target.strides].into_iter().chain(operands.iter().map(|own| own.strides)).collect();
    let loops = Loops::over(sizes, &strides);
    let columns = loops.split().1[1].min(BLOCK);
    let blocks = loops.blocks([BLOCK / columns, columns]);
    let (output, set) = (Output::from(target.bytes), context.instruction_set);
    context.for_each_run(Pieces { count: blocks.count, cycles_each: 2 * BLOCK }, |run| {
        let (loops, blocks) = (&loops, &blocks);
        dispatch!(set, simd => vectorized!(simd, {
            let mut values = [[0; BLOCK]; 3];
            for index in run {
                let position @ (_, block) = blocks.get(index);
                let count = block.rows * block.columns;
                for (at, operand) in operands.iter().enumerate() {
                    operand.load(Place::of(loops, at + 1, position), block.columns, &mut values[at][..count]);
                }
                let [first, second, third] = &mut values;
                function.apply(&mut first[..count], second, third);
                store(target.element, output, Place::of(loops, 0, position), block.columns, &first[..count]);
            }
        }));
    })
}

impl IntegerFunction {
    /// Replaces the first operand.
    #[inline(always)]
    fn apply(self, first: &mut [i64], second: &[i64], third: &[i64]) {
        macro_rules! each {
            (|$a:pat_param, $b:pat_param, $c:pat_param| $value:expr) => {
                for ((result, &$b), &$c) in first.iter_mut().zip(second).zip(third) {
                    let $a = *result;
                    *result = $value.into();
                }
            };
        }
        match self {
            Self::Abs => each!(|a, _, _| a.wrapping_abs()),
            Self::Add => each!(|a, b, _| a.wrapping_add(b)),
            Self::And => each!(|a, b, _| a & b),
            Self::Clamp => each!(|a, low, high| a.max(low).min(high)),
            Self::Copy => {}
            Self::Equal => each!(|a, b, _| a == b),
            Self::Less => each!(|a, b, _| a < b),
            Self::LessOrEqual => each!(|a, b, _| a <= b),
            Self::Max => each!(|a, b, _| a.max(b)),
            Self::Min => each!(|a, b, _| a.min(b)),
            Self::Mul => each!(|a, b, _| a.wrapping_mul(b)),
            Self::NotEqual => each!(|a, b, _| a != b),
            Self::Or => each!(|a, b, _| a | b),
            Self::Select => each!(|a, b, c| if a != 0 { b } else { c }),
            Self::Sub => each!(|a, b, _| a.wrapping_sub(b)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulp::bytemuck::cast_slice_mut;

    use super::IntegerFunction::*;
    use super::*;
    use crate::ElementType::{Bool, Int32, Int64};
    use crate::testing::{Array, config, contexts};

    type Exact = fn(i128, i128, i128) -> i128;

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn it_matches_wider_arithmetic(sizes in [1..4_usize, 1..40_usize, 1..300_usize], seed: u64) {
            let [first, second, third] = [0, 1, 2].map(|own| Array::scattered(&sizes, seed ^ own));
            let flags: Vec<u8> = first.data.iter().map(|value| (value * 3.0) as u8).collect();
            let narrow: Vec<i32> = second.data.iter().map(|value| (value * 2e9) as i32).collect();
            let wide: Vec<i64> = third.data.iter().map(|value| (value * 9e18) as i64).collect();
            let (a, b, c) = (first.typed(Bool, &flags), second.typed(Int32, &narrow), third.typed(Int64, &wide));
            let cases: [(_, &[_], Exact); 5] = [
                (Add, &[a, b], |a, b, _| a + b),
                (Mul, &[b, c], |_, b, c| b * c),
                (Less, &[c, b], |_, b, c| (c < b).into()),
                (Clamp, &[c, a, b], |a, b, c| c.max(a).min(b)),
                (Select, &[a, b, c], |a, b, c| if a == 1 { b } else { c }),
            ];
            let (function, operands, exact) = cases[seed as usize % cases.len()];
            let places = first.offsets().zip(second.offsets()).zip(third.offsets());
            let expected: Vec<_> = places.map(|((a, b), c)| exact((flags[a] > 0).into(), narrow[b].into(), wide[c].into()) as i64).collect();
            let layout = Array::permuted(&sizes, !seed);
            for context in contexts() {
                let mut output = vec![0_i64; expected.len()];
                let target = TypedTarget { element: Int64, bytes: cast_slice_mut(&mut output), strides: &layout.strides };
                map_integers(&context, function, &sizes, operands, target).unwrap();
                prop_assert!(layout.offsets().map(|at| output[at]).eq(expected.iter().copied()));
            }
        }
    }
}
