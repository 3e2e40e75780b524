//! Tensor operations that `tch` lacks, or cannot report the failure of.
//!
//! An operator that takes a `tch::Scalar` panics if it fails, because dropping the scalar unwraps
//! the pending error. clippy.toml bars those.

use crate::{DType, Device, Operator, Result, Tensor, Value};

/// With libtorch's codes.
#[derive(Clone, Copy)]
pub enum MemoryFormat {
    RowMajor = 0,
    ChannelsLast = 2,
}

impl Tensor {
    /// A copy with a storage of its own.
    pub fn duplicate(&self) -> Result<Self> {
        static CLONE: Operator = Operator::new("aten::clone");
        CLONE.tensor([self.into(), Value::none()])
    }

    /// The same values in logical order, or this tensor if it has them so.
    pub fn row_major(&self) -> Result<Self> {
        static CONTIGUOUS: Operator = Operator::new("aten::contiguous");
        if !self.is_strided() {
            return Ok(self.clone());
        }
        CONTIGUOUS.tensor([self.into(), (MemoryFormat::RowMajor as i64).into()])
    }

    /// The same values in this dtype and format, or this tensor if it has them.
    pub fn converted(&self, dtype: DType, format: MemoryFormat) -> Result<Self> {
        self.convert(dtype, format, false)
    }

    /// The same, but always with a storage of its own, and the format's usual strides.
    pub fn copied_as(&self, dtype: DType, format: MemoryFormat) -> Result<Self> {
        self.convert(dtype, format, true)
    }

    fn convert(&self, dtype: DType, format: MemoryFormat, copy: bool) -> Result<Self> {
        static TO: Operator = Operator::new("aten::to.dtype");
        let (dtype, non_blocking) = (i64::from(dtype.0), false);
        TO.tensor([
            self.into(),
            dtype.into(),
            non_blocking.into(),
            copy.into(),
            (format as i64).into(),
        ])
    }

    /// The same values on another device, or this tensor if it is there.
    pub fn on_device(&self, device: Device) -> Result<Self> {
        static TO: Operator = Operator::new("aten::to.device");
        let (dtype, [non_blocking, copy]) =
            (i64::from(self.dtype().0), [false; 2].map(Value::from));
        TO.tensor([self.into(), device.into(), dtype.into(), non_blocking, copy, Value::none()])
    }

    /// Whether both have the same shape and values. NaN equals NaN here.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.sizes().ok() == other.sizes().ok()
            && self.f_allclose(other, 0.0, 0.0, true).unwrap_or(false)
    }

    pub fn is_all_finite(&self) -> Result<bool> {
        Ok(self.f_isfinite()?.f_all()?.f_int64_value(&[])? != 0)
    }

    pub fn has_true(&self) -> Result<bool> {
        Ok(self.f_any()?.f_int64_value(&[])? != 0)
    }

    /// The elements of a tensor of integers on any device, in logical order.
    pub fn integers(&self) -> Result<Vec<i64>> {
        if self.is_contiguous_on_cpu() && self.dtype() == DType::INT64 {
            return self.to_vec();
        }
        let on_host = self.f_to_device(tch::Device::Cpu)?.f_to_kind(tch::Kind::Int64)?;
        Self::from(on_host.f_contiguous()?).to_vec()
    }

    /// Whether this is an ordinary tensor of whole numbers.
    pub fn is_integers(&self) -> bool {
        self.is_strided() && (DType::UINT8.0..=DType::INT64.0).contains(&self.dtype().0)
    }

    /// For each tensor of integers, some of its values, among them the least and the most. It waits
    /// for a GPU once.
    pub fn extremes_of_integers(tensors: &[Self]) -> Result<Vec<Vec<i64>>> {
        /// Fetching this many takes less time than launching a reduction.
        const FEW: usize = 4096;
        let candidates = |tensor: &Self| match tensor.element_count()? {
            0..=FEW => Ok(tensor.f_reshape(-1)?),
            _ => tensor.least_and_most(),
        };
        let parts = tensors.iter().map(candidates).collect::<Result<Vec<_>>>()?;
        let mut values = joined(&parts)?.map_or(Ok(Vec::new()), |all| all.integers())?.into_iter();
        Ok(parts.iter().map(|part| values.by_ref().take(part.numel()).collect()).collect())
    }

    /// The least and the most of each tensor that is not empty, or NaN if it has one. It waits for
    /// a GPU once.
    pub fn extremes_of_reals(tensors: &[Self]) -> Result<Vec<f64>> {
        let filled = tensors.iter().filter(|tensor| tensor.numel() > 0);
        let parts = filled.map(Self::least_and_most).collect::<Result<Vec<_>>>()?;
        let Some(all) = joined(&parts)? else { return Ok(Vec::new()) };
        Self::from(all.f_to_device(tch::Device::Cpu)?.f_to_kind(tch::Kind::Double)?).to_vec()
    }

    /// The largest magnitude in each tensor, or infinity for one with NaN. None is empty. It waits for a
    /// GPU once.
    pub fn largest_magnitudes(tensors: &[Self]) -> Result<Vec<f64>> {
        let largest = |pair: &[f64]| match pair[0].is_nan() {
            true => f64::INFINITY,
            false => pair[0].abs().max(pair[1].abs()),
        };
        Ok(Self::extremes_of_reals(tensors)?.chunks(2).map(largest).collect())
    }

    fn least_and_most(&self) -> Result<tch::Tensor> {
        let (least, most) = self.in_memory_order()?.f_aminmax(None, false)?;
        Ok(tch::Tensor::f_stack(&[least, most], 0)?)
    }

    /// A view that is contiguous if any is. Reducing a tensor that is not would copy it first.
    fn in_memory_order(&self) -> Result<tch::Tensor> {
        let mut axes: Vec<i64> = (0..self.sizes()?.len() as i64).collect();
        let strides = self.stride();
        axes.sort_by_key(|&axis| -strides[axis as usize]);
        Ok(self.f_permute(axes)?)
    }

    /// The size of a dimension, which counts from the end if it is negative.
    pub fn size_along(&self, dim: i64) -> Option<i64> {
        let sizes = self.sizes().ok()?;
        let axis = if dim < 0 { dim + sizes.len() as i64 } else { dim };
        sizes.get(usize::try_from(axis).ok()?).copied()
    }
}

/// One vector of them all, on the GPU if any is there.
fn joined(vectors: &[tch::Tensor]) -> Result<Option<Tensor>> {
    let device = vectors.iter().map(tch::Tensor::device).find(|device| device.is_cuda());
    let moved = vectors.iter().map(|vector| vector.f_to_device(device.unwrap_or(tch::Device::Cpu)));
    let mut moved = moved.collect::<Result<Vec<_>, _>>()?;
    Ok(if moved.len() > 1 { Some(tch::Tensor::f_cat(&moved, 0)?) } else { moved.pop() }
        .map(Into::into))
}
