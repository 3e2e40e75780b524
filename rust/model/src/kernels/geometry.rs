//! How a two-dimensional convolution moves over its input.

use torchscope_torch::{Result, Tensor, Value};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Geometry {
    pub stride: [i64; 2],
    pub padding: [i64; 2],
    pub dilation: [i64; 2],
    pub groups: i64,
    /// `conv2d` takes an image with no batch axis, and the operators below it do not.
    pub batch_is_optional: bool,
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

    /// PyTorch's own convolution.
    pub(super) fn convolve(
        &self,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let Self { stride, padding, dilation, groups, batch_is_optional } = *self;
        let bias = bias.map(|bias| &**bias);
        let output = if batch_is_optional {
            input.f_conv2d(weight, bias, stride, padding, dilation, groups)
        } else {
            input.f_convolution(weight, bias, stride, padding, dilation, false, [0, 0], groups)
        };
        Ok(output?.into())
    }

    /// `None` if the input does not fit the weight or is empty.
    pub(super) fn output_sizes(&self, input: &[i64], weight: &[i64]) -> Option<[i64; 4]> {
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
