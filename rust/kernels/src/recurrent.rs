//! One direction of one layer of an LSTM or a GRU.

use crate::context::{Context, Pieces, Result, Stopped, scratch};
use crate::epilogue::Epilogue;
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch, vectorized};
use crate::linear::linear;
use crate::strided::{Matrix, Target};
use crate::vector::{Vector, for_each_vector};
use crate::weights::Weights;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Lstm,
    Gru,
}

/// The gates are in PyTorch's order. No size is 0.
pub struct Recurrence<'a> {
    pub cell: Cell,
    /// Row-major: the steps, the batch and the features.
    pub input: Floats<'a>,
    pub steps: usize,
    pub is_reversed: bool,
    /// For the input, and for the hidden state.
    pub weights: [&'a Weights; 2],
    pub biases: [Option<Floats<'a>>; 2],
}

impl Recurrence<'_> {
    /// Takes `hidden` and an LSTM's `memory` from their first states to their last. The output has the
    /// strides of the steps and of the batch, and consecutive features.
    pub fn run(
        &self,
        context: &Context,
        hidden: &mut [f32],
        memory: &mut [f32],
        output: Target,
    ) -> Result {
        let (features, width, gates) = (
            self.weights[0].shape.inputs,
            self.weights[1].shape.inputs,
            self.weights[1].shape.outputs,
        );
        let (batch, data) = (hidden.len() / width, Output::from(output.data));
        let [input_bias, hidden_bias] =
            self.biases.map(|shift| Epilogue { shift, ..Epilogue::default() });
        let (mut from_input, mut from_hidden) =
            (scratch((self.steps * batch).saturating_mul(gates))?, scratch(batch * gates)?);
        linear(
            context,
            Matrix::by_rows(self.input, features),
            self.weights[0],
            &input_bias,
            &mut from_input,
        )?;
        for step in
            (0..self.steps).map(|turn| if self.is_reversed { self.steps - 1 - turn } else { turn })
        {
            if torchscope_memory::Operation::must_stop() {
                return Err(Stopped);
            }
            linear(
                context,
                Matrix::by_rows(hidden[..].into(), width),
                self.weights[1],
                &hidden_bias,
                &mut from_hidden,
            )?;
            let (hidden, memory) = (Output::from(&mut *hidden), Output::from(&mut *memory));
            let set = context.instruction_set;
            context.for_each_run(Pieces { count: batch, cycles_each: 4 * width }, |rows| {
                for row in rows {
                    let state = State {
                        from_input: from_input[(step * batch + row) * gates..].into(),
                        from_hidden: from_hidden[row * gates..].into(),
                        hidden: hidden.part(row * width, width),
                        memory: if self.cell == Cell::Lstm {
                            memory.part(row * width, width)
                        } else {
                            memory
                        },
                        output: data
                            .part(step * output.strides[0] + row * output.strides[1], width),
                    };
                    dispatch!(set, simd => state.advance(simd, self.cell));
                }
            })?;
        }
        Ok(())
    }
}

/// One sequence at one step.
struct State<'a> {
    from_input: Floats<'a>,
    from_hidden: Floats<'a>,
    hidden: Output<'a>,
    memory: Output<'a>,
    output: Output<'a>,
}

impl State<'_> {
    fn advance<S: Isa>(&self, simd: S, cell: Cell) {
        vectorized!(simd, {
            let width = self.hidden.len();
            for_each_vector!(S, width, |at, count| {
                let [mut input, mut hidden] = [[Vector::splat(simd, 0.0); 4]; 2];
                for gate in 0..if cell == Cell::Lstm { 4 } else { 3 } {
                    input[gate] = self.from_input.load(simd, gate * width + at, count);
                    hidden[gate] = self.from_hidden.load(simd, gate * width + at, count);
                }
                let (first, second) =
                    ((input[0] + hidden[0]).sigmoid(), (input[1] + hidden[1]).sigmoid());
                let next = if cell == Cell::Lstm {
                    let (admitted, kept, shown) = (first, second, (input[3] + hidden[3]).sigmoid());
                    let memory = kept * self.memory.load(simd, at, count)
                        + admitted * (input[2] + hidden[2]).tanh();
                    self.memory.store(at, count, memory);
                    shown * memory.tanh()
                } else {
                    let (reset, update) = (first, second);
                    let candidate = reset.mul_add(hidden[2], input[2]).tanh();
                    (self.hidden.load(simd, at, count) - candidate).mul_add(update, candidate)
                };
                self.hidden.store(at, count, next);
                self.output.store(at, count, next);
            });
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::WeightShape;
    use crate::testing::{Array, assert_close, config, on_every_context};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn cells_match_float64([steps, batch] in [1..5_usize, 1..9_usize], [features, width] in [1..20_usize, 1..40_usize], [is_lstm, is_reversed]: [bool; 2], seed: u64) {
            let (cell, gates) = if is_lstm { (Cell::Lstm, 4 * width) } else { (Cell::Gru, 3 * width) };
            let (input, bias) = (Array::random(&[steps, batch, features], seed), Array::random(&[gates], !seed));
            let weights = [features, width].map(|inputs| Array::random(&[1, gates, 1, 1, inputs], seed ^ inputs as u64));
            let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
            let mut expected = vec![0.0; steps * batch * width];
            for row in 0..batch {
                let (mut hidden, mut memory) = (vec![0.5; width], vec![0.25; width]);
                for step in (0..steps).map(|turn| if is_reversed { steps - 1 - turn } else { turn }) {
                    let x: Vec<f64> = (0..gates).map(|gate| (0..features).map(|at| input.at(&[step, row, at]) * weights[0].at(&[0, gate, 0, 0, at])).sum()).collect();
                    let h: Vec<_> = (0..gates).map(|gate| bias.at(&[gate]) + (0..width).map(|at| hidden[at] * weights[1].at(&[0, gate, 0, 0, at])).sum::<f64>()).collect();
                    for at in 0..width {
                        let sum = |gate: usize| x[gate * width + at] + h[gate * width + at];
                        hidden[at] = if is_lstm {
                            memory[at] = sigmoid(sum(1)) * memory[at] + sigmoid(sum(0)) * sum(2).tanh();
                            sigmoid(sum(3)) * memory[at].tanh()
                        } else {
                            let candidate = (x[2 * width + at] + sigmoid(sum(0)) * h[2 * width + at]).tanh();
                            (1.0 - sigmoid(sum(1))) * candidate + sigmoid(sum(1)) * hidden[at]
                        };
                    }
                    expected[(step * batch + row) * width..][..width].copy_from_slice(&hidden);
                }
            }
            let results = on_every_context(expected.len(), |context, data| {
                let packed = weights.each_ref().map(|weight| Weights::pack(context, WeightShape::linear(gates, weight.sizes[4]), weight.strided()).unwrap().unwrap());
                let recurrence = Recurrence { cell, input: input.data[..].into(), steps, is_reversed, weights: packed.each_ref(), biases: [None, Some(bias.data[..].into())] };
                recurrence.run(context, &mut vec![0.5; batch * width], &mut vec![0.25; batch * width], Target { data, strides: &[batch * width, width] })
            });
            assert_close(&results, &expected, 2e-5);
        }
    }
}
