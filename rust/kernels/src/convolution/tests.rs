use proptest::prelude::*;

use super::*;
use crate::testing::{Array, Ending, assert_close, config, on_every_context};
use crate::{Image, WeightShape, Weights, Window};

#[derive(Debug)]
struct Case {
    input: Image,
    shape: WeightShape,
    window: Window,
    is_transposed: bool,
}

impl Case {
    fn output(&self) -> Option<Image> {
        let size = |axis: usize, input: usize| {
            let (Window { stride, padding, .. }, extent) = (self.window, self.window.extent(axis));
            match self.is_transposed {
                true => ((input - 1) * stride[axis] + extent + stride[axis] / 2)
                    .checked_sub(2 * padding[axis])
                    .filter(|&size| size > 0),
                false => Some((input + 2 * padding[axis]).checked_sub(extent)? / stride[axis] + 1),
            }
        };
        let channels = self.shape.groups * self.shape.outputs;
        Some(Image {
            height: size(0, self.input.height)?,
            width: size(1, self.input.width)?,
            channels,
            ..self.input
        })
    }

    /// Each tap joins a pixel of the smaller image to one of the larger.
    fn sums(&self, out: Image, input: &[f64], weights: &[f64]) -> Vec<f64> {
        let (small, large) = if self.is_transposed { (self.input, out) } else { (out, self.input) };
        let WeightShape { outputs, inputs, taps, .. } = self.shape;
        let mut sums = vec![0.0; out.pixels() * out.channels];
        for (pixel, tap) in (0..small.pixels())
            .flat_map(|pixel| (0..taps[0] * taps[1]).map(move |tap| (pixel, tap)))
        {
            let (image, y, x) = (
                pixel / small.width / small.height,
                pixel / small.width % small.height,
                pixel % small.width,
            );
            let (far_y, far_x) = (
                self.window.input_at(0, y, tap / taps[1]),
                self.window.input_at(1, x, tap % taps[1]),
            );
            if far_y < large.height && far_x < large.width {
                let ends = (small.at(image, y, x), large.at(image, far_y, far_x));
                let (from, to) = if self.is_transposed { ends } else { (ends.1, ends.0) };
                for channel in 0..out.channels {
                    let factors =
                        &weights[(channel * taps[0] * taps[1] + tap) * inputs..][..inputs];
                    let values = &input[from + channel / outputs * inputs..];
                    sums[to + channel] +=
                        factors.iter().zip(values).map(|(a, b)| a * b).sum::<f64>();
                }
            }
        }
        sums
    }

    /// `spoiled` replaces one of the input's values.
    fn check(&self, seed: u64, spoiled: Option<f32>) {
        let Some(out) = self.output() else { return };
        let mut input = if seed.is_multiple_of(3) {
            Array::permuted(&self.input.sizes(), seed)
        } else {
            Array::random(&self.input.sizes(), seed)
        };
        let place = seed as usize % input.data.len();
        input.data[place] = spoiled.unwrap_or(input.data[place]);
        let WeightShape { groups, outputs, taps, inputs } = self.shape;
        let weight = Array::random(&[groups, outputs, taps[0], taps[1], inputs], !seed);
        let ending = Ending::random(out.pixels(), out.channels, seed);
        let ending = if self.is_transposed { ending.without_chain() } else { ending };
        let results = on_every_context(out.pixels() * out.channels, |context, output| {
            let weights = &Weights::pack(context, self.shape, weight.strided())?.unwrap();
            let Self { input: input_sizes, window, is_transposed, .. } = *self;
            ending.with_epilogue(|&epilogue| {
                Convolution {
                    input: input.strided(),
                    input_sizes,
                    output_sizes: out,
                    weights,
                    window,
                    is_transposed,
                    epilogue,
                }
                .run(context, output)
            })
        });
        assert_close(
            &results,
            &ending.expected(self.sums(out, &input.values(), &weight.values())),
            1e-5,
        );
    }
}

fn pairs(range: std::ops::Range<usize>) -> impl Strategy<Value = [usize; 2]> {
    [range.clone(), range]
}

fn spoilers() -> impl Strategy<Value = Option<f32>> {
    prop_oneof![6 => Just(None), 1 => Just(Some(f32::NAN)), 1 => Just(Some(f32::INFINITY))]
}

prop_compose! {
    fn windows()(taps in pairs(1..5), stride in pairs(1..4), padding in pairs(0..4), dilation in pairs(1..3)) -> Window {
        Window { taps, stride, padding, dilation }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn plain_grouped_and_transposed_ones_match_float64(
        window in windows(), [height, width] in pairs(1..14), [batch, groups] in pairs(1..4), inputs in 1..20_usize,
        outputs in 2..80_usize, is_transposed: bool, seed: u64, spoiled in spoilers(),
    ) {
        let input = Image { batch, height, width, channels: groups * inputs };
        Case { input, shape: WeightShape { groups, outputs, taps: window.taps, inputs }, window, is_transposed }.check(seed, spoiled);
    }

    #[test]
    fn depthwise_ones_match_float64(
        window in windows(), height in 1..9_usize, width in prop_oneof![9 => 1..20_usize, 1 => 250..600_usize],
        groups in 2..150_usize, seed: u64, spoiled in spoilers(),
    ) {
        let (input, shape) = (Image { batch: 2, height, width, channels: groups }, WeightShape { groups, outputs: 1, taps: window.taps, inputs: 1 });
        Case { input, shape, window, is_transposed: false }.check(seed, spoiled);
    }

    #[test]
    fn those_with_very_few_outputs_match_float64(
        window in windows(), height in 1..6_usize, width in prop_oneof![9 => 24..90_usize, 1 => 500..1600_usize],
        vectors in 1..7_usize, outputs in 1..5_usize, seed: u64, spoiled in spoilers(),
    ) {
        let (window, inputs) = (Window { dilation: [window.dilation[0], 1], ..window }, 8 * vectors);
        let shape = WeightShape { groups: 1, outputs, taps: window.taps, inputs };
        Case { input: Image { batch: 2, height, width, channels: inputs }, shape, window, is_transposed: false }.check(seed, spoiled);
    }

    #[test]
    fn those_for_winograd_match_float64(
        [height, width] in pairs(10..34), batch in 1..3_usize, padding in pairs(0..3), inputs in 24..70_usize,
        outputs in 1..100_usize, seed: u64, spoiled in spoilers(),
    ) {
        let window = Window { taps: [3, 3], stride: [1, 1], padding, dilation: [1, 1] };
        let shape = WeightShape { groups: 1, outputs, taps: window.taps, inputs };
        Case { input: Image { batch, height, width, channels: inputs }, shape, window, is_transposed: false }.check(seed, spoiled);
    }
}

#[test]
fn an_outlier_changes_only_the_outputs_that_depend_on_it() {
    let image = Image { batch: 1, height: 32, width: 32, channels: 64 };
    let shape = WeightShape { groups: 1, outputs: 64, taps: [3, 3], inputs: 64 };
    let window = Window { taps: [3, 3], stride: [1, 1], padding: [1, 1], dilation: [1, 1] };
    let (mut input, weight) =
        (Array::random(&image.sizes(), 1), Array::random(&[1, 64, 3, 3, 64], 2));
    input.data[image.at(0, 9, 9)] = 1e10;
    let results = on_every_context(input.data.len(), |context, output| {
        let layer = Convolution {
            input: input.strided(),
            input_sizes: image,
            output_sizes: image,
            weights: &Weights::pack(context, shape, weight.strided())?.unwrap(),
            window,
            is_transposed: false,
            epilogue: crate::Epilogue::default(),
        };
        layer.run(context, output)
    });
    let case = Case { input: image, shape, window, is_transposed: false };
    // The last row of the outlier's tile, which is two rows below it.
    let row = image.at(0, 11, 0)..image.at(0, 12, 0);
    let expected = case.sums(image, &input.values(), &weight.values());
    let rows: Vec<_> = results.iter().map(|result| result[row.clone()].to_vec()).collect();
    assert_close(&rows, &expected[row], 1e-5);
}
