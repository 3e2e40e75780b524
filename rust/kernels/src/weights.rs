//! A layer's weights, packed once for inputs of every shape.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use torchscope_memory::FloatBuffer;

use crate::context::{Context, Pieces, Result, scratch};
use crate::copy::StridedCopy;
use crate::encoding::Precision;
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch};
use crate::panels::{Panel, Panels};
use crate::quantize::Rounding;
use crate::reduce::all_finite;
use crate::strided::{Strided, Target};

/// The sizes of a weight. Its strides are given in the order of these fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WeightShape {
    pub groups: usize,
    /// In each group.
    pub outputs: usize,
    /// The filter's height and width.
    pub taps: [usize; 2],
    /// In each group.
    pub inputs: usize,
}

impl WeightShape {
    pub fn linear(outputs: usize, inputs: usize) -> Self {
        Self { groups: 1, outputs, taps: [1, 1], inputs }
    }

    /// The products that go into one output.
    pub(crate) fn depth(self) -> usize {
        self.taps[0] * self.taps[1] * self.inputs
    }

    /// Whether each channel has a filter of its own. All of them are then packed side by side.
    pub fn is_depthwise(self) -> bool {
        self.groups > 1 && self.inputs == 1 && self.outputs == 1
    }
}

/// The same floats as the original in another order, or rounded. They are for the instruction set that packed them.
pub struct Weights {
    data: FloatBuffer,
    pub(crate) shape: WeightShape,
    /// Of each group.
    pub(crate) panels: Panels,
    pub(crate) rounding: Rounding,
    /// For int8, what each output's weights are to be multiplied by.
    pub(crate) factors: Option<FloatBuffer>,
}

impl Weights {
    /// `None` if a weight is NaN or infinite. The kernels multiply weights by the zeros around an
    /// image, which must give 0.
    pub fn pack(context: &Context, shape: WeightShape, from: Strided) -> Result<Option<Self>> {
        dispatch!(context.instruction_set, simd => Self::pack_with(simd, context, shape, from))
    }

    fn pack_with<S: Isa>(
        simd: S,
        context: &Context,
        shape: WeightShape,
        from: Strided,
    ) -> Result<Option<Self>> {
        let columns = if shape.is_depthwise() { shape.groups } else { shape.outputs };
        let (panels, count) = (
            Panels::new(simd, shape.depth(), columns),
            shape.groups * shape.outputs * shape.depth(),
        );
        let mut data = scratch(count)?;
        let (output, is_finite) = (Output::from(&mut *data), AtomicBool::new(true));
        for_each_panel(context, shape, panels, from.strides, |place| {
            let packed = output.part(place.packed_at, place.sizes.iter().product());
            StridedCopy::new(&place.sizes, &place.strides, &place.packed_strides).run(
                simd,
                from.data.skip(place.at),
                packed,
            );
            is_finite.fetch_and(all_finite(simd, *packed), Relaxed);
        })?;
        Ok(is_finite.into_inner().then_some(Self {
            data,
            shape,
            panels,
            rounding: Rounding::new::<S>(Precision::Full, 0),
            factors: None,
        }))
    }

    /// As [`Self::pack`] for a linear layer, in the precision that is nearest to `wanted` and of use.
    pub fn round(
        context: &Context,
        shape: WeightShape,
        from: Strided,
        wanted: Precision,
    ) -> Result<Option<Self>> {
        dispatch!(context.instruction_set, simd => Self::round_with(simd, context, shape, from, wanted))
    }

    fn round_with<S: Isa>(
        simd: S,
        context: &Context,
        shape: WeightShape,
        from: Strided,
        wanted: Precision,
    ) -> Result<Option<Self>> {
        let rounding = Rounding::new::<S>(wanted, shape.inputs);
        if rounding.precision == Precision::Full {
            return Self::pack_with(simd, context, shape, from);
        }
        let panels = Panels::new(simd, rounding.words(shape.inputs), shape.outputs);
        let (mut data, mut factors) = (scratch(panels.len())?, scratch(shape.outputs)?);
        let words = Output::from(&mut *data);
        for (output, factor) in factors.iter_mut().enumerate() {
            let (first, width) = panels.span(output / panels.width);
            let weights = (0..shape.inputs)
                .map(|input| from.data.get(output * from.strides[1] + input * from.strides[4]));
            let Some(own) =
                rounding.encode(weights, words.skip(first * panels.depth + output - first), width)
            else {
                return Ok(None);
            };
            *factor = own;
        }
        let factors = (rounding.precision == Precision::Int8).then_some(factors);
        Ok(Some(Self { data, shape, panels, rounding, factors }))
    }

    /// Gives back the original bit for bit, or its rounded values.
    pub fn unpack(&self, context: &Context, to: Target) -> Result {
        let (output, set) = (Output::from(to.data), context.instruction_set);
        if self.rounding.precision != Precision::Full {
            let outputs = Pieces { count: self.shape.outputs, cycles_each: 4 * self.shape.inputs };
            return context.for_each(outputs, |own| {
                self.copy_output(own, output.skip(own * to.strides[1]), to.strides[4])
            });
        }
        for_each_panel(context, self.shape, self.panels, to.strides, |place| {
            let copy = StridedCopy::new(&place.sizes, &place.packed_strides, &place.strides);
            dispatch!(set, simd => copy.run(simd, self.floats().skip(place.packed_at), output.skip(place.at)));
        })
    }

    /// Copies a linear layer's weights for each of these outputs into a row of `rows`.
    pub fn gather(&self, context: &Context, outputs: &[i64], rows: &mut [f32]) -> Result {
        let (inputs, rows) = (self.shape.inputs, Output::from(rows));
        context.for_each_run(Pieces { count: outputs.len(), cycles_each: 4 * inputs }, |run| {
            run.for_each(|row| self.copy_output(outputs[row] as usize, rows.skip(row * inputs), 1));
        })
    }

    /// Copies a linear layer's weights for one output into every `stride`th float.
    fn copy_output(&self, output: usize, to: Output, stride: usize) {
        let panel = self.panel(0, output / self.panels.width);
        let (words, factor) = (
            panel.data.skip(output - panel.column),
            self.factors.as_ref().map_or(1.0, |all| all[output]),
        );
        for input in 0..self.shape.inputs {
            to.set(input * stride, self.rounding.decode(input, words, panel.width, factor));
        }
    }

    pub fn shape(&self) -> WeightShape {
        self.shape
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.data) + self.factors.as_deref().map_or(0, size_of_val)
    }

    #[inline(always)]
    pub(crate) fn panel(&self, group: usize, index: usize) -> Panel<'_> {
        self.panels.get(self.floats().skip(group * self.panels.columns * self.panels.depth), index)
    }

    #[inline(always)]
    fn floats(&self) -> Floats<'_> {
        self.data[..].into()
    }
}

/// Where one panel is, in the original and when packed. The dimensions are the outputs, the filter's
/// height and width, and the inputs.
struct Place {
    sizes: [usize; 4],
    at: usize,
    strides: [usize; 4],
    packed_at: usize,
    packed_strides: [usize; 4],
}

fn for_each_panel(
    context: &Context,
    shape: WeightShape,
    panels: Panels,
    strides: &[usize],
    work: impl Fn(Place) + Sync,
) -> Result {
    let &[group_stride, output_stride, tap_row, tap_column, input_stride] = strides else {
        panic!("a weight has five strides")
    };
    let WeightShape { taps: [height, width], inputs, .. } = shape;
    let (groups, column_stride) =
        if shape.is_depthwise() { (1, group_stride) } else { (shape.groups, output_stride) };
    let pieces =
        Pieces { count: groups * panels.count(), cycles_each: panels.width * panels.depth };
    context.for_each(pieces, |piece| {
        let (group, (column, columns)) =
            (piece / panels.count(), panels.span(piece % panels.count()));
        work(Place {
            sizes: [columns, height, width, inputs],
            at: group * group_stride + column * column_stride,
            strides: [column_stride, tap_row, tap_column, input_stride],
            packed_at: (group * panels.columns + column) * panels.depth,
            packed_strides: [1, width * inputs * columns, inputs * columns, columns],
        });
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Array, config, contexts};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn unpacking_gives_back_every_bit_and_little_is_added(
            groups in 1..4_usize, outputs in prop_oneof![Just(1), 1..150_usize], taps in [1..4_usize, 1..4_usize],
            inputs in prop_oneof![Just(1), 1..40_usize], seed: u64,
        ) {
            let original = Array::permuted(&[groups, outputs, taps[0], taps[1], inputs], seed);
            for context in contexts() {
                let shape = WeightShape { groups, outputs, taps, inputs };
                let weights = Weights::pack(&context, shape, original.strided()).unwrap().unwrap();
                prop_assert!(weights.bytes() <= 4 * original.data.len());
                let mut data = vec![f32::NAN; original.data.len()];
                weights.unpack(&context, Target { data: &mut data, strides: &original.strides }).unwrap();
                prop_assert_eq!(&data, &original.data);
            }
        }
    }

    #[test]
    fn weights_that_are_not_finite_are_not_packed() {
        for (context, bad) in contexts().zip([f32::NAN, f32::INFINITY].into_iter().cycle()) {
            let mut original = Array::random(&[1, 70, 1, 1, 3], 1);
            original.data[209] = bad;
            assert!(
                Weights::pack(&context, WeightShape::linear(70, 3), original.strided())
                    .unwrap()
                    .is_none()
            );
        }
    }
}
