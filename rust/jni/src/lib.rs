//! The native methods of `dev.torchscope.Native`.
//!
//! Several class loaders may share this library, so no Java class is cached: each entry point is
//! given its own `Native`, and calls back into that.

mod boundary;
mod completion;
mod entry_points;
mod host;
mod java;
mod logging;
