//! A `tch` tensor that threads can share, with the facts that `tch` lacks.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};

use cxx::UniquePtr;

use crate::bridge::{self, IValue, RawTensor};
use crate::storage::StorageView;
use crate::{DType, Device, Result, bail};

/// Keeps memory that a tensor borrows valid until it is dropped.
pub type Lender = Box<dyn Send>;

pub struct Tensor(tch::Tensor);

// SAFETY: libtorch counts references atomically, and allows concurrent reads of a tensor. Its
// shape and storage never change while it is shared: models get an `alias`, on a storage that
// cannot be resized. Threads that write the same elements get unspecified values and no worse.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// An uninitialised row-major tensor.
    pub fn empty(sizes: &[i64], dtype: DType, device: Device) -> Result<Self> {
        Ok(Self::own(bridge::empty(sizes, dtype.0, device.0)?))
    }

    /// A row-major tensor on memory that is not ours. `lender` is dropped with its last view.
    ///
    /// # Safety
    /// `data` is aligned and valid for reading and writing all elements while `lender` lives.
    pub unsafe fn borrow(
        data: *mut u8,
        sizes: &[i64],
        dtype: DType,
        lender: Lender,
    ) -> Result<Self> {
        fn give_back(lender: usize) {
            // SAFETY: this is the box that is leaked below, and C++ passes it once.
            drop(unsafe { Box::from_raw(ptr::with_exposed_provenance_mut::<Lender>(lender)) });
        }
        let lender = Box::into_raw(Box::new(lender)).expose_provenance();
        // SAFETY: by the caller's promise; C++ calls `give_back` once, whether or not it succeeds.
        Ok(Self::own(unsafe { bridge::borrow(data, sizes, dtype.0, lender, give_back) }?))
    }

    /// The tensor that Python makes of a number, which counts for less in choosing a result's dtype.
    pub fn wrapped_number(number: &IValue) -> Result<Self> {
        Ok(Self::own(bridge::wrapped_number(number)?))
    }

    pub fn storage_offset(&self) -> Result<i64> {
        Ok(bridge::storage_offset(self.raw())?)
    }

    pub(crate) fn own(raw: UniquePtr<RawTensor>) -> Self {
        // SAFETY: a `C_tensor` is an `at::Tensor` from `new`, and `from_ptr` takes ownership.
        Self(unsafe { tch::Tensor::from_ptr(raw.into_raw().cast()) })
    }

    pub(crate) fn raw(&self) -> &RawTensor {
        // SAFETY: a `C_tensor` is an `at::Tensor`, and lives as long as `self`.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// The same storage under a shape that can change without changing this one's.
    pub fn alias(&self) -> Result<Self> {
        Ok(Self::own(bridge::alias(self.raw())?))
    }

    /// Makes every reference to this tensor see `data` instead.
    ///
    /// # Safety
    /// No other thread is using this tensor, and nothing borrows its sizes or memory, through any
    /// reference to it.
    pub unsafe fn replace_data(&self, data: &Self) -> Result<()> {
        Ok(bridge::set_data(self.raw(), data.raw())?)
    }

    /// Fails for a nested tensor.
    pub fn sizes(&self) -> Result<&[i64]> {
        Ok(bridge::sizes(self.raw())?)
    }

    /// The sizes, the strides and the offset in its storage, of a tensor whose values are in host memory.
    pub fn host_geometry(&self) -> Option<(&[i64], &[i64], i64)> {
        let raw = self.raw();
        (self.device() == Device::CPU && self.is_strided() && bridge::is_resolved(raw))
            .then_some(())?;
        Some((self.sizes().ok()?, bridge::strides(raw).ok()?, self.storage_offset().ok()?))
    }

    pub fn element_count(&self) -> Result<usize> {
        let product = self.sizes()?.iter().fold(1_i64, |product, &size| product.wrapping_mul(size));
        Ok(usize::try_from(product).unwrap_or(usize::MAX))
    }

    pub fn dtype(&self) -> DType {
        DType(bridge::dtype(self.raw()))
    }

    pub fn device(&self) -> Device {
        Device(bridge::tensor_device(self.raw()))
    }

    /// Equal for references to the same tensor, while one of them lives.
    pub fn identity(&self) -> usize {
        bridge::tensor_identity(self.raw())
    }

    pub fn references(&self) -> usize {
        bridge::tensor_references(self.raw())
    }

    /// Whether this is an ordinary tensor: not sparse, nested, quantized or packed.
    pub fn is_strided(&self) -> bool {
        bridge::is_strided(self.raw())
    }

    pub fn is_compressed_sparse(&self) -> bool {
        bridge::is_compressed_sparse(self.raw())
    }

    /// Whether the elements lie in host memory in logical order.
    pub fn is_contiguous_on_cpu(&self) -> bool {
        self.device() == Device::CPU && self.is_row_major()
    }

    /// Whether the elements lie in logical order, on any device.
    pub fn is_row_major(&self) -> bool {
        self.is_strided() && bridge::is_row_major(self.raw())
    }

    pub fn is_cpu_float(&self) -> bool {
        self.dtype() == DType::FLOAT32 && self.device() == Device::CPU && self.is_strided()
    }

    /// Some bytes of a tensor that [`Self::is_contiguous_on_cpu`].
    pub fn memory(&self, bytes: Range<usize>) -> Result<Memory<'_>> {
        let all = self.all_memory()?;
        assert!(bytes.start <= bytes.end && bytes.end <= all.len());
        // SAFETY: the offset is within the tensor's memory.
        let start = unsafe { all.cast::<u8>().add(bytes.start) };
        Ok(Memory(NonNull::slice_from_raw_parts(start, bytes.len()), PhantomData))
    }

    fn all_memory(&self) -> Result<NonNull<[u8]>> {
        if !self.is_contiguous_on_cpu() {
            bail!(Internal, "the tensor is not contiguous in host memory");
        }
        let len = self.element_count()? * self.dtype().size()?;
        // An empty tensor has no address, and an aligned one serves every element type.
        let data =
            NonNull::new(bridge::data(self.raw())?).unwrap_or(NonNull::<u128>::dangling().cast());
        Ok(NonNull::slice_from_raw_parts(data, len))
    }

    /// A copy of the elements of a tensor that [`Self::is_contiguous_on_cpu`], as `T`s of the same size.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let elements = self.typed_memory::<T>()?;
        // SAFETY: each index is within the memory, and any bits are a valid `T`.
        Ok((0..elements.len()).map(|at| unsafe { elements.cast::<T>().add(at).read() }).collect())
    }

    /// All of its storage, which is nothing unless that is in host memory.
    pub fn storage_memory(&self) -> Memory<'_> {
        let whole = self.storage().filter(|_| self.device() == Device::CPU).and_then(|storage| {
            let start = NonNull::new(bridge::storage_data(self.raw()).ok()?.cast_mut())?;
            Some(NonNull::slice_from_raw_parts(start, storage.bytes()))
        });
        let nothing = NonNull::slice_from_raw_parts(NonNull::<u128>::dangling().cast(), 0);
        Memory(whole.unwrap_or(nothing), PhantomData)
    }

    /// All of its storage in host memory, as `T`s. Fails if anything else can reach that.
    pub fn elements_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        let elements = self.storage_memory().as_elements().filter(|_| self.is_sole_owner(1));
        let Some(mut elements) = elements else {
            bail!(Internal, "the tensor's elements are shared")
        };
        // SAFETY: the only way to the memory is through `self`, and any bits are a valid `T`.
        Ok(unsafe { elements.as_mut() })
    }

    /// Whether the storage has no other view, and this tensor at most `references` references.
    pub fn is_sole_owner(&self, references: usize) -> bool {
        self.references() <= references
            && self.storage().is_some_and(|storage| storage.references() == 1 && storage.is_ours())
    }

    pub(crate) fn typed_memory<T: Element>(&self) -> Result<NonNull<[T]>> {
        let memory = self.all_memory()?;
        if self.dtype().size()? != size_of::<T>() || !memory.cast::<T>().is_aligned() {
            bail!(Internal, "the tensor's elements are of another size");
        }
        Ok(NonNull::slice_from_raw_parts(memory.cast(), memory.len() / size_of::<T>()))
    }

    pub fn storage(&self) -> Option<StorageView<'_>> {
        bridge::has_storage(self.raw()).then(|| StorageView(self.raw()))
    }
}

/// Bytes of a live tensor. Its other views may write to them, so they never become a Rust slice.
#[derive(Clone, Copy)]
pub struct Memory<'t>(pub(crate) NonNull<[u8]>, pub(crate) PhantomData<&'t Tensor>);

impl Memory<'_> {
    /// Valid for reading and writing while this lives, and aligned to the tensor's elements.
    pub fn as_ptr(self) -> NonNull<[u8]> {
        self.0
    }

    /// The same as whole `T`s, if it is aligned for them.
    pub fn as_elements<T: Element>(self) -> Option<NonNull<[T]>> {
        let start = self.0.cast::<T>();
        start
            .is_aligned()
            .then(|| NonNull::slice_from_raw_parts(start, self.0.len() / size_of::<T>()))
    }

    /// Turns every byte that is not 0 into 1, as libtorch's kernels expect of a bool.
    pub fn normalize_bools(self) {
        for at in 0..self.0.len() {
            // SAFETY: the index is within the memory.
            unsafe {
                let byte = self.0.cast::<u8>().add(at);
                byte.write(byte.read().min(1));
            }
        }
    }
}

/// A type for which every bit pattern is valid.
pub trait Element: Copy {}
impl Element for u8 {}
impl Element for f32 {}
impl Element for f64 {}
impl Element for i64 {}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        Self::own(bridge::share(self.raw()))
    }
}

impl Deref for Tensor {
    type Target = tch::Tensor;

    fn deref(&self) -> &tch::Tensor {
        &self.0
    }
}

impl DerefMut for Tensor {
    fn deref_mut(&mut self) -> &mut tch::Tensor {
        &mut self.0
    }
}

impl From<tch::Tensor> for Tensor {
    fn from(tensor: tch::Tensor) -> Self {
        Self(tensor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_are_lent_only_while_nothing_else_can_reach_them() {
        let mut tensor = Tensor::empty(&[2], DType::FLOAT32, Device::CPU).unwrap();
        for share in [Tensor::clone, |tensor: &Tensor| tensor.alias().unwrap()] {
            let other = share(&tensor);
            assert!(tensor.elements_mut::<f32>().is_err());
            drop(other);
            tensor.elements_mut().unwrap().fill(1.5_f32);
        }
        assert_eq!(tensor.to_vec::<f32>().unwrap(), [1.5, 1.5]);
    }
}
