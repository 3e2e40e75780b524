//! Linear layers, on oneDNN or MKL as their size and the processor suggest.

use once_cell::sync::Lazy;

use super::{Activation, Fused, run_fused};
use crate::Result;
use crate::torch::{Operator, Primitive, Tensor};

pub(crate) static LINEAR: Primitive = Primitive {
    schema: "torchscope::linear(int kernel, Tensor input, Tensor? addend) -> Tensor",
    is_pure: true,
    body: |arguments| run_fused(arguments, run),
};

/// MKL leaves AVX-512 unused on AMD's processors, and oneDNN does not.
static MKL_IS_HELD_BACK: Lazy<bool> = Lazy::new(|| {
    const AUTHENTIC_AMD: u32 = u32::from_le_bytes(*b"Auth");
    std::arch::x86_64::__cpuid(0).ebx == AUTHENTIC_AMD && is_x86_feature_detected!("avx512f")
});

/// With fewer weights than this, starting oneDNN costs more than it can save.
pub(super) fn may_gain(weights: i64) -> bool {
    weights >= 1 << 17
}

/// MKL packs the weight anew in every call, which few rows cannot pay for.
fn prefers_onednn(rows: i64, weights: i64) -> bool {
    if *MKL_IS_HELD_BACK {
        rows.saturating_mul(weights) >= 1 << 20
    } else {
        rows <= 512 && (rows >= 8 || weights >= 1 << 19)
    }
}

fn run(kernel: &Fused, input: &Tensor, addend: Option<Tensor>) -> Result<Tensor> {
    static POINTWISE: Operator = Operator::new("mkldnn::_linear_pointwise");
    let layer = &*kernel.layer;
    let with_mkl =
        |weight: &Tensor| Ok(Tensor::from(input.f_linear(weight, layer.bias.as_deref())?));
    let (outputs, inputs) = (layer.sizes[0], layer.sizes[1]);
    let fits = input.is_cpu_float()
        && input.sizes()?.last() == Some(&inputs)
        && input.element_count()? > 0;
    if !fits {
        return kernel.finish(with_mkl(&layer.weight.plain(layer)?)?, addend.as_ref());
    }
    let rows = input.element_count()? as i64 / inputs;
    let output = layer.weight.run(
        layer,
        &[rows],
        prefers_onednn(rows, outputs * inputs),
        true,
        |weight| {
            if !weight.is_mkldnn() {
                return with_mkl(weight);
            }
            let matrix: Tensor = input.f_reshape([rows, inputs])?.into();
            let operands = [matrix.into(), weight.into(), layer.bias.as_ref().into()];
            let mut sizes = input.sizes()?.to_vec();
            sizes.splice(sizes.len() - 1.., [outputs]);
            Ok(POINTWISE
                .tensor(operands.into_iter().chain(Activation::post_op(None)?))?
                .f_view(&sizes[..])?
                .into())
        },
    )?;
    kernel.finish(output, addend.as_ref())
}
