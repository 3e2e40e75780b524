//! CUDA devices: whether they exist, what they hold, and the order of work on them.
//!
//! Copies have a stream for each direction, and each running call may have one too, so all of them
//! overlap. libtorch reuses a freed block at once on the stream that allocated it. Two rules make
//! that safe: every call and copy waits for its own work, and until then it holds whatever it did
//! not allocate. So a tensor that Java can see is complete.

mod booking;
mod call;
mod copy;
mod devices;
mod ledger;
mod work;

pub(crate) use booking::Booking;
pub(crate) use call::{Placement, StreamChoice, compute};
pub use copy::{copy, copy_to, deep_copy, duplicate, empty_for_transfer};
pub use devices::{figures, in_use, require, reset_peaks, set_limit, trim};
pub(crate) use devices::{has_cuda, has_gpu, is_experimental};
pub(crate) use work::{checkpoint, run_on_default_stream};
