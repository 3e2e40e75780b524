//! Reads a step's tensors, and keeps the copies of weights that are prepared at load.

use std::collections::HashMap;
use std::sync::Arc;

use torchscope_torch::{DType, Device, Result, Tensor};

use crate::footprint::Footprint;
use crate::plan::call::Call;
use crate::plan::image::Image;
use crate::plan::item::Item;

/// Sums of values up to this size cannot overflow, whatever algorithm cuDNN picks.
pub(super) const MODERATE: f64 = 1e30;

/// An ordinary float32 tensor that is not empty.
pub(super) fn floats(call: Call, item: &Item) -> Option<Tensor> {
    let tensor = item.to_value(call.context()).ok()?.as_tensor()?;
    (tensor.dtype() == DType::FLOAT32 && tensor.is_strided() && tensor.numel() > 0)
        .then_some(tensor)
}

/// Whether it has the strides of a new tensor. PyTorch then gives results those strides too.
pub(super) fn has_plain_strides(tensor: &Tensor) -> bool {
    let mut next = 1;
    let mut axes = tensor.size().into_iter().zip(tensor.stride()).rev();
    axes.all(|(size, stride)| stride == std::mem::replace(&mut next, stride.saturating_mul(size)))
}

/// An image on this device that is row-major in PyTorch.
pub(super) fn image(call: Call, item: &Item, device: Device) -> Option<Arc<Image>> {
    let image = match item {
        Item::Image(image) if image.actual.numel() > 0 => image.clone(),
        _ => {
            let tensor =
                floats(call, item).filter(|own| own.dim() == 4 && has_plain_strides(own))?;
            Arc::new(Image::new(tensor, f64::INFINITY))
        }
    };
    (image.actual.device() == device).then_some(image)
}

pub(super) struct Copies {
    /// What layers multiply in.
    pub dtype: DType,
    changing: Option<Footprint>,
    /// By what each was made from, so that a layer which is called twice is copied once.
    made: HashMap<Vec<usize>, Vec<Tensor>>,
}

impl Copies {
    pub fn new(dtype: DType, changing: Option<Footprint>) -> Self {
        Self { dtype, changing, made: HashMap::new() }
    }

    /// An argument that is the same in every call.
    pub fn constant(&self, call: Call, name: &str) -> Option<Tensor> {
        let changing = self.changing.as_ref()?;
        floats(call, call.item(name)?).filter(|tensor| !changing.contains(tensor))
    }

    pub fn share(
        &mut self,
        origin: Vec<usize>,
        make: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<&[Tensor]> {
        if !self.made.contains_key(&origin) {
            self.made.insert(origin.clone(), make()?);
        }
        Ok(&self.made[&origin])
    }

    pub fn footprint(&self) -> Footprint {
        let mut footprint = Footprint::default();
        self.made.values().flatten().for_each(|copy| footprint.add_tensor(copy));
        footprint
    }
}
