//! Bilinear resizing of channels-last images.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::context::{Context, Pieces, Result, Stopped};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch, vectorized};
use crate::reduce::all_finite;
use crate::vector::for_each_vector;
use crate::window::Image;

/// The pixels of a row whose neighbours are worked out at a time.
const STRIP: usize = 128;
const CHECKED_AT_ONCE: usize = 4096;

/// The two images differ only in height and width. No size is 0.
pub struct Bilinear<'a> {
    pub input: Floats<'a>,
    pub input_sizes: Image,
    pub output_sizes: Image,
    /// The input's pixels for each of the output's, down and across.
    pub steps: [f32; 2],
    /// Whether the centres of the corner pixels meet, and not the images' edges.
    pub aligns_corners: bool,
}

/// The two of the input's positions around one of the output's.
#[derive(Clone, Copy, Default)]
struct Neighbours {
    positions: [usize; 2],
    weights: [f32; 2],
}

impl Bilinear<'_> {
    /// It stops if the input has NaN or infinity. Whether those spread goes by the last bit of a weight.
    pub fn run(&self, context: &Context, output: &mut [f32]) -> Result {
        dispatch!(context.instruction_set, simd => self.run_with(simd, context, output.into()))
    }

    fn run_with<S: Isa>(&self, simd: S, context: &Context, output: Output) -> Result {
        let (from, to) = (self.input_sizes, self.output_sizes);
        let (count, is_finite) = (from.pixels() * from.channels, AtomicBool::new(true));
        context.for_each_run(
            Pieces { count: count.div_ceil(CHECKED_AT_ONCE), cycles_each: CHECKED_AT_ONCE / 4 },
            |run| {
                let (start, end) =
                    (run.start * CHECKED_AT_ONCE, count.min(run.end * CHECKED_AT_ONCE));
                is_finite.fetch_and(all_finite(simd, self.input.part(start, end - start)), Relaxed);
            },
        )?;
        is_finite.into_inner().then_some(()).ok_or(Stopped)?;
        let (lines, channels) = (to.batch * to.height, to.channels);
        let cycles_each = to.width.min(STRIP) * (4 * channels.div_ceil(S::LANES) + 4);
        context.for_each_run(
            Pieces { count: to.width.div_ceil(STRIP) * lines, cycles_each },
            |run| {
                vectorized!(simd, {
                    let mut across = [Neighbours::default(); STRIP];
                    for piece in run.clone() {
                        let (first, line) = (piece / lines * STRIP, piece % lines);
                        let across = &mut across[..STRIP.min(to.width - first)];
                        if piece == run.start || line == 0 {
                            (first..)
                                .zip(&mut *across)
                                .for_each(|(x, own)| *own = self.neighbours(1, x));
                        }
                        let (image, y) = (line / to.height, line % to.height);
                        let down = self.neighbours(0, y);
                        let [above, below] =
                            down.positions.map(|y| self.input.skip(from.at(image, y, 0)));
                        for (x, Neighbours { positions: [left, right], weights }) in
                            (first..).zip(&*across)
                        {
                            let pixel = output.part(to.at(image, y, x), channels);

                            let corners =
                                [(above, left), (above, right), (below, left), (below, right)].map(
                                    #[inline(always)]
                                    |(line, x)| line.part(x * channels, channels),
                                );
                            for_each_vector!(S, channels, |at, count| {
                                let upper = corners[0].load(simd, at, count) * weights[0]
                                    + corners[1].load(simd, at, count) * weights[1];
                                let lower = corners[2].load(simd, at, count) * weights[0]
                                    + corners[3].load(simd, at, count) * weights[1];
                                pixel.store(
                                    at,
                                    count,
                                    upper.mul_add(down.weights[0], lower * down.weights[1]),
                                );
                            });
                        }
                    }
                });
            },
        )
    }

    #[inline(always)]
    fn neighbours(&self, axis: usize, position: usize) -> Neighbours {
        let last = self.input_sizes.sizes()[1 + axis] - 1;
        let exact = match self.aligns_corners {
            true => self.steps[axis] * position as f32,
            false => (self.steps[axis] * (position as f32 + 0.5) - 0.5).max(0.0),
        };
        let before = last.min(exact as usize);
        let share = (exact - before as f32).min(1.0);
        Neighbours { positions: [before, last.min(before + 1)], weights: [1.0 - share, share] }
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
        fn it_matches_float64(
            [batch, height, width, channels] in [1..3_usize, 1..9_usize, 1..9_usize, 1..40_usize],
            [down, across] in [2..9_usize, 2..300_usize], aligns_corners: bool, seed: u64,
        ) {
            let (input, shift) = (Array::random(&[batch, height, width, channels], seed), if aligns_corners { 0.0 } else { 0.5 });
            let steps = [(height, down), (width, across)].map(|(from, to)| (from as f64 - 1.0 + 2.0 * shift) / (to as f64 - 1.0 + 2.0 * shift));
            // Each pixel counts by how near it is, down to 0 at a distance of 1.
            let weight = |axis: usize, to: usize, from: usize| {
                let exact = ((to as f64 + shift) * steps[axis] - shift).clamp(0.0, [height, width][axis] as f64 - 1.0);
                (1.0 - (exact - from as f64).abs()).max(0.0)
            };
            let mut expected = Vec::new();
            for (image, y, x) in (0..batch * down * across).map(|at| (at / across / down, at / across % down, at % across)) {
                let near = (0..height * width).map(|at| (at, weight(0, y, at / width) * weight(1, x, at % width)));
                let near: Vec<_> = near.filter(|&(_, weight)| weight > 0.0).collect();
                expected.extend((0..channels).map(|own| near.iter().map(|(at, weight)| weight * input.at(&[image, at / width, at % width, own])).sum::<f64>()));
            }
            let resizing = Bilinear {
                input: input.data[..].into(), steps: steps.map(|step| step as f32), aligns_corners,
                input_sizes: Image { batch, height, width, channels }, output_sizes: Image { batch, height: down, width: across, channels },
            };
            assert_close(&on_every_context(expected.len(), |context, output| resizing.run(context, output)), &expected, 1e-5);
        }
    }
}
