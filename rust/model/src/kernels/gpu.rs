//! Convolutions on cuDNN and linear layers on cuBLAS, in the dtype that their weight is kept in.

use std::sync::atomic::Ordering::Relaxed;

use torchscope_torch::{DType, Kind, Operator, Result, Tensor};

use super::{Activation, Fused, Geometry, Layer, Layout, magnitude};

/// cuDNN counts elements in 32 bits. PyTorch's own convolution splits a larger batch.
const MOST_FUSED_ELEMENTS: i64 = i32::MAX as i64;

/// One call's operands, which the layer has accepted.
pub(super) struct Convolution<'c> {
    pub kernel: &'c Fused,
    pub geometry: &'c Geometry,
    pub input: &'c Tensor,
    pub addend: Option<&'c Tensor>,
    /// Whether the addend is absent, or an image of floats with the output's sizes.
    pub can_fuse_sum: bool,
    pub output_sizes: [i64; 4],
}

impl Convolution<'_> {
    /// Returns the output, and a bound on its magnitude before the activation.
    pub fn run(&self) -> Result<(Tensor, f64)> {
        let Self { kernel, geometry, .. } = *self;
        let layer = &*kernel.layer;
        let (weight, bias) = (layer.weight.unpacked(layer)?, layer.bias_for_kernel());
        let output_dtype =
            if kernel.feeds_only_convolutions.load(Relaxed) { layer.dtype } else { DType::FLOAT32 };

        // cuDNN changes the layout on both sides faster than we could.
        if kernel.stands_alone.load(Relaxed) && !self.input.suggests_channels_last() {
            let input = self.input.in_dtype(layer.dtype)?;
            let output = geometry.convolve(&input, &Layout::Contiguous.restore(weight)?, bias)?;
            return Ok((
                kernel.finish(output.in_dtype(output_dtype)?, self.addend)?,
                f64::INFINITY,
            ));
        }

        let input = self.input.as_channels_last(layer.dtype)?;
        let bound = match self.has_fused_kernel()? {
            true => magnitude::bound(kernel, &input, self.addend)?,
            false => f64::INFINITY,
        };
        let output = match magnitude::is_safe(bound).then(|| self.with_relu(&input, &weight, bias))
        {
            Some(Ok(output)) => output.in_dtype(output_dtype)?,
            Some(Err(error)) if error.kind != Kind::Execution => return Err(error),
            // cuDNN has no fused engine for some shapes.
            _ => {
                let output = geometry.convolve(&input, &weight, bias)?;
                kernel.finish(output.in_dtype(output_dtype)?, self.addend)?
            }
        };
        Ok((output, bound))
    }

    fn has_fused_kernel(&self) -> Result<bool> {
        let fits = |sizes: &[i64]| {
            sizes.iter().fold(1_i64, |all, &size| all.saturating_mul(size)) <= MOST_FUSED_ELEMENTS
        };
        Ok(self.kernel.activation == Some(Activation::Relu)
            && self.can_fuse_sum
            && self.geometry.groups == 1
            && fits(self.input.sizes()?)
            && fits(&self.output_sizes))
    }

    /// One kernel for the convolution, the bias, the sum and the ReLU. It turns NaN into 0.
    fn with_relu(&self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        static RELU: Operator = Operator::new("aten::cudnn_convolution_relu");
        static ADD_RELU: Operator = Operator::new("aten::cudnn_convolution_add_relu");
        let [padding, stride, dilation, groups] = self.geometry.arguments();
        let (first, last) =
            ([input.into(), weight.into()], [bias.into(), stride, padding, dilation, groups]);
        match self.addend {
            None => RELU.tensor(first.into_iter().chain(last)),
            Some(addend) => {
                let sum = [addend.as_channels_last(input.dtype())?.into(), 1_i64.into()];
                ADD_RELU.tensor(first.into_iter().chain(sum).chain(last))
            }
        }
    }
}

/// The float32 output, of these `sizes`, of a layer whose weight is bfloat16.
pub(super) fn linear(layer: &Layer, input: &Tensor, sizes: &[i64]) -> Result<Tensor> {
    static PRODUCT: Operator = Operator::new("aten::mm.dtype");
    let rows: Tensor = input.in_dtype(layer.dtype)?.f_reshape([-1, layer.sizes[1]])?.into();
    let columns: Tensor = layer.weight.unpacked(layer)?.f_tr()?.into();
    let mut output =
        PRODUCT.tensor([rows.into(), columns.into(), i64::from(DType::FLOAT32.0).into()])?;
    if let Some(bias) = &layer.bias {
        drop(output.f_add_(bias)?);
    }
    Ok(output.f_view(sizes)?.into())
}
