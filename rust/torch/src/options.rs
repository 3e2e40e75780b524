//! A tensor's dtype and device.

use std::fmt;

use crate::{Result, bridge};

/// libtorch's `ScalarType` code. `tch::Kind` lacks several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DType(pub i8);

impl DType {
    pub const UINT8: Self = Self(0);
    pub const INT32: Self = Self(3);
    pub const INT64: Self = Self(4);
    pub const FLOAT16: Self = Self(5);
    pub const FLOAT32: Self = Self(6);
    pub const FLOAT64: Self = Self(7);
    pub const BOOL: Self = Self(11);
    pub const BFLOAT16: Self = Self(15);

    /// By its name in Python.
    pub fn named(name: &str) -> Option<Self> {
        Some(Self(match name {
            "uint8" => 0,
            "int8" => 1,
            "int16" | "short" => 2,
            "int32" | "int" => 3,
            "int64" | "long" => 4,
            "float16" | "half" => 5,
            "float32" | "float" => 6,
            "float64" | "double" => 7,
            "complex32" | "chalf" => 8,
            "complex64" | "cfloat" => 9,
            "complex128" | "cdouble" => 10,
            "bool" => 11,
            "qint8" => 12,
            "quint8" => 13,
            "bfloat16" => 15,
            "float8_e5m2" => 23,
            "float8_e4m3fn" => 24,
            "uint16" => 27,
            "uint32" => 28,
            "uint64" => 29,
            _ => return None,
        }))
    }

    pub fn size(self) -> Result<usize> {
        Ok(bridge::element_size(self.0)?)
    }
}

/// A CUDA device's index, -1 for the CPU, or -2 for anything else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device(pub i8);

impl Device {
    pub const CPU: Self = Self(-1);
    pub const MOST_GPUS: usize = i8::MAX as usize + 1;

    pub fn gpu_index(self) -> Option<usize> {
        usize::try_from(self.0).ok()
    }

    pub fn is_cuda(self) -> bool {
        self.0 >= 0
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_cuda() { write!(out, "cuda:{}", self.0) } else { out.write_str("cpu") }
    }
}
