//! Every call to the operating system. Linux with glibc is the one platform.
#![allow(unsafe_code)]

mod container;
mod environment;
mod exit;
mod pages;
mod process;
mod processor;

pub use container::memory_available_to_process;
pub use environment::set_default_variables;
pub use exit::{Busy, guard_exit};
pub use pages::{discard, forbid_huge_pages, map, page_size, unmap};
pub use process::{malloc_bytes, resident_bytes, runnable_threads, thread_cpu_time, trim_malloc};
pub use processor::missing_extension;
