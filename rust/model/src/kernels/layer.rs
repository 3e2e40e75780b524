//! The parameters of a convolution or a linear layer, shared by every place that uses them.

use torchscope_torch::{DType, Device, Operator, Result, Tensor, Value};

use super::Layout;
use super::fold::{Fold, Norm};
use super::geometry::Geometry;
use super::magnitude::Growth;
use super::packing::{Packer, Weight};
use super::padding::Padding;
use crate::footprint::{Footprint, Storage};

/// The arithmetic that a model's layers may use.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Full,
    /// On a GPU, where it gains.
    BFloat16,
}

/// A layer as a graph has it.
pub(crate) struct Parameters {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    /// `None` for a linear layer.
    pub geometry: Option<Geometry>,
    /// The batch norm that follows it.
    pub norm: Option<Norm>,
}

/// With fewer weights than this, converting a linear layer's input costs more than bfloat16 saves.
const FEW_WEIGHTS: usize = 1 << 16;

/// With fewer weights than this, starting oneDNN costs more than it can save.
pub(super) fn is_worth_onednn(weights: i64) -> bool {
    weights >= 1 << 17
}

pub(crate) struct Layer {
    pub(super) weight: Weight,
    pub(super) bias: Option<Tensor>,
    /// The bias in `dtype`, for a convolution that is not float32.
    rounded_bias: Option<Tensor>,
    pub(super) device: Device,
    /// What the weight is kept in. The file had it in float32.
    pub(super) dtype: DType,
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
    /// Whether the fused kernels can take this weight, and gain by it.
    pub fn suits(weight: &Tensor, geometry: Option<&Geometry>, precision: Precision) -> bool {
        let (device, count) = (weight.device(), weight.element_count().unwrap_or(0));
        let has_storage_to_itself = weight.storage().is_some_and(|storage| {
            storage.bytes() == count * size_of::<f32>()
                && (storage.is_ours() || storage.is_from_gpu_cache())
        });
        let fits = match (weight.sizes().unwrap_or_default(), geometry) {
            (&[_, _], None) if device.is_cuda() => {
                weight.is_row_major() && precision == Precision::BFloat16 && count >= FEW_WEIGHTS
            }
            (&[_, _], None) => weight.is_row_major(),
            (&[outputs, _, _, _], Some(geometry)) => {
                outputs % geometry.groups == 0
                    && (weight.is_row_major() || weight.suggests_channels_last())
            }
            _ => false,
        };
        fits && count > 0 && weight.is_float_on(device) && has_storage_to_itself
    }

    /// Takes the data out of the weight, which is left empty. `is_constant` says that the model
    /// never writes to its own tensors, without which the norm is not folded.
    ///
    /// # Safety
    /// As for [`Tensor::replace_data`] on the weight.
    #[allow(unsafe_code, reason = "passes its own precondition on")]
    pub unsafe fn take(
        parameters: Parameters,
        is_constant: bool,
        precision: Precision,
    ) -> Result<Self> {
        let Parameters { weight, bias, geometry, norm } = parameters;
        let (was_channels_last, device) = (weight.suggests_channels_last(), weight.device());
        let mut data = weight.alias()?.on_device(Device::CPU)?.in_layout(false)?;
        // SAFETY: by the caller's promise.
        unsafe { weight.replace_data(&Tensor::empty(&[0], DType::FLOAT32, device)?) }?;
        let norm = norm.filter(|_| is_constant);
        let folded = norm.map(|norm| Fold::apply(norm, &mut data, bias.as_ref()));
        let (fold, folded_bias) = folded.transpose()?.flatten().unzip();
        let (sizes, bias) = (data.sizes()?.to_vec(), folded_bias.or(bias));
        let growth = if is_constant && geometry.is_some() {
            let bias = bias.as_ref().map(Tensor::floats).transpose()?.unwrap_or_default();
            Growth::of(data.elements_mut()?, sizes[0] as usize, &bias)
        } else {
            Growth::UNKNOWN
        };

        let is_rounded = device.is_cuda() && precision == Precision::BFloat16;
        let dtype = if is_rounded { DType::BFLOAT16 } else { DType::FLOAT32 };
        if device.is_cuda() {
            data = data.in_dtype(dtype)?.on_device(device)?;
            data = Layout::dense(geometry.is_some()).restore(data)?;
        }
        let rounded_bias = bias.as_ref().filter(|_| is_rounded && geometry.is_some());
        Ok(Self {
            weight: Weight::new(data),
            rounded_bias: rounded_bias.map(|bias| bias.in_dtype(dtype)).transpose()?,
            bias,
            device,
            dtype,
            sizes,
            geometry,
            padding: Padding::default(),
            growth,
            fold,
            was_channels_last,
        })
    }

    pub(super) fn bias_for_kernel(&self) -> Option<&Tensor> {
        self.rounded_bias.as_ref().or(self.bias.as_ref())
    }

    /// The weight in float32 and one of PyTorch's layouts, as a temporary copy if it is not kept so.
    pub(super) fn float_weight(&self) -> Result<Tensor> {
        self.weight.unpacked(self)?.in_dtype(DType::FLOAT32)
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
            None => convolve(&self.in_original_layout(self.float_weight()?)?, self.bias.as_ref()),
        }
    }

    fn in_original_layout(&self, weight: Tensor) -> Result<Tensor> {
        Layout::dense(self.was_channels_last).restore(weight)
    }

    pub fn is_convolution(&self) -> bool {
        self.geometry.is_some()
    }

    pub fn may_use_onednn(&self) -> bool {
        self.is_convolution() || is_worth_onednn(self.sizes.iter().product())
    }

    pub fn has_folded_norm(&self) -> bool {
        self.fold.is_some()
    }

    pub fn was_channels_last(&self) -> bool {
        self.was_channels_last
    }

    /// A copy of the weight as the file had it, but for any rounding to bfloat16.
    pub fn original_weight(&self) -> Result<Tensor> {
        let mut copy = Tensor::empty(&self.sizes, DType::FLOAT32, Device::CPU)?;
        copy.f_copy_(&*self.weight.unpacked(self)?)?;
        self.fold.as_ref().map_or(Ok(()), |fold| fold.undo(&mut copy))?;
        self.in_original_layout(copy.on_device(self.device)?)
    }

    pub fn add_to(&self, footprint: &mut Footprint) {
        let weight = Storage { bytes: self.weight.bytes(), device: self.device, wrapped: false };
        footprint.0.insert(std::ptr::from_ref(self).addr(), weight);
        let tensors = [
            self.bias.as_ref(),
            self.rounded_bias.as_ref(),
            self.fold.as_ref().map(|fold| &fold.low_bits),
        ];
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
