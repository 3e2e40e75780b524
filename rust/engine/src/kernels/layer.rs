//! The parameters of a convolution or a linear layer, shared by every place that uses them.

use super::convolution::Geometry;
use super::fold::{Fold, Norm};
use super::magnitude::Growth;
use super::packing::{Packer, Weight};
use super::padding::Padding;
use super::{Layout, linear};
use crate::Result;
use crate::footprint::{Footprint, Storage};
use crate::torch::{DType, Device, Operator, Tensor, Value};

pub(crate) struct Layer {
    pub(super) weight: Weight,
    pub(super) bias: Option<Tensor>,
    /// The weight's sizes.
    pub(super) sizes: Vec<i64>,
    /// `None` for a linear layer.
    pub(super) geometry: Option<Geometry>,
    pub(super) padding: Padding,
    pub(super) growth: Growth,
    fold: Option<Fold>,
    was_channels_last: bool,
}

impl Layer {
    /// Whether the fused kernels can take this weight.
    pub fn suits(weight: &Tensor, geometry: Option<&Geometry>) -> bool {
        let has_storage_to_itself = || {
            let bytes = weight.element_count().unwrap_or(0) * size_of::<f32>();
            bytes > 0
                && weight
                    .storage()
                    .is_some_and(|storage| storage.bytes() == bytes && storage.is_ours())
        };
        let fits = match (weight.sizes().unwrap_or_default(), geometry) {
            (&[_, _], None) => weight.is_plain(),
            (&[outputs, _, _, _], Some(geometry)) => {
                outputs % geometry.groups == 0
                    && (weight.is_plain() || weight.suggests_channels_last())
            }
            _ => false,
        };
        fits && weight.is_cpu_float() && has_storage_to_itself()
    }

    /// Takes the data out of `weight`, which is left empty. `is_constant` says that the model never
    /// writes to its own tensors, without which `norm` is not folded.
    ///
    /// # Safety
    /// As for [`Tensor::replace_data`] on `weight`.
    #[allow(unsafe_code, reason = "passes its own precondition on")]
    pub unsafe fn take(
        weight: &Tensor,
        bias: Option<Tensor>,
        geometry: Option<Geometry>,
        norm: Option<Norm>,
        is_constant: bool,
    ) -> Result<Self> {
        let was_channels_last = weight.suggests_channels_last();
        let mut data = weight.alias()?.in_layout(false)?;
        // SAFETY: by the caller's promise.
        unsafe { weight.replace_data(&Tensor::empty(&[0], DType::FLOAT32, Device::CPU)?) }?;
        let norm = norm.filter(|_| is_constant);
        let folded = norm.map(|norm| Fold::apply(norm, &mut data, bias.as_ref()));
        let (fold, folded_bias) = folded.transpose()?.flatten().unzip();
        let (sizes, bias) = (data.sizes()?.to_vec(), folded_bias.or(bias));
        let growth = if is_constant && geometry.is_some() {
            let bias = bias.as_ref().map(Tensor::to_vec).transpose()?.unwrap_or_default();
            Growth::of(data.elements_mut()?, sizes[0] as usize, &bias)
        } else {
            Growth::UNKNOWN
        };
        let (weight, padding) = (Weight::new(data), Padding::default());
        Ok(Self { weight, bias, sizes, geometry, padding, growth, fold, was_channels_last })
    }

    /// What a call may use beyond its scope's limit while this layer runs. Whether the weight gets
    /// copied depends on earlier calls, and whether a request fits must not.
    pub(super) fn headroom(&self) -> usize {
        const SCRATCH: usize = 1 << 20;
        3 * self.weight.bytes() + SCRATCH
    }

    /// Gives `convolve` the weight and bias as the file had them, and applies any folded norm after.
    pub(super) fn run_unfolded(
        &self,
        convolve: impl FnOnce(&Tensor, Option<&Tensor>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match &self.fold {
            Some(fold) => fold.norm.apply(&convolve(&self.original_weight()?, fold.bias.as_ref())?),
            None => {
                convolve(&self.in_original_layout(self.weight.plain(self)?)?, self.bias.as_ref())
            }
        }
    }

    fn in_original_layout(&self, weight: Tensor) -> Result<Tensor> {
        Layout::dense(self.was_channels_last).restore(weight)
    }

    pub fn is_convolution(&self) -> bool {
        self.geometry.is_some()
    }

    pub fn may_use_onednn(&self) -> bool {
        self.is_convolution() || linear::may_use_onednn(self.sizes.iter().product())
    }

    pub fn has_folded_norm(&self) -> bool {
        self.fold.is_some()
    }

    pub fn was_channels_last(&self) -> bool {
        self.was_channels_last
    }

    /// A copy of the weight as the file had it.
    pub fn original_weight(&self) -> Result<Tensor> {
        let mut copy = Tensor::empty(&self.sizes, DType::FLOAT32, Device::CPU)?;
        copy.f_copy_(&*self.weight.plain(self)?)?;
        self.fold.as_ref().map_or(Ok(()), |fold| fold.undo(&mut copy))?;
        self.in_original_layout(copy)
    }

    pub fn add_to(&self, footprint: &mut Footprint) {
        let weight = Storage { bytes: self.weight.bytes(), device: Device::CPU, wrapped: false };
        footprint.0.insert(std::ptr::from_ref(self).addr(), weight);
        let tensors = [self.bias.as_ref(), self.fold.as_ref().map(|fold| &fold.low_bits)];
        tensors.into_iter().flatten().for_each(|tensor| footprint.add_tensor(tensor));
    }
}

impl Packer for Layer {
    fn pack(&self, plain: &Tensor, input: &[i64]) -> Result<Tensor> {
        static CONVOLUTION: Operator = Operator::new("mkldnn::_reorder_convolution_weight");
        static LINEAR: Operator = Operator::new("mkldnn::_reorder_linear_weight");
        match &self.geometry {
            Some(geometry) => CONVOLUTION.tensor(
                [plain.into()].into_iter().chain(geometry.arguments()).chain([input.into()]),
            ),
            None => LINEAR.tensor([plain.into(), input[0].into()]),
        }
    }

    fn unpack(&self, packed: &Tensor) -> Result<Tensor> {
        static TO_DENSE: Operator = Operator::new("aten::_to_dense");
        let dense = TO_DENSE.tensor([packed.into(), Value::none(), Value::none()])?;
        // Given channels-last weights, libtorch's oneDNN convolution need not copy them first.
        Tensor::from(dense.f_reshape(&self.sizes)?).in_layout(self.is_convolution())
    }
}
