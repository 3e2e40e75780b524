//! Folds a batch norm into the weight before it, in a way that can be undone exactly.
//!
//! Dividing a folded weight by its scale lands within one float of the original. So two low bits of
//! each weight are enough to give an attribute's value back, and the original need not be kept.

use torchscope_torch::{DType, Device, Result, Tensor};

/// A batch norm in eval mode.
pub(crate) struct Norm {
    pub weight: Option<Tensor>,
    pub bias: Option<Tensor>,
    pub mean: Tensor,
    pub variance: Tensor,
    pub epsilon: f64,
}

impl Norm {
    pub(super) fn apply(&self, input: &Tensor) -> Result<Tensor> {
        let [weight, bias] = [&self.weight, &self.bias].map(Option::as_deref);
        let (mean, variance) = (Some(&*self.mean), Some(&*self.variance));
        Ok(input.f_batch_norm(weight, bias, mean, variance, false, 0.0, self.epsilon, true)?.into())
    }

    pub fn identity(&self) -> ([Option<usize>; 4], u64) {
        let parts =
            [self.weight.as_ref(), self.bias.as_ref(), Some(&self.mean), Some(&self.variance)];
        (parts.map(|part| part.map(Tensor::identity)), self.epsilon.to_bits())
    }
}

/// What it takes to undo a fold.
pub(super) struct Fold {
    pub norm: Norm,
    /// The layer's own.
    pub bias: Option<Tensor>,
    scales: Vec<f32>,
    pub low_bits: Tensor,
    /// The weights whose product underflowed, by index.
    outliers: Vec<(usize, f32)>,
}

impl Fold {
    /// Scales a plain `weight` in place and returns the new bias, or changes nothing.
    pub fn apply(
        norm: Norm,
        weight: &mut Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Option<(Self, Tensor)>> {
        let floats = |vector: Option<&Tensor>| vector.map(Tensor::floats).transpose();
        let at = |vector: &Option<Vec<f32>>, channel: usize, absent| {
            vector.as_ref().map_or(absent, |all| f64::from(all[channel]))
        };
        let (gain, offset) = (&floats(norm.weight.as_ref())?, &floats(norm.bias.as_ref())?);
        let own_bias = &floats(bias)?;
        let (mut scales, mut shifts) = (Vec::new(), Vec::new());
        let (means, variances) = (norm.mean.floats()?, norm.variance.floats()?);
        for (channel, (mean, variance)) in means.into_iter().zip(variances).enumerate() {
            let scale = at(gain, channel, 1.0) / (f64::from(variance) + norm.epsilon).sqrt();
            scales.push(scale as f32);
            shifts.push(
                ((at(own_bias, channel, 0.0) - f64::from(mean)) * scale + at(offset, channel, 0.0))
                    as f32,
            );
        }
        let weights = weight.elements_mut::<f32>()?;
        let is_moderate = [&*weights, &scales[..], &shifts].into_iter().all(cannot_overflow);
        let Some(outliers) = outliers(weights, &scales).filter(|_| is_moderate) else {
            return Ok(None);
        };

        let mut low_bits =
            Tensor::empty(&[weights.len().div_ceil(4) as i64], DType::UINT8, Device::CPU)?;
        let shifts =
            Tensor::from(tch::Tensor::f_from_slice(&shifts)?).on_device(norm.mean.device())?;
        fold(weights, &scales, low_bits.elements_mut()?);
        Ok(Some((Self { norm, bias: bias.cloned(), scales, low_bits, outliers }, shifts)))
    }

    /// Turns a plain copy of the folded weight back into the original.
    pub fn undo(&self, weight: &mut Tensor) -> Result<()> {
        unfold(weight.elements_mut()?, &self.scales, &self.low_bits.to_vec()?, &self.outliers);
        Ok(())
    }
}

/// Whether the product of any two such values is finite.
fn cannot_overflow(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & (value.abs() < 1e15))
}

/// The weights that [`unfold`] could not work out, unless they are too many to be worth keeping.
fn outliers(weights: &[f32], scales: &[f32]) -> Option<Vec<(usize, f32)>> {
    let row = weights.len() / scales.len();
    let mut outliers = Vec::new();
    for (channel, (values, &scale)) in weights.chunks(row).zip(scales).enumerate() {
        let is_lost = |value: f32| {
            ((value * scale).abs() < f32::MIN_POSITIVE) & ((value != 0.0) | (scale == 0.0))
        };
        // Counting first lets the usual row, which has none, run in vector registers.
        if values.iter().fold(false, |any, &value| any | is_lost(value)) {
            outliers.extend(
                (channel * row..).zip(values.iter().copied()).filter(|&(_, value)| is_lost(value)),
            );
        }
    }
    (outliers.len() <= weights.len() / 16).then_some(outliers)
}

fn fold(weights: &mut [f32], scales: &[f32], low_bits: &mut [u8]) {
    // Each quarter of the weights has its own two bits of every byte, which keeps the loop simple.
    low_bits.fill(0);
    for (quarter, values) in weights.chunks(low_bits.len()).enumerate() {
        for (bits, value) in low_bits.iter_mut().zip(values) {
            *bits |= (value.to_bits() as u8 & 3).wrapping_shl(2 * quarter as u32);
        }
    }
    for (values, scale) in weights.chunks_mut(weights.len() / scales.len()).zip(scales) {
        values.iter_mut().for_each(|value| *value *= scale);
    }
}

fn unfold(weights: &mut [f32], scales: &[f32], low_bits: &[u8], outliers: &[(usize, f32)]) {
    let row = weights.len() / scales.len();
    for (index, value) in weights.iter_mut().enumerate() {
        let wanted = u32::from(low_bits[index % low_bits.len()] >> (2 * (index / low_bits.len())));
        let below = (*value / scales[index / row]).to_bits().wrapping_sub(1);
        *value = f32::from_bits(below.wrapping_add(wanted.wrapping_sub(below) & 3));
    }
    outliers.iter().for_each(|&(index, value)| weights[index] = value);
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn unfolding_gives_back_every_bit(
            scales in prop::collection::vec(-50_f32..50.0, 3),
            mut original in prop::collection::vec(-2_f32..2.0, 3 * 67),
            exponent in -20..8,
        ) {
            original.iter_mut().for_each(|value| *value *= 10_f32.powi(exponent));
            original[..4].copy_from_slice(&[0.0, -0.0, 1e-44, f32::MIN_POSITIVE]);
            let outliers = outliers(&original, &scales).unwrap();
            let (mut weights, mut low_bits) = (original.clone(), vec![0; original.len().div_ceil(4)]);
            fold(&mut weights, &scales, &mut low_bits);
            prop_assert_eq!(weights[200], original[200] * scales[2]);
            unfold(&mut weights, &scales, &low_bits, &outliers);
            let bits = |values: &[f32]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
            prop_assert_eq!(bits(&weights), bits(&original));
        }
    }

    #[test]
    fn a_zero_scale_is_not_worth_folding() {
        assert_eq!(outliers(&[1.0; 64], &[0.0, 1.0]), None);
    }
}
