//! A weight that has been packed for the kernels.

use std::sync::Arc;

use torchscope_kernels::{Context, Precision, Strided, Target, WeightShape, Weights};
use torchscope_memory::Operation;
use torchscope_torch::{Result, Tensor};

use super::array::{Array, stopped};
use super::layout::Layout;

/// How a layer reads its weight.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Packing {
    pub shape: WeightShape,
    /// In the original, for each field of the shape.
    pub strides: [usize; 5],
}

pub(super) struct PackedWeight {
    pub weights: Arc<Weights>,
    pub packing: Packing,
    /// Of the original.
    pub layout: Layout,
}

impl Packing {
    /// A matrix whose outputs are along `axis`.
    pub fn linear(weight: &Layout, axis: usize) -> Option<Self> {
        let Layout { sizes, strides, .. } = weight;
        (weight.rank() == 2).then(|| Self {
            shape: WeightShape::linear(sizes[axis], sizes[1 - axis]),
            strides: [0, strides[axis], 0, 0, strides[1 - axis]],
        })
    }

    /// `None` if a value is not finite, or a limit is reached. Any precision but the full one is for a matrix.
    pub fn apply(
        &self,
        precision: Precision,
        context: &Context,
        weight: &Array,
    ) -> Option<Weights> {
        let from = Strided { data: weight.floats(), strides: &self.strides };
        Weights::round(context, self.shape, from, precision).ok()?
    }
}

impl PackedWeight {
    pub fn bytes(&self) -> usize {
        self.weights.bytes()
    }

    /// A new tensor with the original's values and strides.
    pub fn to_tensor(&self, context: &Context) -> Result<Tensor> {
        let unpack = |data: &mut [f32]| {
            self.weights.unpack(context, Target { data, strides: &self.packing.strides })
        };
        Array::compute(&self.layout, self.layout.clone(), unpack)
            .ok_or_else(stopped)?
            .to_tensor(context)
    }

    /// The same for one operator's use. It is the model's memory, so no scope's limit counts it.
    pub fn lend(&self, context: &Context) -> Result<Tensor> {
        Operation::exempt(|| self.to_tensor(context))
    }
}
