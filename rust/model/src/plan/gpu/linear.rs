//! A linear layer that multiplies in bfloat16, and sums in float32.

use torchscope_torch::{DType, MemoryFormat, Operator, Result, Tensor, Value};

use super::operands::{Copies, floats};
use crate::plan::call::Call;
use crate::plan::item::Item;

/// With fewer products, rounding the input takes longer than the tensor cores save.
const FEWEST_PRODUCTS: usize = 1 << 28;
/// Up to this many rows, a layer's time goes into reading its weights.
const FREE_ROWS: usize = 32;
const FEWEST_WEIGHTS: usize = 1 << 16;

pub(in crate::plan) struct Linear {
    /// With a column for each output.
    weight: Tensor,
}

impl Linear {
    pub(super) fn of(call: Call, copies: &mut Copies) -> Result<Option<Self>> {
        let name = if call.has("weight") { "weight" } else { "weight_transposed" };
        let gains = |weight: &Tensor| {
            copies.dtype == DType::BFLOAT16 && weight.dim() == 2 && weight.numel() >= FEWEST_WEIGHTS
        };
        let Some(own) = copies.constant(call, name).filter(gains) else { return Ok(None) };
        let round = || Ok(vec![own.copied_as(DType::BFLOAT16, MemoryFormat::RowMajor)?]);
        let rounded = &copies.share(vec![own.identity()], round)?[0];
        Ok(Some(Self {
            weight: if name == "weight" { rounded.f_tr()?.into() } else { rounded.clone() },
        }))
    }

    pub fn run(&self, call: Call) -> Result<Option<Item>> {
        static PRODUCT: Operator = Operator::new("aten::mm.dtype");
        let Some((input, bias)) = self.operands(call) else { return Ok(None) };
        let (mut sizes, weights) = (input.size(), self.weight.size());
        let rows = input
            .converted(DType::BFLOAT16, MemoryFormat::RowMajor)?
            .f_reshape([-1, weights[0]])?;
        let sum_dtype = i64::from(DType::FLOAT32.0).into();
        let mut output =
            PRODUCT.tensor([Tensor::from(rows).into(), (&self.weight).into(), sum_dtype])?;
        if let Some(bias) = bias {
            drop(output.f_add_(&bias)?);
        }
        sizes.pop();
        sizes.push(weights[1]);
        Ok(Some(Value::from(Tensor::from(output.f_view(&sizes[..])?)).into()))
    }

    /// The input and the bias.
    fn operands(&self, call: Call) -> Option<(Tensor, Option<Tensor>)> {
        let read = |call: &Call, name: &str| floats(*call, call.item(name)?);
        let input =
            read(&call, "input").or_else(|| read(&call, "matrix").filter(|own| own.dim() == 2))?;
        let (&width, weights) = (input.sizes().ok()?.last()?, self.weight.sizes().ok()?);
        let rows = (input.numel() / width as usize).max(FREE_ROWS);
        (width == weights[0] && rows.saturating_mul(self.weight.numel()) >= FEWEST_PRODUCTS)
            .then_some(())?;
        let bias = call.optional("bias", |call, name| {
            read(call, name).filter(|own| own.size() == weights[1..])
        })?;
        Some((input, bias))
    }
}
