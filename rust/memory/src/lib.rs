//! The allocator behind libtorch's CPU tensors: a page pool, an exact ledger, and limits.
//!
//! This crate knows neither libtorch nor JNI.

mod address_space;
mod block;
mod budget;
mod buffer;
mod eviction;
mod heap;
mod limits;
mod operation;
mod overhead;
mod pinned;
mod pool;
mod quantum;
mod refusal;
mod runs;

pub use block::{ALIGNMENT, LARGE, allocate, free};
pub use budget::Budget;
pub use buffer::FloatBuffer;
pub use heap::{Booking, Figures, HEAP, Heap};
pub use limits::Limits;
pub use operation::{Operation, Outcome, PinnedUse, fail_allocation};
pub use overhead::Overhead;
pub use pinned::{PINNED, PinnedMemory, PinnedPool};
pub use quantum::Quantum;
pub use refusal::Refusal;
