//! The activations that oneDNN can apply while it writes a layer's output.

use torchscope_torch::{Operator, Result, Stack, Tensor, Type, Value};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Activation {
    Relu,
    Clamp(f64, f64),
    LeakyRelu(f64),
    /// With the name of its approximation.
    Gelu(&'static str),
    Silu,
    Sigmoid,
    Tanh,
    HardSwish,
    HardSigmoid,
}

impl Activation {
    /// Whether oneDNN's form turns NaN into a number, which PyTorch's does not.
    pub(super) fn hides_nan(self) -> bool {
        matches!(self, Self::Relu | Self::Clamp(..) | Self::HardSigmoid)
            || self == Self::LeakyRelu(0.0)
    }

    /// A bound on the magnitude of its results, given one on its inputs.
    pub(super) fn bound(self, input: f64) -> f64 {
        match self {
            Self::Clamp(low, high) => input + low.abs().max(high.abs()),
            Self::LeakyRelu(slope) => input * slope.abs().max(1.0),
            _ => input + 1.0,
        }
    }

    /// The name, scalars and algorithm that libtorch's `mkldnn::` operators take.
    pub(super) fn post_op(activation: Option<Self>) -> Result<[Value; 3]> {
        let (name, scalars, algorithm): (_, &[f64], _) = match activation {
            None => ("none", &[], None),
            Some(Self::Relu) => ("relu", &[], None),
            Some(Self::Clamp(low, high)) => ("hardtanh", &[low, high], None),
            Some(Self::LeakyRelu(slope)) => ("leaky_relu", &[slope], None),
            Some(Self::Gelu(approximation)) => ("gelu", &[], Some(approximation)),
            Some(Self::Silu) => ("swish", &[], None),
            Some(Self::Sigmoid) => ("sigmoid", &[], None),
            Some(Self::Tanh) => ("tanh", &[], None),
            Some(Self::HardSwish) => ("hardswish", &[], None),
            Some(Self::HardSigmoid) => ("hardsigmoid", &[], None),
        };
        let scalars: Stack = scalars.iter().copied().collect();
        Ok([name.into(), Value::list(&Type::optional_number(), &scalars)?, algorithm.into()])
    }

    /// Applies PyTorch's own form, in place.
    pub(super) fn apply(activation: Option<Self>, mut tensor: Tensor) -> Result<Tensor> {
        static CLAMP: Operator = Operator::new("aten::hardtanh_");
        static LEAKY_RELU: Operator = Operator::new("aten::leaky_relu_");
        let same = match activation {
            None => return Ok(tensor),
            Some(Self::Clamp(low, high)) => {
                return CLAMP.tensor([tensor.into(), low.into(), high.into()]);
            }
            Some(Self::LeakyRelu(slope)) => {
                return LEAKY_RELU.tensor([tensor.into(), slope.into()]);
            }
            Some(Self::Relu) => tensor.f_relu_(),
            // A tensor in oneDNN's layout has no in-place form.
            Some(Self::Gelu(approximation)) if !tensor.is_strided() => tensor.f_gelu(approximation),
            Some(Self::Gelu(approximation)) => tensor.f_gelu_(approximation),
            Some(Self::Silu) => tensor.f_silu_(),
            Some(Self::Sigmoid) => tensor.f_sigmoid_(),
            Some(Self::Tanh) => tensor.f_tanh_(),
            Some(Self::HardSwish) => tensor.f_hardswish_(),
            Some(Self::HardSigmoid) => tensor.f_hardsigmoid_(),
        };
        Ok(same?.into())
    }
}
