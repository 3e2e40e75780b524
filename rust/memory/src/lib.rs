//! The allocator behind libtorch's CPU tensors: a page pool, an exact ledger, and limits.
//!
//! This crate knows neither libtorch nor JNI.

mod block;
mod budget;
mod heap;
mod operation;
pub mod os;
mod pool;
mod runs;

pub use block::{ALIGNMENT, allocate, free};
pub use budget::Budget;
pub use heap::{Booking, Figures, HEAP, Heap};
pub use operation::{Operation, Outcome, Refusal, Terms, fail_allocation};
