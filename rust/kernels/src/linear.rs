//! Linear layers.

use torchscope_memory::FloatBuffer;

use crate::context::{Context, Pieces, Result, scratch};
use crate::copy::copy_matrix;
use crate::encoding::{BFloat16Pairs, Int8Quads, Precision};
use crate::epilogue::{Epilogue, Finish};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch, vectorized};
use crate::layer_product::LayerProduct;
use crate::pointwise::Chain;
use crate::product::{Rows, Segment};
use crate::quantize::{QuantizedRows, quantize_rows};
use crate::strided::{Block, Matrix};
use crate::tile::Row;
use crate::vector::for_each_vector;
use crate::weights::{WeightShape, Weights};

/// Fills the rows of `output` from those of `input`, whose columns must be consecutive.
pub fn linear(
    context: &Context,
    input: Matrix,
    weights: &Weights,
    epilogue: &Epilogue,
    output: &mut [f32],
) -> Result {
    let shape = weights.shape();
    assert!(input.column_stride == 1 || shape.inputs == 1);
    let rows = output.len() / shape.outputs;
    let product = LayerProduct {
        left: input.data,
        segments: &Segment::whole(weights.panels.depth),
        weights,
        rows,
        epilogue,
        output: output.into(),
    };
    let locate = |rows| Rows::at(rows, input.row_stride, shape.outputs);
    dispatch!(context.instruction_set, simd => match weights.rounding.precision {
        Precision::Full => product.run(simd, context, locate),
        Precision::BFloat16 => product.run_as::<_, BFloat16Pairs>(simd, context, locate),
        Precision::Int8 => run_on_integers(simd, context, input, product),
    })
}

fn run_on_integers<S: Isa>(
    simd: S,
    context: &Context,
    input: Matrix,
    product: LayerProduct,
) -> Result {
    assert!(product.epilogue.scale.is_none());
    let WeightShape { inputs, outputs, .. } = product.weights.shape();
    let QuantizedRows { data, start, stride } =
        quantize_rows(simd, context, input, [product.rows, inputs])?;
    let epilogue = &Epilogue {
        scale: product.weights.factors.as_deref().map(Floats::from),
        ..*product.epilogue
    };
    let locate = |rows| Rows::from_offset(start, rows, Row { left: stride, output: outputs });
    LayerProduct { left: data[..].into(), epilogue, ..product }
        .run_as::<_, Int8Quads>(simd, context, locate)
}

/// Some of a linear layer's rows, whose columns are consecutive.
#[derive(Clone, Copy)]
pub struct InputRows<'a> {
    pub matrix: Matrix<'a>,
    pub count: usize,
}

/// Runs one layer on the rows of several inputs, so that its weights are read once. The result has
/// the rows in that order, for [`finish_linear`].
pub fn linear_of_all(
    context: &Context,
    inputs: &[InputRows],
    weights: &Weights,
    shift: Option<Floats>,
) -> Result<FloatBuffer> {
    let (shape, rows) = (weights.shape(), inputs.iter().map(|input| input.count).sum::<usize>());
    let (mut gathered, mut sums) = (scratch(rows * shape.inputs)?, scratch(rows * shape.outputs)?);
    let (target, mut first) = (Output::from(&mut *gathered), 0);
    for &InputRows { matrix, count } in inputs {
        let to = target.skip(first * shape.inputs);
        dispatch!(context.instruction_set, simd => copy_matrix(simd, [count, shape.inputs], matrix, to, shape.inputs));
        first += count;
    }
    let input = Matrix::by_rows(gathered[..].into(), shape.inputs);
    linear(context, input, weights, &Epilogue { shift, ..Epilogue::default() }, &mut sums)
        .map(|()| sums)
}

/// Turns one input's rows from [`linear_of_all`] into the bits that [`linear`] would give.
pub fn finish_linear(
    context: &Context,
    sums: Floats,
    columns: usize,
    chain: Option<Chain>,
    output: &mut [f32],
) -> Result {
    let rows = Pieces {
        count: output.len() / columns,
        cycles_each: columns * if chain.is_some() { 2 } else { 1 } / 2,
    };
    let (output, set) = (Output::from(output), context.instruction_set);
    let (finish, chain) = Epilogue { chain, ..Epilogue::default() }.split(columns);
    context.for_each_run(rows, |run| {
        let block = Block { row: run.start, column: 0, rows: run.len(), columns };
        dispatch!(set, simd => {
            finish_rows(simd, sums, &finish, block, output);
            chain.inspect(|chain| chain.apply(simd, output, columns, block));
        });
    })
}

fn finish_rows<S: Isa>(simd: S, sums: Floats, finish: &Finish, block: Block, output: Output) {
    vectorized!(simd, {
        for start in (block.row..block.row + block.rows).map(|row| row * block.columns) {
            for_each_vector!(S, block.columns, |at, count| {
                let sums = sums.load(simd, start + at, count);
                finish.of_columns(simd, at, count).store(sums, output, start);
            });
        }
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::strided::{Strided, Target};
    use crate::testing::{Array, Ending, assert_close, config, contexts, on_every_context};

    fn run(
        context: &Context,
        input: &[f32],
        weight: &Array,
        epilogue: &Epilogue,
        output: &mut [f32],
    ) -> Result {
        let shape = WeightShape::linear(weight.sizes[1], weight.sizes[4]);
        let weights = Weights::pack(context, shape, weight.strided())?.unwrap();
        linear(context, Matrix::by_rows(input.into(), shape.inputs), &weights, epilogue, output)
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn it_matches_float64(
            rows in 1..210_usize, outputs in 1..150_usize, inputs in prop_oneof![9 => 1..70_usize, 1 => 1000..2200_usize], seed: u64,
        ) {
            let (input, weight) = (Array::random(&[rows, inputs], seed), Array::permuted(&[1, outputs, 1, 1, inputs], !seed));
            let (ending, factors) = (Ending::random(rows, outputs, seed), weight.values());
            let sum = |at: usize| (0..inputs).map(|term| input.at(&[at / outputs, term]) * factors[at % outputs * inputs + term]).sum();
            let results = on_every_context(rows * outputs, |context, output| {
                ending.with_epilogue(|epilogue| run(context, &input.data, &weight, epilogue, output))
            });
            assert_close(&results, &ending.expected((0..rows * outputs).map(sum)), 1e-5);
        }
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn rounded_weights_are_near_the_originals_and_give_the_product_of_their_values(
            rows in 1..30_usize, outputs in 1..80_usize, inputs in prop_oneof![9 => 1..70_usize, 1 => 4000..4300_usize], is_int8: bool, seed: u64,
        ) {
            let (precision, step) = if is_int8 { (Precision::Int8, 1.0 / 127.0) } else { (Precision::BFloat16, 1.0 / 128.0) };
            let (input, weight) = (Array::random(&[rows, inputs], seed), Array::permuted(&[1, outputs, 1, 1, inputs], !seed));
            let (ending, originals) = (Ending::random(rows, outputs, seed).without_scale(), weight.values());
            for context in contexts() {
                let shape = WeightShape::linear(outputs, inputs);
                let weights = Weights::round(&context, shape, weight.strided(), precision).unwrap().unwrap();
                let mut rounded = vec![f32::NAN; outputs * inputs];
                weights.unpack(&context, Target { data: &mut rounded, strides: &[0, inputs, 0, 0, 1] }).unwrap();
                for (originals, rounded) in originals.chunks(inputs).zip(rounded.chunks(inputs)) {
                    let bound = originals.iter().fold(0.0, |most, each| each.abs().max(most)) * step * 0.501;
                    prop_assert!(originals.iter().zip(rounded).all(|(&a, &b)| (a - f64::from(b)).abs() <= bound));
                }
                let sum = |at: usize| (0..inputs).map(|term| input.at(&[at / outputs, term]) * f64::from(rounded[at % outputs * inputs + term])).sum();
                let mut output = vec![f32::NAN; rows * outputs];
                let matrix = Matrix::by_rows(input.data[..].into(), inputs);
                ending.with_epilogue(|epilogue| linear(&context, matrix, &weights, epilogue, &mut output)).unwrap();
                assert_close(&[output], &ending.expected((0..rows * outputs).map(sum)), if is_int8 { 2e-3 } else { 1e-5 });
            }
        }
    }

    #[test]
    fn the_largest_integer_sums_do_not_overflow_and_a_nan_stays_in_its_row() {
        const INPUTS: usize = 3 * 4096;
        let (mut input, weight) = (vec![-2.0; 3 * INPUTS], vec![0.5; INPUTS]);
        input[INPUTS + 7] = f32::NAN;
        input[2 * INPUTS..].fill(0.0);
        for context in contexts() {
            let from = Strided { data: weight[..].into(), strides: &[0, INPUTS, 0, 0, 1] };
            let weights =
                Weights::round(&context, WeightShape::linear(1, INPUTS), from, Precision::Int8)
                    .unwrap()
                    .unwrap();
            let mut output = [1.0; 3];
            linear(
                &context,
                Matrix::by_rows(input[..].into(), INPUTS),
                &weights,
                &Epilogue::default(),
                &mut output,
            )
            .unwrap();
            assert!(
                (output[0] + INPUTS as f32).abs() < 0.1 && output[1].is_nan() && output[2] == 0.0,
                "{output:?}"
            );
        }
    }

    #[test]
    fn a_row_has_the_same_bits_alone_as_among_others() {
        let (input, weight) =
            (Array::random(&[101, 1500], 1), Array::random(&[1, 70, 1, 1, 1500], 2));
        let of_rows = |rows: &[f32]| {
            on_every_context(rows.len() / 1500 * 70, |context, output| {
                run(context, rows, &weight, &Epilogue::default(), output)
            })
        };
        for (all, alone) in of_rows(&input.data).iter().zip(of_rows(&input.data[100 * 1500..])) {
            assert_eq!(all[100 * 70..], alone);
        }
    }
}
