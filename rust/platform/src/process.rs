//! What this process and this machine use and have.

use std::fs;
use std::time::Duration;

use crate::pages::page_size;

/// The process's resident size, or 0 where `/proc` is not mounted.
pub fn resident_bytes() -> usize {
    let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    statm.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0) * page_size()
}

/// The bytes that malloc has handed out, to anyone in the process.
pub fn malloc_bytes() -> usize {
    // SAFETY: `mallinfo2` has this signature wherever it exists, and neither has preconditions.
    unsafe {
        // Looked up at run time, so that the library still loads on glibc before 2.33.
        let wide = libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr());
        if wide.is_null() {
            let info = libc::mallinfo();
            return info.uordblks.cast_unsigned() as usize + info.hblkhd.cast_unsigned() as usize;
        }
        let info = std::mem::transmute::<*mut _, extern "C" fn() -> libc::mallinfo2>(wide)();
        info.uordblks + info.hblkhd
    }
}

/// Returns the free pages of malloc's heaps to the OS.
pub fn trim_malloc() {
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe { libc::malloc_trim(0) };
}

/// The processor time that this thread has used.
pub fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec.cast_unsigned(), time.tv_nsec as u32)
}

/// How many threads on the whole machine are running or ready to, this one included.
pub fn runnable_threads() -> Option<usize> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split(' ').nth(3)?.split_once('/')?.0.parse().ok()
}
