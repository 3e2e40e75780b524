//! Scopes, handles, calls, their scheduling, and reports. This crate knows no JNI.

pub mod call;
pub mod holding;
mod leaves;
pub mod metrics;
pub mod models;
mod refusal;
pub mod report;
mod schedule;
mod scope;
mod served;
mod start;
pub mod transfer;
mod wire;

pub use schedule::{most_concurrent_calls, set_threads_per_call, threads_per_call};
pub use scope::{Handle, Scope, ScopeOptions, open_handles};
pub use start::{Entered, Host, start};
