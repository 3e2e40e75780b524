//! Every call to the operating system. Linux with glibc is the one platform.
#![allow(unsafe_code)]

mod container;
mod environment;
mod exit;
mod pages;
mod process;

pub use container::memory_available_to_process;
pub use environment::set_default_variables;
pub use exit::{Busy, guard_exit};
pub use pages::{PAGE, discard, forbid_huge_pages, map, unmap};
pub use process::{
    malloc_bytes, processor_flags, resident_bytes, runnable_threads, thread_cpu_time, trim_malloc,
};
