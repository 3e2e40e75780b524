//! Scopes, handles, models and values on libtorch. This crate knows no JNI.

pub mod call;
mod cuda;
mod export;
mod footprint;
mod guards;
mod handles;
pub mod holding;
mod kernels;
pub mod model;
mod overhead;
mod package;
mod passes;
mod refusal;
pub mod report;
mod schedule;
mod scope;
mod start;
mod structure;
pub mod transfer;
mod wire;

pub use cuda::{reset_peaks, set_limit, trim};
pub use handles::{Handle, open_handles};
pub use kernels::Precision;
pub use schedule::{set_threads_per_call, threads_per_call};
pub use scope::{Scope, ScopeOptions};
pub use start::{Entered, Host, start};
