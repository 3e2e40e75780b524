//! Host memory that becomes a tensor only if libtorch has to see it.
//!
//! Most results of a kernel are read by the next kernel and then freed. Making a tensor of each
//! would take longer than computing a small one.

use std::marker::PhantomData;
use std::ptr::NonNull;

use once_cell::sync::OnceCell;

use crate::{DType, Element, Memory, Result, Tensor, bridge, runtime};

pub struct LazyTensor {
    /// Ours to free until there is a tensor, and meaningless from then on.
    block: NonNull<[u8]>,
    tensor: OnceCell<Tensor>,
}

// SAFETY: it owns the block as a `Box` would, and shares it only as a `Tensor` shares its memory.
unsafe impl Send for LazyTensor {}
// SAFETY: as above.
unsafe impl Sync for LazyTensor {}

impl LazyTensor {
    /// Has `fill` write `count` new elements. `None` if that fails or a limit refuses them.
    pub fn filled<T: Element>(
        count: usize,
        fill: impl FnOnce(&mut [T]) -> Option<()>,
    ) -> Option<Self> {
        let bytes = count.checked_mul(size_of::<T>())?;
        let start = runtime::allocate_storage(bytes, || true)?;
        let new =
            Self { block: NonNull::slice_from_raw_parts(start, bytes), tensor: OnceCell::new() };
        // SAFETY: the block is new and aligned, and any bits are a valid `T`.
        fill(unsafe { NonNull::slice_from_raw_parts(start.cast(), count).as_mut() })?;
        Some(new)
    }

    /// All of its storage.
    pub fn memory(&self) -> Memory<'_> {
        self.tensor.get().map_or(Memory(self.block, PhantomData), Tensor::storage_memory)
    }

    /// The tensor, which gets this shape and dtype if it has yet to be made. They must fit the memory.
    pub fn force(&self, sizes: &[i64], strides: &[i64], dtype: DType) -> Result<&Tensor> {
        self.tensor.get_or_try_init(|| {
            let (start, bytes) = (self.block.as_ptr().cast(), self.block.len());
            // SAFETY: the block is from libtorch's allocator, and changes hands only on success.
            Ok(Tensor::own(unsafe { bridge::adopt(start, bytes, sizes, strides, dtype.0) }?))
        })
    }

    /// The tensor, if it has been made.
    pub fn get(&self) -> Option<&Tensor> {
        self.tensor.get()
    }
}

impl From<Tensor> for LazyTensor {
    fn from(tensor: Tensor) -> Self {
        let block = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
        Self { block, tensor: tensor.into() }
    }
}

impl Drop for LazyTensor {
    fn drop(&mut self) {
        if self.tensor.get().is_none() {
            // SAFETY: the block came from our heap, and no tensor has taken it.
            unsafe { torchscope_memory::free(self.block.cast()) }
        }
    }
}

#[cfg(test)]
mod tests {
    use torchscope_memory::Operation;

    use super::*;

    fn six_floats() -> LazyTensor {
        runtime::install(|| ());
        let count = |floats: &mut [f32]| {
            floats.copy_from_slice(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
            Some(())
        };
        LazyTensor::filled(6, count).unwrap()
    }

    #[test]
    fn the_tensor_takes_over_the_same_memory() {
        let (outcome, retained) = Operation::measure(|| {
            let lazy = six_floats();
            let before = lazy.memory().as_ptr();
            let tensor = lazy.force(&[2, 3], &[1, 2], DType::FLOAT32).unwrap().clone();
            assert_eq!(lazy.memory().as_ptr(), before);
            tensor
        });
        assert_eq!(retained, 24);
        assert_eq!(outcome.value.double_value(&[1, 2]), 5.0);
        assert!(outcome.value.is_sole_owner(1));
    }

    #[test]
    fn the_memory_is_freed_whatever_becomes_of_it() {
        let (_, retained) = Operation::measure(|| {
            drop(six_floats());
            assert!(six_floats().force(&[6], &[1], DType::FLOAT32).is_ok());
            assert!(six_floats().force(&[7], &[1], DType::FLOAT32).is_err());
            assert!(LazyTensor::filled::<f32>(6, |_| None).is_none());
        });
        assert_eq!(retained, 0);
    }
}
