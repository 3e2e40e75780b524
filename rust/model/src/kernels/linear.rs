//! Linear layers, on oneDNN or MKL as their size and the processor suggest.

use once_cell::sync::Lazy;
use torchscope_memory::Operation;
use torchscope_torch::{DType, Device, Operator, Primitive, Result, Tensor, blas};

use super::layer::is_worth_onednn;
use super::{Activation, Fused, Layer, Operands, gpu, is_float_vector};

pub(crate) static LINEAR: Primitive = Primitive {
    schema: "torchscope::linear(int kernel, Tensor input, Tensor? addend) -> Tensor",
    is_pure: true,
    body: |arguments| {
        let Operands { kernel, input, addend } = Operands::read(arguments)?;
        let headroom = kernel.layer.headroom() + super::padding::MOST_BYTES;
        Ok(Operation::with_headroom(headroom, || run(&kernel, &input, addend))?.into())
    },
};

/// MKL leaves AVX-512 unused on AMD's processors, and oneDNN does not.
static MKL_IS_HELD_BACK: Lazy<bool> = Lazy::new(|| {
    const AUTHENTIC_AMD: u32 = u32::from_le_bytes(*b"Auth");
    std::arch::x86_64::__cpuid(0).ebx == AUTHENTIC_AMD && is_x86_feature_detected!("avx512f")
});

/// With fewer elements than this going in and out, the views that `aten::linear` makes are a good
/// part of its time, and it would copy the bias on one thread too.
const FEW_ELEMENTS: i64 = 1 << 15;

/// MKL packs the weight anew in every call, which few rows cannot pay for.
fn prefers_onednn(rows: i64, weights: i64) -> bool {
    if !is_worth_onednn(weights) {
        false
    } else if *MKL_IS_HELD_BACK {
        rows.saturating_mul(weights) >= 1 << 20
    } else {
        rows <= 512 && (rows >= 8 || weights >= 1 << 19)
    }
}

fn run(kernel: &Fused, input: &Tensor, addend: Option<Tensor>) -> Result<Tensor> {
    let (layer, addend) = (&*kernel.layer, addend.as_ref());
    let (outputs, inputs) = (layer.sizes[0], layer.sizes[1]);
    let fits = input.is_float_on(layer.device)
        && input.sizes()?.last() == Some(&inputs)
        && input.element_count()? > 0
        // The model may have changed its bias in place.
        && layer.bias.as_ref().is_none_or(|bias| is_float_vector(bias, outputs, layer.device));
    if !fits {
        return kernel.finish(with_pytorch(layer, input, &layer.float_weight()?)?, addend);
    }
    // Fusing a sum saves no time, and an activation that follows one must wait for it.
    let fused = kernel.activation.filter(|activation| addend.is_none() && !activation.hides_nan());
    let rows = input.element_count()? as i64 / inputs;
    let mut sizes = input.sizes()?.to_vec();
    sizes.splice(sizes.len() - 1.., [outputs]);
    if layer.device.is_cuda() {
        return kernel.finish(gpu::linear(layer, input, &sizes)?, addend);
    }
    let spare = if layer.may_use_onednn() {
        layer.padding.spare_rows(rows, outputs.max(inputs))
    } else {
        0
    };
    let output = if spare > 0 && layer.weight.if_unpacked().is_none() {
        let matrix = input.f_reshape([rows, inputs])?;
        let padded = tch::Tensor::f_cat(&[&matrix, &matrix.f_narrow(0, 0, spare)?], 0)?.into();
        let product = multiply(layer, &padded, rows + spare, &[rows + spare, outputs], fused)?;
        // A copy, so that a result holds no more storage than it would under NONE.
        Tensor::from(product.f_narrow(0, 0, rows)?.f_view(&sizes[..])?).duplicate()?
    } else {
        multiply(layer, input, rows, &sizes, fused)?
    };
    if fused.is_some() { Ok(output) } else { kernel.finish(output, addend) }
}

/// The layer's output, of these `sizes`, after `activation`.
fn multiply(
    layer: &Layer,
    input: &Tensor,
    rows: i64,
    sizes: &[i64],
    activation: Option<Activation>,
) -> Result<Tensor> {
    let (outputs, inputs) = (layer.sizes[0], layer.sizes[1]);
    layer.weight.run(layer, &[rows], prefers_onednn(rows, outputs * inputs), true, |weight| {
        if weight.is_mkldnn() {
            Ok(with_onednn(layer, input, weight, activation)?.f_view(sizes)?.into())
        } else if rows.saturating_mul(outputs.max(inputs)) < FEW_ELEMENTS
            && input.is_contiguous_on_cpu()
        {
            Activation::apply(activation, with_blas(layer, input, weight, sizes)?)
        } else {
            Activation::apply(activation, with_pytorch(layer, input, weight)?)
        }
    })
}

fn with_pytorch(layer: &Layer, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
    Ok(input.f_linear(weight, layer.bias.as_deref())?.into())
}

fn with_blas(layer: &Layer, input: &Tensor, weight: &Tensor, sizes: &[i64]) -> Result<Tensor> {
    let mut output = Tensor::empty(sizes, DType::FLOAT32, Device::CPU)?;
    let values = output.elements_mut()?;
    match layer.bias.as_ref().map(Tensor::to_vec).transpose()? {
        Some(bias) => values.chunks_mut(bias.len()).for_each(|row| row.copy_from_slice(&bias)),
        None => values.fill(0.0),
    }
    blas::add_product(values, input, weight, layer.sizes[1] as usize)?;
    Ok(output)
}

fn with_onednn(
    layer: &Layer,
    input: &Tensor,
    weight: &Tensor,
    activation: Option<Activation>,
) -> Result<Tensor> {
    static POINTWISE: Operator = Operator::new("mkldnn::_linear_pointwise");
    let matrix: Tensor = input.f_reshape([-1, layer.sizes[1]])?.into();
    let operands = [matrix.into(), weight.into(), layer.bias.as_ref().into()];
    POINTWISE.tensor(operands.into_iter().chain(Activation::post_op(activation)?))
}
