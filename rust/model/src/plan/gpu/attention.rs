//! Attention that is written out, on libtorch's fused kernel, which never holds all the scores.

use torchscope_torch::{DType, MemoryFormat, Result, Tensor, Value};

use super::operands::{MODERATE, floats};
use crate::plan::call::Call;
use crate::plan::item::Item;

/// With fewer scores, waiting for a look at the operands costs more than the kernel saves.
const FEWEST_SCORES: i64 = 1 << 23;

struct Operands {
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Option<Tensor>,
    scale: f64,
}

pub(super) fn run(call: Call) -> Result<Option<Item>> {
    let Some(operands) = Operands::of(call) else { return Ok(None) };
    if !operands.are_moderate()? {
        return Ok(None);
    }
    let Operands { queries, keys, values, mask, scale } = operands;
    let output = tch::Tensor::f_scaled_dot_product_attention(
        &*with_aligned_rows(queries)?,
        &*with_aligned_rows(keys)?,
        &*with_aligned_rows(values)?,
        mask.map(with_aligned_rows).transpose()?.as_deref(),
        0.0,
        false,
        scale,
        false,
    )?;
    let result = Tensor::from(output).copied_as(DType::FLOAT32, MemoryFormat::RowMajor)?;
    Ok(Some(Value::from(result).into()))
}

impl Operands {
    fn of(call: Call) -> Option<Self> {
        let read = |call: &Call, name: &str| floats(*call, call.item(name)?);
        let [queries, transposed, values] =
            ["query", "key_transposed", "value"].map(|name| read(&call, name));
        let (queries, transposed, values) = (queries?, transposed?, values?);
        let (&[batch, heads, rows, width], &[.., columns]) =
            (queries.sizes().ok()?, transposed.sizes().ok()?)
        else {
            return None;
        };
        let scores = [batch, heads, rows, columns];
        let fits = transposed.size() == [batch, heads, width, columns]
            && values.size() == [batch, heads, columns, width]
            && !call.has("bias")
            && matches!(call.int("dim")?, -1 | 3)
            && call.node.parts.last()?.operator == "matmul";
        (fits && scores.into_iter().fold(1, i64::saturating_mul) >= FEWEST_SCORES).then_some(())?;

        let covers_scores = |mask: &Tensor| {
            let mut sizes = mask.size().into_iter().zip(scores);
            mask.dim() == 4
                && mask.size()[3] == columns
                && sizes.all(|(own, all)| own == 1 || own == all)
        };
        let mask = call.optional("mask", |call, name| read(call, name).filter(covers_scores))?;
        // Loading puts a trace's numbers on the GPU.
        let number = |call: &Call, name: &str| {
            let on_gpu = || call.item(name)?.as_other()?.as_tensor().filter(|own| own.dim() == 0);
            call.number(name).or_else(|| on_gpu()?.f_double_value(&[]).ok())
        };
        let factor = |name| Some(call.optional(name, number)?.unwrap_or(1.0));
        let scale =
            Some(factor("scale")? / factor("divisor")?).filter(|own| (1e-9..=1.0).contains(own))?;
        let keys = transposed.f_transpose(-1, -2).ok()?.into();
        Some(Self { queries, keys, values, mask, scale })
    }

    /// Whether both forms give the same. The fused kernel puts NaN in other places for infinite values,
    /// and gives other results for a row that is masked out whole.
    fn are_moderate(&self) -> Result<bool> {
        let mut tensors = vec![self.queries.clone(), self.keys.clone(), self.values.clone()];
        if let Some(mask) = &self.mask {
            tensors.push(mask.f_amax(-1, false)?.into());
        }
        let (largest, sizes) = (Tensor::largest_magnitudes(&tensors)?, self.values.size());
        let score = largest[0] * largest[1] * sizes[3] as f64 + largest.get(3).unwrap_or(&0.0);
        Ok(score < MODERATE && largest[2] * (sizes[2] as f64) < MODERATE)
    }
}

/// With other strides, libtorch would fail, or write the attention out itself.
fn with_aligned_rows(operand: Tensor) -> Result<Tensor> {
    const ALIGNMENT: i64 = 8;
    let mut steps = operand.stride();
    let is_dense = steps.pop() == Some(1);
    steps.push(operand.storage_offset()?);
    match is_dense && steps.iter().all(|step| step % ALIGNMENT == 0) {
        true => Ok(operand),
        false => operand.copied_as(DType::FLOAT32, MemoryFormat::RowMajor),
    }
}
