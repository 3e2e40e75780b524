//! An image between two steps on a GPU.
//!
//! cuDNN is fastest on channels-last memory, so a convolution leaves its result that way, and perhaps in
//! bfloat16. It stands for a row-major float32 tensor, which is made only if something else needs it.

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use torchscope_torch::{DType, MemoryFormat, Result, Tensor};

pub(super) struct Image {
    /// It has four dimensions.
    pub actual: Tensor,
    /// No element is larger, or NaN. Infinity if that is not known.
    bound: Mutex<f64>,
    restored: OnceCell<Tensor>,
}

impl Image {
    pub fn new(actual: Tensor, bound: f64) -> Self {
        Self { actual, bound: bound.into(), restored: OnceCell::new() }
    }

    pub fn bound(&self) -> f64 {
        *self.bound.lock()
    }

    /// Replaces each bound with the largest magnitude itself. It waits for the GPU once.
    pub fn measure(images: &[&Self]) -> Result<()> {
        let tensors: Vec<_> = images.iter().map(|image| image.actual.clone()).collect();
        for (image, largest) in images.iter().zip(Tensor::largest_magnitudes(&tensors)?) {
            *image.bound.lock() = largest;
        }
        Ok(())
    }

    /// The tensor that PyTorch would have. It is the same one each time.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let restore = || self.actual.copied_as(DType::FLOAT32, MemoryFormat::RowMajor);
        self.restored.get_or_try_init(restore).cloned()
    }
}
