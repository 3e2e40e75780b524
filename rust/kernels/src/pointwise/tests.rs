use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use proptest::prelude::*;

use super::Source::{Constant, Operand};
use super::*;
use crate::testing::{Array, assert_close, config, on_every_context};

/// By its series of positive terms, which loses no digits.
fn erf(x: f64) -> f64 {
    if x.abs() > 6.0 {
        return x.signum();
    }
    let terms = (1..200).scan(x, |term, n| {
        Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * n + 1)))
    });
    FRAC_2_SQRT_PI * (-x * x).exp() * terms.sum::<f64>()
}

fn exactly(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Abs => x.abs(),
        Unary::Clamp(low, high) => x.clamp(low.into(), high.into()),
        Unary::Erf => erf(x),
        Unary::Exp => x.exp(),
        Unary::Gelu => x * 0.5 * (1.0 + erf(x * FRAC_1_SQRT_2)),
        Unary::GeluByTanh => {
            x * 0.5 * (1.0 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x.powi(3))).tanh())
        }
        Unary::HardSigmoid => (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Unary::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Unary::Neg => -x,
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Unary::Silu => x / (1.0 + (-x).exp()),
        Unary::Sqrt => x.sqrt(),
        Unary::Tanh => x.tanh(),
    }
}

#[test]
fn each_function_is_accurate_and_puts_nan_and_infinity_where_they_belong() {
    use Unary::*;
    let ordinary = (-2100..2100).map(|step| step as f32 * 0.05 + 0.003);
    let powers = (-30..38).flat_map(|power| [10_f32.powi(power), -10_f32.powi(power)]);
    let inputs: Vec<_> =
        ordinary.chain(powers).chain([0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY]).collect();
    let relative = [Abs, Clamp(-1.0, 2.0), Exp, Neg, Rsqrt, Sigmoid, Silu, Sqrt, Tanh]
        .map(|function| (function, 1e-36));
    // These subtract numbers near 1, in PyTorch too.
    let absolute = [Erf, Gelu, GeluByTanh, HardSigmoid, HardSwish].map(|function| (function, 1e-6));
    for (function, floor) in relative.into_iter().chain(absolute) {
        let program = Program::new(vec![Instruction::Unary(function, Operand(0))]).unwrap();
        let operands = [Strided { data: inputs[..].into(), strides: &[1] }];
        let results = on_every_context(inputs.len(), |context, data| {
            pointwise(context, &program, &[inputs.len()], &operands, Target { data, strides: &[1] })
        });
        for (&x, &actual) in results.iter().flat_map(|result| inputs.iter().zip(result)) {
            let expected = exactly(function, x.into()) as f32;
            let is_close =
                expected.is_finite() && (actual - expected).abs() <= 5e-7 * expected.abs() + floor;
            assert!(
                is_close || actual == expected || (actual.is_nan() && expected.is_nan()),
                "{function:?}({x}) is {actual}, not {expected}"
            );
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_chain_takes_operands_in_any_layout(sizes in prop::collection::vec(prop_oneof![3 => 1..5_usize, 2 => 1..40_usize], 0..4), long in 1..700_usize, seed: u64) {
        let sizes = if sizes.len() < 3 { [&sizes[..], &[long]].concat() } else { sizes };
        let [a, b, c] = [0, 1, 2].map(|index| Array::scattered(&sizes, seed.wrapping_add(index)));
        let program = Program::new(vec![
            Instruction::MulAdd(Operand(0), Operand(1), Operand(2)),
            Instruction::Binary(Binary::LeakyRelu, Source::Result(0), Operand(1)),
            Instruction::Binary(Binary::Div, Operand(2), Constant(3.0)),
            Instruction::Binary(Binary::Sub, Source::Result(1), Source::Result(2)),
        ]).unwrap();
        let formula = |((a, b), c): ((f64, f64), f64)| (a * b + c) * if a * b + c > 0.0 { 1.0 } else { b } - c / 3.0;
        let expected: Vec<_> = a.values().into_iter().zip(b.values()).zip(c.values()).map(formula).collect();
        let output = Array::permuted(&sizes, !seed);
        let results = on_every_context(expected.len(), |context, data| {
            pointwise(context, &program, &sizes, &[a.strided(), b.strided(), c.strided()], Target { data, strides: &output.strides })
        });
        assert_close(&output.reorder(results), &expected, 1e-5);
    }
}

#[test]
fn a_last_block_of_one_element_is_written() {
    let program = Program::new(vec![Instruction::Unary(Unary::Neg, Source::Operand(0))]).unwrap();
    for len in [BLOCK + 1, 8 * BLOCK + 1, 16 * BLOCK + 1] {
        let input = Array::random(&[len], 0);
        let results = on_every_context(len, |context, data| {
            pointwise(context, &program, &[len], &[input.strided()], Target { data, strides: &[1] })
        });
        assert_close(&results, &input.values().iter().map(|value| -value).collect::<Vec<_>>(), 0.0);
    }
}
