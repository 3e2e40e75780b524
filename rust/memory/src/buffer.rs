//! Counted memory for Rust code.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use crate::{Refusal, allocate, free};

/// Floats from the same heap as tensors, and under the same limits. Their first values are unspecified.
pub struct FloatBuffer(NonNull<[f32]>);

// SAFETY: it owns its floats, as a `Box` would.
unsafe impl Send for FloatBuffer {}
// SAFETY: as above.
unsafe impl Sync for FloatBuffer {}

impl FloatBuffer {
    pub fn new(len: usize) -> Result<Self, Refusal> {
        let block = allocate(len.saturating_mul(size_of::<f32>()), || true)?;
        Ok(Self(NonNull::slice_from_raw_parts(block.cast(), len)))
    }
}

impl Deref for FloatBuffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the block is ours and aligned, and any bits are a valid float.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for FloatBuffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as above.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for FloatBuffer {
    fn drop(&mut self) {
        // SAFETY: the block came from `allocate`, and no borrow of it is left.
        unsafe { free(self.0.cast()) }
    }
}
