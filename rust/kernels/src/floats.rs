//! Memory as the kernels read and write it. Every access checks its bounds.
//!
//! These are not slices, because a model's other users may write to an input, and because the
//! threads of a team write to parts of one output that lie between each other.
#![allow(unsafe_code, reason = "the one place where kernels turn positions into addresses")]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;

use pulp::bytemuck::Pod;

use crate::isa::Isa;
use crate::vector::Vector;

/// Elements that can be read.
#[derive(Clone, Copy)]
pub struct Elements<'a, T> {
    start: *mut T,
    len: usize,
    memory: PhantomData<&'a [T]>,
}

pub type Floats<'a> = Elements<'a, f32>;

// SAFETY: no kernel takes an address or a length from an element without a check of the copy that it
// has read, so whatever another thread writes can change values and nothing else.
unsafe impl<T: Sync> Send for Elements<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Elements<'_, T> {}

impl<'a, T> From<&'a [T]> for Elements<'a, T> {
    fn from(all: &'a [T]) -> Self {
        Self { start: all.as_ptr().cast_mut(), len: all.len(), memory: PhantomData }
    }
}

impl<'a, T: Copy> Elements<'a, T> {
    /// # Safety
    /// The memory is aligned, and valid for reading while the result lives.
    pub unsafe fn from_raw(memory: NonNull<[T]>) -> Self {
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
    pub fn get(self, at: usize) -> T {
        // SAFETY: `part` has checked the bounds.
        unsafe { self.part(at, 1).start.read() }
    }

    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = T> {
        // SAFETY: each position is within the length.
        (0..self.len).map(move |at| unsafe { self.start.add(at).read() })
    }

    /// The same memory as elements of another type, for which it must be aligned.
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Elements<'a, U>
    where
        T: Pod,
    {
        let start = self.start.cast::<U>();
        assert!(start.is_aligned());
        Elements { start, len: self.len * size_of::<T>() / size_of::<U>(), memory: PhantomData }
    }
}

impl Floats<'_> {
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

/// Elements that a team writes. Each piece of work keeps to positions that no other touches.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a, T = f32>(Elements<'a, T>);

impl<'a, T> From<&'a mut [T]> for Output<'a, T> {
    fn from(all: &'a mut [T]) -> Self {
        Self(Elements { start: all.as_mut_ptr(), len: all.len(), memory: PhantomData })
    }
}

impl<'a, T: Copy> Output<'a, T> {
    #[inline(always)]
    pub fn part(self, at: usize, len: usize) -> Self {
        Self(self.0.part(at, len))
    }

    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        Self(self.0.skip(count))
    }

    #[inline(always)]
    pub fn set(self, at: usize, value: T) {
        // SAFETY: `part` has checked the bounds, and the memory was lent for writing.
        unsafe { self.part(at, 1).start.write(value) }
    }

    /// Stores values from the start on, until they or the room end.
    #[inline(always)]
    pub fn write(self, values: impl Iterator<Item = T>) {
        for (at, value) in (0..self.len).zip(values) {
            // SAFETY: the position is within the length, and the memory was lent for writing.
            unsafe { self.start.add(at).write(value) }
        }
    }

    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Output<'a, U>
    where
        T: Pod,
    {
        Output(self.0.cast())
    }
}

impl Output<'_> {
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

impl<'a, T> Deref for Output<'a, T> {
    type Target = Elements<'a, T>;

    #[inline(always)]
    fn deref(&self) -> &Elements<'a, T> {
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
