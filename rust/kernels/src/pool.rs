//! Max and average pooling of channels-last images.

use std::ops::Range;

use crate::context::{Context, Pieces, Result};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch, vectorized};
use crate::vector::{Vector, for_each_vector};
use crate::window::{Image, Window};

/// The vectors that are pooled side by side, as each step of one has to wait for the step before it.
const VECTORS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    Max,
    /// The padding is as wide after the image as before it.
    Average {
        counts_padding: bool,
    },
}

/// `sizes` are those of the input and the output.
pub fn pool(
    context: &Context,
    kind: Pool,
    window: Window,
    input: Floats,
    sizes: [Image; 2],
    output: &mut [f32],
) -> Result {
    let ([_, out], output) = (sizes, Output::from(output));
    let cycles_each = (out.channels / 16 + 1) * window.taps[0] * window.taps[1] + 20;
    let set = context.instruction_set;
    context.for_each_run(Pieces { count: out.pixels(), cycles_each }, |run| {
        dispatch!(set, simd => vectorized!(simd, {
            for pixel in run {
                pool_pixel(simd, kind, &window, input, sizes, pixel, output.part(pixel * out.channels, out.channels));
            }
        }));
    })
}

#[inline(always)]
fn pool_pixel<S: Isa>(
    simd: S,
    kind: Pool,
    window: &Window,
    input: Floats,
    [sizes, out]: [Image; 2],
    pixel: usize,
    output: Output,
) {
    let (image, y, x) =
        (pixel / out.width / out.height, pixel / out.width % out.height, pixel % out.width);
    let (rows, columns) =
        (window.taps_inside(0, y, sizes.height), window.taps_inside(1, x, sizes.width));
    let with_padding = |axis: usize, at: usize, size: usize| {
        window.taps[axis].min(size + 2 * window.padding[axis] - at * window.stride[axis])
    };
    let divisor = match kind {
        Pool::Average { counts_padding: true } => {
            with_padding(0, y, sizes.height) * with_padding(1, x, sizes.width)
        }
        _ => rows.len() * columns.len(),
    };
    let taps = Taps { kind, window, input, sizes, image, y, x, rows, columns, divisor };
    let wide = out.channels - out.channels % (VECTORS * S::LANES);
    for at in (0..wide).step_by(VECTORS * S::LANES) {
        taps.pool::<S, VECTORS>(simd, at, S::LANES, output);
    }
    for_each_vector!(S, out.channels - wide, |at, count| {
        taps.pool::<S, 1>(simd, wide + at, count, output);
    });
}

/// The part of the input that one pixel of the output comes from.
struct Taps<'a> {
    kind: Pool,
    window: &'a Window,
    input: Floats<'a>,
    sizes: Image,
    image: usize,
    y: usize,
    x: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    divisor: usize,
}

impl Taps<'_> {
    /// Pools `N` vectors of `count` channels each, from channel `at` on.
    #[inline(always)]
    fn pool<S: Isa, const N: usize>(&self, simd: S, at: usize, count: usize, output: Output) {
        let Self { window, sizes, image, y, x, .. } = *self;
        let is_max = self.kind == Pool::Max;
        let mut results = [Vector::splat(simd, if is_max { f32::NEG_INFINITY } else { 0.0 }); N];
        for row in self.rows.clone() {
            for column in self.columns.clone() {
                let pixel =
                    sizes.at(image, window.input_at(0, y, row), window.input_at(1, x, column));
                let channels = self.input.part(pixel + at, N * count);
                for (index, result) in results.iter_mut().enumerate() {
                    let value = channels.load(simd, index * count, count);
                    *result = if is_max { result.max_or_nan(value) } else { *result + value };
                }
            }
        }
        for (index, result) in results.into_iter().enumerate() {
            let result = if is_max { result } else { result / self.divisor as f32 };
            output.store(at + index * count, count, result);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Array, assert_close, config, on_every_context};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn pools_match_float64(
            [height, width] in [4..20_usize, 4..20_usize], channels in 1..150_usize, [taps, stride] in [1..5_usize, 1..4_usize], seed: u64,
            kind in prop::sample::select(&[Pool::Max, Pool::Average { counts_padding: true }, Pool::Average { counts_padding: false }]),
        ) {
            let (sizes, padding) = (Image { batch: 2, height, width, channels }, taps / 2);
            let window = Window { taps: [taps; 2], stride: [stride; 2], padding: [padding; 2], dilation: [1; 2] };
            let [out_height, out_width] = [height, width].map(|size| (size + 2 * padding - taps) / stride + 1);
            let out = Image { height: out_height, width: out_width, ..sizes };
            let mut input = Array::random(&sizes.sizes(), seed);
            input.data[seed as usize % (sizes.pixels() * channels)] = f32::NAN;
            let exact = |at: usize| {
                let (pixel, channel) = (at / channels, at % channels);
                let under = |output: usize, size: usize| (output * stride).saturating_sub(padding)..size.min(output * stride + taps - padding);
                let places = under(pixel / out_width % out_height, height).flat_map(|y| under(pixel % out_width, width).map(move |x| (y, x)));
                let values: Vec<_> = places.map(|(y, x)| input.at(&[pixel / out_width / out_height, y, x, channel])).collect();
                let sum: f64 = values.iter().sum();
                match kind {
                    Pool::Max if sum.is_nan() => sum,
                    Pool::Max => values.iter().copied().fold(f64::MIN, f64::max),
                    Pool::Average { counts_padding } => sum / if counts_padding { taps * taps } else { values.len() } as f64,
                }
            };
            let expected: Vec<_> = (0..out.pixels() * channels).map(exact).collect();
            let results = on_every_context(expected.len(), |context, output| pool(context, kind, window, input.data[..].into(), [sizes, out], output));
            assert_close(&results, &expected, 1e-6);
        }
    }
}
