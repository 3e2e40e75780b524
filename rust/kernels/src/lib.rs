//! Kernels for the layers of neural networks, and the threads that run them.
//!
//! Each takes any shape, keeps nothing between calls, and is written once for AVX-512, AVX2 and NEON.
//! The order of every sum depends on the shapes alone, so the bits of a result do not depend on the
//! number of threads. This crate knows nothing of libtorch.
#![allow(clippy::needless_range_loop, reason = "loops over indices unroll into registers")]

mod attention;
mod context;
mod convolution;
mod copy;
mod encoding;
mod epilogue;
mod floats;
mod integers;
mod isa;
mod layer_product;
mod linear;
mod lookup;
mod math;
mod matmul;
mod norm;
mod panels;
mod pointwise;
mod pool;
mod product;
mod quantize;
mod recurrent;
mod reduce;
mod resize;
mod softmax;
mod strided;
mod team;
#[cfg(test)]
mod testing;
mod tile;
mod typed;
mod vector;
mod weights;
mod window;

pub use attention::Attention;
pub use context::{Context, Result, Stopped};
pub use convolution::Convolution;
pub use copy::{copy, fill};
pub use encoding::Precision;
pub use epilogue::Epilogue;
pub use floats::{Elements, Floats};
pub use integers::{IntegerFunction, map_integers};
pub use isa::InstructionSet;
pub use linear::{InputRows, finish_linear, linear, linear_of_all};
pub use lookup::{Index, Lookup};
pub use matmul::matmul;
pub use norm::{BatchNorm, GroupNorm, LayerNorm};
pub use pointwise::{Binary, Chain, Instruction, Program, Source, Unary, pointwise};
pub use pool::{Pool, pool};
pub use recurrent::{Cell, Recurrence};
pub use reduce::{Reduction, mean};
pub use resize::Bilinear;
pub use softmax::{Underflow, softmax};
pub use strided::{Dims, Matrix, Strided, Target, row_major_strides};
pub use typed::{ElementType, Typed, TypedTarget};
pub use weights::{WeightShape, Weights};
pub use window::{Image, Window};
