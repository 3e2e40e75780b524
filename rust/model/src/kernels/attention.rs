//! Attention on libtorch's fused kernel, which never holds all of the scores at once.

use torchscope_torch::{Arithmetic, Device, IValue, Primitive, Result, Tag, Tensor, bail};

use super::broadcasts_into;
use super::magnitude::is_safe;
use crate::cuda;

pub(crate) static ATTENTION: Primitive = Primitive {
    schema: "torchscope::attention(Tensor queries, Tensor keys_transposed, Tensor values, \
             Any scale, bool divides, Tensor? mask) -> Tensor",
    is_pure: true,
    body: |arguments| {
        let [Some(queries), Some(keys), Some(values)] =
            [0, 1, 2].map(|index| arguments[index].as_tensor())
        else {
            bail!(Execution, "an input is an undefined tensor")
        };
        let (scale, divides, mask) =
            (arguments[3], arguments[4].as_bool() == Some(true), arguments[5].as_tensor());
        let attention = Attention { queries, keys, values, scale, divides, mask };
        Ok(Tensor::from(attention.fused()?.map_or_else(|| attention.written_out(), Ok)?).into())
    },
};

/// With fewer scores than this for each head, two plain products are faster.
const FEW_SCORES: i64 = 64 * 64;

/// The same for all heads together on a GPU, where looking at the operands first means a wait.
const FEW_SCORES_ON_A_GPU: i64 = 1 << 23;

/// Small enough not to carry a finite mask past the lowest float.
const LARGEST_SCORE: f64 = 1e30;

struct Attention<'a> {
    queries: Tensor,
    /// Transposed.
    keys: Tensor,
    values: Tensor,
    scale: &'a IValue,
    divides: bool,
    mask: Option<Tensor>,
}

impl Attention<'_> {
    fn written_out(&self) -> Result<tch::Tensor> {
        let mut scores = Tensor::from(self.queries.f_matmul(&self.keys)?);
        let scaling = if self.divides { Arithmetic::Divide } else { Arithmetic::Multiply };
        if let Some(scale) = self.scale.as_tensor() {
            scores = scores.with_tensor(scaling, &scale)?;
        } else if self.scale.as_number().is_some() {
            scores = scores.with_number(scaling, self.scale)?;
        }
        if let Some(mask) = &self.mask {
            scores = scores.f_add(mask)?.into();
        }
        Ok(scores.f_softmax(-1, None)?.f_matmul(&self.values)?)
    }

    /// `None` where the fused kernel does not apply or would answer differently.
    fn fused(&self) -> Result<Option<tch::Tensor>> {
        let operands = [&self.queries, &self.keys, &self.values];
        let device = self.queries.device();
        if !operands.into_iter().chain(&self.mask).all(|operand| operand.is_float_on(device)) {
            return Ok(None);
        }
        let (&[batch, heads, rows, width], &[.., columns]) =
            (self.queries.sizes()?, self.keys.sizes()?)
        else {
            return Ok(None);
        };
        let shapes_agree = self.keys.sizes()? == [batch, heads, width, columns]
            && self.values.sizes()? == [batch, heads, columns, width];
        let scores = rows.saturating_mul(columns);
        let is_large = batch.min(heads).min(width) > 0
            && match device {
                Device::CPU => scores >= FEW_SCORES,
                _ => {
                    device.is_cuda()
                        && cuda::is_experimental()
                        && scores.saturating_mul(batch * heads) >= FEW_SCORES_ON_A_GPU
                }
            };
        let Some(factor) = self.factor()?.filter(|_| shapes_agree && is_large) else {
            return Ok(None);
        };
        let fits_scores = |mask: &Tensor| {
            broadcasts_into(mask.sizes().unwrap_or_default(), &[batch, heads, rows, columns])
        };
        if !self.mask.iter().all(fits_scores)
            || !self.values_are_moderate(width as f64 * factor.max(1.0), columns)?
        {
            return Ok(None);
        }
        let keys = self.keys.f_transpose(-1, -2)?.into();
        // libtorch's kernels take a mask of four dimensions, and would copy one that is expanded.
        let mask = self.mask.as_ref().map(|mask| {
            let missing = vec![1; 4 - mask.sizes()?.len()];
            with_aligned_rows(&mask.f_reshape([&missing, mask.sizes()?].concat())?.into())
        });
        let output = tch::Tensor::f_scaled_dot_product_attention(
            &with_aligned_rows(&self.queries)?,
            &with_aligned_rows(&keys)?,
            &with_aligned_rows(&self.values)?,
            mask.transpose()?,
            0.0,
            false,
            factor,
            false,
        )?;
        Ok(Some(output.f_contiguous()?))
    }

    /// Whether both forms give the same. The fused kernel sums the values before it divides, and gives
    /// 0 for some rows of NaN and for a row that is masked out whole.
    ///
    /// No score exceeds `gain` times the largest query times the largest key.
    fn values_are_moderate(&self, gain: f64, columns: i64) -> Result<bool> {
        let mut operands = vec![self.queries.clone(), self.keys.clone(), self.values.clone()];
        if let Some(mask) = &self.mask {
            operands.push(mask.f_amax(-1, false)?.into());
        }
        let largest = Tensor::largest_magnitudes(&operands)?;
        let &[query, key, value, ref row_of_mask @ ..] = &largest[..] else { return Ok(false) };
        // A GPU's kernel scales the mask, so the lowest float would become minus infinity there.
        let most_in_mask =
            if self.queries.device().is_cuda() { LARGEST_SCORE } else { f64::INFINITY };
        Ok(query * key * gain < LARGEST_SCORE
            && is_safe(value * columns as f64)
            && row_of_mask.iter().all(|&largest| largest < most_in_mask))
    }

    fn factor(&self) -> Result<Option<f64>> {
        let scale = match self.scale.as_tensor() {
            Some(scale) if scale.sizes()?.is_empty() => scale.f_double_value(&[]).ok(),
            None if self.scale.tag() == Tag::None => Some(1.0),
            _ => self.scale.as_number(),
        };
        Ok(scale
            .map(|scale| if self.divides { scale.recip() } else { scale })
            .filter(|factor| factor.is_normal() && *factor > 0.0))
    }
}

/// With other strides, libtorch would write the attention out itself, or on a GPU fail.
fn with_aligned_rows(operand: &Tensor) -> Result<tch::Tensor> {
    const ALIGNMENT: i64 = 8;
    let mut steps = operand.stride();
    let is_dense = steps.pop() == Some(1);
    steps.push(operand.storage_offset()?);
    if is_dense && (!operand.device().is_cuda() || steps.iter().all(|step| step % ALIGNMENT == 0)) {
        return Ok(operand.shallow_clone());
    }
    let mut copy = Tensor::empty(operand.sizes()?, operand.dtype(), operand.device())?;
    copy.f_copy_(operand)?;
    Ok(copy.shallow_clone())
}
