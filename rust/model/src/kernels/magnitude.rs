//! Proves that a convolution's output is finite, because a fused ReLU turns NaN into 0.
//!
//! Looking at every input would cost as much as fusing saves. So each convolution records a bound
//! on its output's magnitude, from which the next works out its own. An input is measured only
//! when it has no bound, or the bound has grown too large to be of use.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use torchscope_torch::{Result, Tensor};

use super::Fused;

/// Far enough below the largest float that rounding cannot carry a sum past it.
const SAFE: f64 = 1e36;

/// The kernels that made a convolution's operands, where nothing can write to them in between.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sources {
    pub input: Option<i64>,
    pub addend: Option<i64>,
}

/// No output of a layer exceeds `gain` times its largest input, plus `offset`.
#[derive(Clone, Copy)]
pub(super) struct Growth {
    gain: f64,
    offset: f64,
}

impl Growth {
    pub const UNKNOWN: Self = Self { gain: f64::INFINITY, offset: 0.0 };

    pub fn of(weights: &[f32], outputs: usize, bias: &[f32]) -> Self {
        // `f32::max` would skip NaN.
        let largest =
            |most: f32, value: f32| if value > most || value.is_nan() { value } else { most };
        let sum = |row: &[f32]| {
            // Eight sums side by side run in vector registers.
            let (groups, rest) = row.as_chunks::<8>();
            let add = |sums: [f32; 8], group: &[f32; 8]| {
                std::array::from_fn(|at| sums[at] + group[at].abs())
            };
            groups.iter().fold([0.0; 8], add).iter().chain(rest).map(|value| value.abs()).sum()
        };
        let gain = weights.chunks(weights.len() / outputs).map(sum).fold(0.0, largest);
        let offset = bias.iter().map(|value| value.abs()).fold(0.0, largest);
        Self { gain: gain.into(), offset: offset.into() }
    }
}

thread_local! {
    /// The bound on the latest output of each kernel in this call.
    static BOUNDS: RefCell<FxHashMap<i64, f64>> = RefCell::default();
}

pub(crate) fn begin_call() {
    BOUNDS.with_borrow_mut(FxHashMap::clear);
}

pub(super) fn record(kernel: i64, bound: f64) {
    BOUNDS.with_borrow_mut(|bounds| bounds.insert(kernel, bound));
}

/// A bound on the convolution's output plus its addend. It may be infinite or NaN.
pub(super) fn bound(kernel: &Fused, input: &Tensor, addend: Option<&Tensor>) -> Result<f64> {
    let Growth { gain, offset } = kernel.layer.growth;
    let recorded = |source: Option<i64>| {
        BOUNDS.with_borrow(|bounds| bounds.get(&source?).copied()).unwrap_or(f64::INFINITY)
    };
    let mut from_input = gain * recorded(kernel.sources.input) + offset;
    let mut from_addend = addend.map_or(0.0, |_| recorded(kernel.sources.addend));
    if gain.is_finite() && kernel.activation.is_some_and(super::Activation::hides_nan) {
        if !is_safe(2.0 * from_input) {
            from_input = gain * input.largest_magnitude()? + offset;
        }
        if let Some(addend) = addend.filter(|_| !is_safe(2.0 * from_addend)) {
            from_addend = addend.largest_magnitude()?;
        }
    }
    Ok(from_input + from_addend)
}

pub(super) fn is_safe(bound: f64) -> bool {
    bound < SAFE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gain_is_the_largest_sum_of_a_rows_magnitudes() {
        let weights = [[1.0; 9], [-2.0; 9]].concat();
        let Growth { gain, offset } = Growth::of(&weights, 2, &[0.5, -3.0]);
        assert_eq!((gain, offset), (18.0, 3.0));
        assert!(Growth::of(&[f32::NAN, 1.0], 2, &[]).gain.is_nan());
    }
}
