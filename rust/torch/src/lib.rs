//! A safe face on libtorch, and the error type of everything that is built on it.
//!
//! `tch` binds the operators on tensors. Everything else goes through the bridge in `cpp/`.
#![allow(unsafe_code)]

mod bridge;
mod callable;
mod error;
pub mod gpu;
mod graph;
mod intercept;
mod lazy;
mod module;
mod operations;
mod operator;
mod options;
mod package;
pub mod runtime;
mod storage;
mod tensor;
mod types;
mod value;

pub use bridge::{Block, Function, GraphValue, IValue, Node, Parameter, Schema, Tag, Type};
pub use callable::Callable;
pub use error::{ByteSize, CUDA_OUT_OF_MEMORY, Error, Kind, Result};
pub use graph::{Executable, Graph};
pub use intercept::{Arguments, Interceptor, intercept_operators};
pub use lazy::LazyTensor;
pub use module::{Archive, Global, Globals, Module};
pub use operations::MemoryFormat;
pub use operator::{Operator, Primitive, RETYPE, Variadic, register_primitives};
pub use options::{DType, Device};
pub use package::Runner;
pub use storage::WeakStorage;
pub use tensor::{Element, Lender, Memory, Tensor};
pub use types::TypeKind;
pub use value::{Stack, Value};
