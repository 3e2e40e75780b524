//! Bilinear resizing of channels-last images.

use crate::context::{Context, Pieces, Result};
use crate::floats::{Floats, Output};
use crate::isa::{Isa, dispatch, vectorized};
use crate::vector::for_each_vector;
use crate::window::Image;

/// The pixels of a row whose neighbours are worked out at a time.
const STRIP: usize = 128;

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
    pub fn run(&self, context: &Context, output: &mut [f32]) -> Result {
        dispatch!(context.instruction_set, simd => self.run_with(simd, context, output.into()))
    }

    fn run_with<S: Isa>(&self, simd: S, context: &Context, output: Output) -> Result {
        let (from, to) = (self.input_sizes, self.output_sizes);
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
            false => self.steps[axis].mul_add(position as f32 + 0.5, -0.5).max(0.0),
        };
        let before = last.min(exact as usize);
        let share = (exact - before as f32).min(1.0);
        Neighbours { positions: [before, last.min(before + 1)], weights: [1.0 - share, share] }
    }
}
