//! Two-dimensional convolution on oneDNN, with its residual sum and activation.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::{Activation, Fused, run_fused};
use crate::Result;
use crate::error::bail;
use crate::torch::{Operator, Primitive, Tensor, Value};

pub(crate) static CONVOLUTION: Primitive = Primitive {
    schema: "torchscope::convolution(int kernel, Tensor input, Tensor? addend) -> Tensor",
    is_pure: true,
    body: |arguments| run_fused(arguments, run),
};

/// Below this many multiplications, PyTorch's own kernel is done before oneDNN's has started.
const FEW_PRODUCTS: i64 = 1 << 19;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Geometry {
    pub stride: [i64; 2],
    pub padding: [i64; 2],
    pub dilation: [i64; 2],
    pub groups: i64,
}

impl Geometry {
    /// In the order of libtorch's `mkldnn::` operators.
    pub(super) fn arguments(&self) -> [Value; 4] {
        [
            self.padding[..].into(),
            self.stride[..].into(),
            self.dilation[..].into(),
            self.groups.into(),
        ]
    }

    /// `None` if the input does not fit the weight or is empty.
    fn output_sizes(&self, input: &[i64], weight: &[i64]) -> Option<[i64; 4]> {
        let (&[batch, channels, height, width], &[outputs, inputs, rows, columns]) =
            (input, weight)
        else {
            return None;
        };
        let size = |axis: usize, input: i64, kernel: i64| {
            let room =
                input.checked_add(2 * self.padding[axis])? - self.dilation[axis] * (kernel - 1) - 1;
            (input > 0 && room >= 0).then(|| room / self.stride[axis] + 1)
        };
        (batch > 0 && channels == inputs * self.groups).then_some([
            batch,
            outputs,
            size(0, height, rows)?,
            size(1, width, columns)?,
        ])
    }
}

thread_local! {
    /// Whether a convolution in this call has been given NaN, infinity or a value that could overflow.
    static HAS_SEEN_WILD_VALUE: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn begin_call() {
    HAS_SEEN_WILD_VALUE.set(false);
}

pub(super) fn is_tame(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & (value.abs() < 1e15))
}

fn screen(image: &Tensor) -> Result<()> {
    let in_memory_order: Tensor = image.f_permute([0, 2, 3, 1])?.into();
    if !is_tame(in_memory_order.elements()?) {
        HAS_SEEN_WILD_VALUE.set(true);
    }
    Ok(())
}

fn run(kernel: &Fused, input: &Tensor, addend: Option<Tensor>) -> Result<Tensor> {
    let layer = &*kernel.layer;
    let Some(geometry) = &layer.geometry else {
        bail!(Internal, "a linear layer ran as a convolution")
    };
    let output_sizes = input
        .is_cpu_float()
        .then(|| geometry.output_sizes(input.sizes().ok()?, &layer.sizes))
        .flatten();
    let Some(output_sizes) = output_sizes else {
        HAS_SEEN_WILD_VALUE.set(true);
        return with_pytorch(kernel, geometry, input, &layer.weight.plain(layer)?, addend.as_ref());
    };

    // Converting on both sides would cost more than the fused kernel saves.
    let stays_plain = kernel.stands_alone.load(Relaxed) && !input.suggests_channels_last();
    if stays_plain && let Some(weight) = layer.weight.if_plain() {
        return with_pytorch(kernel, geometry, input, &weight, addend.as_ref());
    }

    let input = input.in_layout(true)?;
    if !kernel.input_is_screened {
        screen(&input)?;
    }
    let addend_fits = addend.as_ref().is_none_or(|other| {
        other.is_cpu_float() && other.sizes().is_ok_and(|sizes| sizes == output_sizes)
    });
    let addend = match addend {
        Some(other) if addend_fits => Some(other.in_layout(true)?),
        other => other,
    };
    match &addend {
        Some(other) if addend_fits && !kernel.addend_is_screened => screen(other)?,
        Some(_) if !addend_fits => HAS_SEEN_WILD_VALUE.set(true),
        _ => {}
    }

    let products = output_sizes
        .iter()
        .chain(&layer.sizes[1..])
        .fold(1_i64, |all, &size| all.saturating_mul(size));
    let prefers_onednn = products >= FEW_PRODUCTS || geometry.groups > 1;
    let makes_output = !(addend_fits && addend.as_ref().is_some_and(is_spare));
    layer.weight.run(layer, input.sizes()?, prefers_onednn, makes_output, |weight| {
        if !prefers_onednn && !weight.is_mkldnn() {
            with_pytorch(kernel, geometry, &input, weight, addend.as_ref())
        } else if addend_fits {
            with_onednn(kernel, geometry, &input, weight, addend.as_ref())
        } else {
            kernel.finish(convolve(kernel, geometry, &input, weight, None)?, addend.as_ref())
        }
    })
}

/// If only the interpreter's stack and we refer to an addend, the sum can be written over it.
fn is_spare(addend: &Tensor) -> bool {
    addend.references() <= 2
        && addend.storage().is_some_and(|storage| storage.references() == 1 && storage.is_ours())
}

fn with_pytorch(
    kernel: &Fused,
    geometry: &Geometry,
    input: &Tensor,
    weight: &Tensor,
    addend: Option<&Tensor>,
) -> Result<Tensor> {
    let Geometry { stride, padding, dilation, groups } = *geometry;
    let output =
        input.f_conv2d(weight, kernel.layer.bias.as_deref(), stride, padding, dilation, groups)?;
    kernel.finish(output.into(), addend)
}

fn convolve(
    kernel: &Fused,
    geometry: &Geometry,
    input: &Tensor,
    weight: &Tensor,
    activation: Option<Activation>,
) -> Result<Tensor> {
    static POINTWISE: Operator = Operator::new("mkldnn::_convolution_pointwise");
    let operands = [input.into(), weight.into(), kernel.layer.bias.as_ref().into()];
    POINTWISE.tensor(
        operands.into_iter().chain(geometry.arguments()).chain(Activation::post_op(activation)?),
    )
}

fn with_onednn(
    kernel: &Fused,
    geometry: &Geometry,
    input: &Tensor,
    weight: &Tensor,
    addend: Option<&Tensor>,
) -> Result<Tensor> {
    static SUM: Operator = Operator::new("mkldnn::_convolution_pointwise.binary");
    static SUM_IN_PLACE: Operator = Operator::new("mkldnn::_convolution_pointwise_.binary");
    let fused = kernel.activation.filter(|&activation| {
        !(activation.hides_nan() && HAS_SEEN_WILD_VALUE.get())
            && (addend.is_none() || activation == Activation::Relu)
    });
    let output = match addend {
        None => convolve(kernel, geometry, input, weight, fused)?,
        Some(other) => {
            let (operator, images) = if is_spare(other) {
                (&SUM_IN_PLACE, [other, input])
            } else {
                (&SUM, [input, other])
            };
            let [name, scalars, algorithm] = Activation::post_op(fused)?;
            let name = if fused.is_some() { name } else { Value::none() };
            let operands = [
                images[0].into(),
                images[1].into(),
                weight.into(),
                kernel.layer.bias.as_ref().into(),
            ];
            let post_ops = ["add".into(), Value::none(), name, scalars, algorithm];
            operator.tensor(operands.into_iter().chain(geometry.arguments()).chain(post_ops))?
        }
    };
    Activation::apply(kernel.activation.filter(|_| fused.is_none()), output)
}
