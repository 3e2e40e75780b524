//! Two-dimensional convolutions, with channels-last results. One dimension is a height of 1.

mod depthwise;
mod direct;
mod layer;
mod narrow;
#[cfg(test)]
mod tests;
mod transposed;
mod winograd;

pub use layer::Convolution;

use crate::context::{Context, Result};
use crate::floats::Output;
use crate::isa::{Isa, dispatch};

impl Convolution<'_> {
    pub fn run(&self, context: &Context, output: &mut [f32]) -> Result {
        dispatch!(context.instruction_set, simd => self.run_with(simd, context, output.into()))
    }

    fn run_with<S: Isa>(&self, simd: S, context: &Context, output: Output) -> Result {
        if self.is_transposed {
            transposed::run(simd, context, self, output)
        } else if self.weights.shape.is_depthwise() {
            depthwise::run(simd, context, self, output)
        } else if narrow::is_faster::<S>(self) {
            narrow::run(simd, context, self, output)
        } else if winograd::is_faster::<S>(self) && winograd::run(simd, context, self, output)? {
            Ok(())
        } else {
            direct::run(simd, context, self, output)
        }
    }
}
