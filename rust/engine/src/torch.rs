//! A safe face on libtorch. All of this crate's `unsafe` is in this module.
#![allow(unsafe_code)]

pub(crate) mod blas;
mod bridge;
pub(crate) mod gpu;
mod graph;
mod intercept;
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

pub(crate) use bridge::{Block, Function, IValue, Node, Parameter, Schema, Tag, Type, Wire};
pub(crate) use graph::{Executable, Graph};
pub(crate) use intercept::{Arguments, Interceptor, intercept_operators};
pub(crate) use module::{Archive, Global, Globals, Module};
pub(crate) use operations::Arithmetic;
pub(crate) use operator::{Operator, Primitive, RETYPE, register_primitives};
pub use options::{DType, Device};
pub(crate) use package::Runner;
pub(crate) use storage::WeakStorage;
pub use tensor::{Lender, Memory, Tensor};
pub(crate) use types::TypeKind;
pub(crate) use value::{Stack, Value};
