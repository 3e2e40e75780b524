//! The memory that a tensor and its views share.

use cxx::UniquePtr;

use crate::bridge::{self, RawTensor};

/// The storage behind a tensor that has one.
pub struct StorageView<'t>(pub(crate) &'t RawTensor);

impl StorageView<'_> {
    pub fn identity(&self) -> usize {
        bridge::storage_identity(self.0)
    }

    pub fn bytes(&self) -> usize {
        bridge::storage_bytes(self.0)
    }

    /// How many distinct tensors view it.
    pub fn references(&self) -> usize {
        bridge::storage_references(self.0)
    }

    /// Whether our CPU allocator made it.
    pub fn is_ours(&self) -> bool {
        bridge::storage_is_ours(self.0)
    }

    /// Whether libtorch's allocator for GPUs made it.
    pub fn is_from_gpu_cache(&self) -> bool {
        bridge::storage_is_from_gpu_cache(self.0)
    }

    pub fn watch(&self) -> WeakStorage {
        WeakStorage(bridge::watch_storage(self.0))
    }

    /// Resizing would move the data away under a thread that is reading it.
    pub fn forbid_resizing(&self) {
        bridge::forbid_resizing(self.0);
    }
}

/// Keeps a storage's identity from being reused, without keeping its memory.
pub struct WeakStorage(UniquePtr<bridge::WeakStorage>);

// SAFETY: libtorch counts weak references atomically.
unsafe impl Send for WeakStorage {}

impl WeakStorage {
    pub fn is_freed(&self) -> bool {
        bridge::is_freed(&self.0)
    }
}
