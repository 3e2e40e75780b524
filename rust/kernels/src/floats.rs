//! Memory as the kernels read and write it. Every access checks its bounds.
//!
//! These are not slices, because a model's other users may write to an input, and because the
//! threads of a team write to parts of one output that lie between each other.
#![allow(unsafe_code, reason = "the one place where kernels turn positions into addresses")]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;

use crate::isa::Isa;
use crate::vector::Vector;

/// Floats that can be read.
#[derive(Clone, Copy)]
pub struct Floats<'a> {
    start: *mut f32,
    len: usize,
    memory: PhantomData<&'a [f32]>,
}

// SAFETY: no kernel takes an address or a length from a float, so whatever another thread writes
// can change values and nothing else.
unsafe impl Send for Floats<'_> {}
// SAFETY: as above.
unsafe impl Sync for Floats<'_> {}

impl<'a> From<&'a [f32]> for Floats<'a> {
    fn from(floats: &'a [f32]) -> Self {
        Self { start: floats.as_ptr().cast_mut(), len: floats.len(), memory: PhantomData }
    }
}

impl Floats<'_> {
    /// # Safety
    /// The memory is aligned, and valid for reading while the result lives.
    pub unsafe fn from_raw(memory: NonNull<[f32]>) -> Self {
        Self { start: memory.as_ptr().cast(), len: memory.len(), memory: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn part(self, at: usize, len: usize) -> Self {
        assert!(len <= self.len && at <= self.len - len, "a kernel went out of bounds");
        Self { start: self.start.wrapping_add(at), len, ..self }
    }

    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        self.part(count, self.len.wrapping_sub(count))
    }

    #[inline(always)]
    pub fn get(self, at: usize) -> f32 {
        // SAFETY: `part` has checked the bounds.
        unsafe { self.part(at, 1).start.read() }
    }

    /// The vector at a position. If `count` is less than a vector, the other lanes are 0.
    #[inline(always)]
    pub(crate) fn load<S: Isa>(self, simd: S, at: usize, count: usize) -> Vector<S> {
        // SAFETY: `part` has checked the bounds.
        let lanes = unsafe {
            if count >= S::LANES {
                self.part(at, S::LANES).start.cast::<S::f32s>().read_unaligned()
            } else {
                simd.load_first(self.part(at, count).start, count)
            }
        };
        Vector { simd, lanes }
    }

    #[inline(always)]
    pub(crate) fn address(self) -> *const f32 {
        self.start
    }
}

/// Floats that a team writes. Each piece of work keeps to positions that no other touches.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a>(Floats<'a>);

impl<'a> From<&'a mut [f32]> for Output<'a> {
    fn from(floats: &'a mut [f32]) -> Self {
        Self(Floats { start: floats.as_mut_ptr(), len: floats.len(), memory: PhantomData })
    }
}

impl Output<'_> {
    #[inline(always)]
    pub fn part(self, at: usize, len: usize) -> Self {
        Self(self.0.part(at, len))
    }

    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        Self(self.0.skip(count))
    }

    #[inline(always)]
    pub fn set(self, at: usize, value: f32) {
        // SAFETY: `part` has checked the bounds, and the memory was lent for writing.
        unsafe { self.part(at, 1).start.write(value) }
    }

    /// Stores a vector, or its first `count` lanes if that is less.
    #[inline(always)]
    pub fn store<S: Isa>(self, at: usize, count: usize, vector: Vector<S>) {
        // SAFETY: `part` has checked the bounds, and the memory was lent for writing.
        unsafe {
            if count >= S::LANES {
                self.part(at, S::LANES).start.cast::<S::f32s>().write_unaligned(vector.lanes);
            } else {
                vector.simd.store_first(self.part(at, count).start, count, vector.lanes);
            }
        }
    }
}

impl<'a> Deref for Output<'a> {
    type Target = Floats<'a>;

    #[inline(always)]
    fn deref(&self) -> &Floats<'a> {
        &self.0
    }
}

/// Room for floats on the stack, which is written before it is read.
#[repr(align(64))]
pub(crate) struct StackFloats<const LEN: usize>(MaybeUninit<[f32; LEN]>);

impl<const LEN: usize> StackFloats<LEN> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn output(&mut self) -> Output<'_> {
        Output(Floats { start: self.0.as_mut_ptr().cast(), len: LEN, memory: PhantomData })
    }
}
