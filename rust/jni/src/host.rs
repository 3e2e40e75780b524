//! Java's arrays and buffers as the other side of a tensor transfer.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use jni::objects::{JByteBuffer, JObject, JPrimitiveArray, TypeArray};
use jni::{JValue, jni_sig, jni_str};
use torchscope_runtime::transfer::{Direction, Host};
use torchscope_torch::{DType, Error, Kind, Memory, Tensor};

use crate::java::{Failure, Java, Result};

/// A `ByteBuffer` spans less than 2 GiB.
const WINDOW: usize = 1 << 30;

pub struct JavaData<'d, 'j, 'local> {
    pub java: &'d mut Java<'j, 'local>,
    pub data: &'d JObject<'local>,
    /// What `data` is: the ordinal of a `Data.Carrier`.
    pub carrier: i32,
    pub dtype: DType,
    pub direction: Direction,
}

impl Host for JavaData<'_, '_, '_> {
    type Error = Failure;

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn direction(&self) -> Direction {
        self.direction
    }

    fn copy(&mut self, memory: Memory, offset: usize) -> Result<()> {
        match self.carrier {
            0 => self.copy_booleans(memory, offset),
            1 => self.copy_array::<i8>(memory, offset),
            2 => self.copy_array::<i16>(memory, offset),
            3 => self.copy_array::<i32>(memory, offset),
            4 => self.copy_array::<i64>(memory, offset),
            5 => self.copy_array::<f32>(memory, offset),
            6 => self.copy_array::<f64>(memory, offset),
            _ => (0..memory.as_ptr().len())
                .step_by(WINDOW)
                .try_for_each(|done| self.copy_buffer(memory, done, offset)),
        }
    }
}

impl JavaData<'_, '_, '_> {
    /// Goes through a buffer, because a tensor's bytes need not be valid `bool`s.
    fn copy_booleans(&mut self, memory: Memory, offset: usize) -> Result<()> {
        let (env, bytes) = (&*self.java.env, memory.as_ptr());
        let mut buffer = [false; 4096];
        for done in (0..bytes.len()).step_by(buffer.len()) {
            let count = buffer.len().min(bytes.len() - done);
            let (flags, start) = (&mut buffer[..count], (offset + done) as i32);
            // SAFETY: Java derives the carrier from the array's own type, and the JVM checks the
            // bounds. The `count` bytes from `done` on are within the memory.
            unsafe {
                let array = JPrimitiveArray::<bool>::from_raw(env, self.data.as_raw());
                let first = bytes.cast::<u8>().add(done);
                if self.direction == Direction::FromHost {
                    array.get_region(env, start, flags)?;
                    first.as_ptr().copy_from(flags.as_ptr().cast(), count);
                } else {
                    (0..count).for_each(|at| flags[at] = first.add(at).read() != 0);
                    array.set_region(env, start, flags)?;
                }
            }
        }
        Ok(())
    }

    /// Any bits must be a valid `T`.
    fn copy_array<T: TypeArray>(&mut self, memory: Memory, offset: usize) -> Result<()> {
        let (env, memory) = (&*self.java.env, memory.as_ptr());
        let start = i32::try_from(offset / size_of::<T>()).unwrap_or(i32::MAX);
        let mut elements =
            NonNull::slice_from_raw_parts(memory.cast::<T>(), memory.len() / size_of::<T>());
        // SAFETY: Java derives the carrier from the array's own type, and the JVM checks the bounds.
        // The memory is aligned for the dtype, whose size is a multiple of `T`'s, and it is only
        // handed on to the JVM.
        unsafe {
            let array = JPrimitiveArray::<T>::from_raw(env, self.data.as_raw());
            match self.direction {
                Direction::FromHost => Ok(array.get_region(env, start, elements.as_mut())?),
                Direction::ToHost => Ok(array.set_region(env, start, elements.as_ref())?),
            }
        }
    }

    /// The JDK does the copy, since it knows every kind of buffer and segment, and whether one is still valid.
    fn copy_buffer(&mut self, memory: Memory, done: usize, offset: usize) -> Result<()> {
        let memory = memory.as_ptr();
        self.java.env.with_local_frame(2, |env| {
            // SAFETY: the window is within the memory, and `Native.copy` does not let it escape.
            let window = unsafe {
                env.new_direct_byte_buffer(
                    memory.cast::<u8>().add(done).as_ptr(),
                    WINDOW.min(memory.len() - done),
                )
            }?;
            let arguments = [
                JValue::Object(&window),
                JValue::Object(self.data),
                JValue::Long((offset + done) as i64),
                JValue::Byte(self.dtype.0),
                JValue::Bool(self.direction == Direction::FromHost),
            ];
            let signature = jni_sig!("(Ljava/nio/ByteBuffer;Ljava/lang/Object;JBZ)V");
            env.call_static_method(self.java.class, jni_str!("copy"), signature, &arguments)?;
            Ok(())
        })
    }
}

/// A tensor on the whole of a direct, writable buffer, which stays reachable while libtorch uses it.
pub fn wrap(java: &Java, buffer: &JByteBuffer, sizes: &[i64], dtype: DType) -> Result<Tensor> {
    let (data, capacity) =
        (java.env.get_direct_buffer_address(buffer)?, java.env.get_direct_buffer_capacity(buffer)?);
    let element = dtype.size()?;
    let bytes = sizes
        .iter()
        .try_fold(element, |bytes, &size| bytes.checked_mul(usize::try_from(size).ok()?));
    if bytes != Some(capacity) || !data.addr().is_multiple_of(element) {
        let message = format!(
            "The buffer's position is not aligned to its {element}-byte elements. Align it with \
             ByteBuffer.alignedSlice, or copy it with scope.tensor."
        );
        return Err(Error::new(Kind::Argument, message).into());
    }
    let lender = Box::new(java.env.new_global_ref(buffer)?);
    // SAFETY: size and alignment were checked, and the reference keeps the buffer's memory alive.
    Ok(unsafe { Tensor::borrow(data, sizes, dtype, lender) }?)
}
