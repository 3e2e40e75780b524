//! Hooks into libtorch, and the settings of each thread that enters it.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::{c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};

use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;
use torchscope_memory::{LARGE, Operation};

use crate::{DType, Device, Result, bridge};

static BEFORE_LARGE_BLOCK: OnceCell<fn()> = OnceCell::new();

/// Routes libtorch's CPU allocations to our heap, and its warnings to `log`.
/// `before_large_block` may free what its caller no longer needs.
pub fn install(before_large_block: fn()) {
    BEFORE_LARGE_BLOCK.get_or_init(|| before_large_block);
    let free = |data| {
        if let Some(data) = NonNull::new(data) {
            // SAFETY: libtorch frees only what `allocate` returned, and once.
            unsafe { torchscope_memory::free(data) };
        }
    };
    // SAFETY: the hooks are plain functions, valid for the life of the process.
    unsafe { bridge::install(allocate, free, warn) };
}

fn allocate(bytes: usize, is_refused: &mut bool) -> *mut u8 {
    // An exception that leaves an OpenMP region aborts the process.
    let may_refuse = || !bridge::in_parallel_region();
    if bytes == 0 {
        // An operator can spend any time on empty tensors, as a recurrent layer does on each step.
        *is_refused = Operation::must_stop() && may_refuse();
        return ptr::null_mut();
    }
    let block = allocate_storage(bytes, may_refuse);
    *is_refused = block.is_none();
    block.map_or(ptr::null_mut(), NonNull::as_ptr)
}

/// A block that a tensor can own. If it is refused, the thread's [`Operation`] has the cause.
pub(crate) fn allocate_storage(bytes: usize, may_refuse: impl Fn() -> bool) -> Option<NonNull<u8>> {
    let before_large_block = BEFORE_LARGE_BLOCK.get().expect("the allocator is installed");
    if bytes >= LARGE {
        before_large_block();
    }
    torchscope_memory::allocate(bytes, may_refuse).ok()
}

/// A model repeats its warnings on every call, so each is logged once.
fn warn(message: &[u8]) {
    const REMEMBERED: usize = 256;
    static SEEN: Lazy<Mutex<HashSet<Vec<u8>>>> = Lazy::new(Mutex::default);
    let mut seen = SEEN.lock();
    if seen.len() == REMEMBERED {
        seen.clear();
    }
    if seen.insert(message.to_vec()) {
        log::warn!("libtorch: {}", String::from_utf8_lossy(message).trim());
    }
}

thread_local!(static TEAM_SIZE: Cell<usize> = const { Cell::new(0) });

/// Readies this thread for libtorch: inference mode, and `team_size` threads for each operator.
/// With a team of one, OpenMP starts no threads and keeps nothing for this one.
pub fn enter(team_size: usize) {
    let before = TEAM_SIZE.replace(team_size);
    if before == 0 {
        bridge::prepare_thread();
    }
    if before != team_size {
        bridge::set_team_size(i32::try_from(team_size).unwrap_or(i32::MAX));
    }
}

/// Makes OpenMP start the threads of this thread's team, which it keeps for later operators.
pub fn start_team(threads: usize) {
    unsafe extern "C" {
        /// What `#pragma omp parallel` compiles to.
        fn GOMP_parallel(
            body: extern "C" fn(*mut c_void),
            data: *mut c_void,
            threads: c_uint,
            flags: c_uint,
        );
    }
    extern "C" fn nothing(_: *mut c_void) {}
    // SAFETY: the body ignores its data.
    unsafe { GOMP_parallel(nothing, ptr::null_mut(), threads as c_uint, 0) };
}

/// The processors that OpenMP knows of.
pub fn processors() -> usize {
    unsafe extern "C" {
        safe fn omp_get_num_procs() -> c_int;
    }
    usize::try_from(omp_get_num_procs()).unwrap_or(1)
}

/// What libtorch would use by itself: `OMP_NUM_THREADS`, or the physical cores. Valid only on a
/// thread that has not called [`enter`].
pub fn default_team_size() -> usize {
    usize::try_from(bridge::team_size()).unwrap_or(1)
}

/// Loads a library of custom operators, for good.
pub fn load_library(path: &Path) -> Result<()> {
    Ok(bridge::load_library(path.as_os_str().as_bytes())?)
}

/// Switches this thread's autocast for a kind of device on with a dtype, or off.
pub fn set_autocast(device: Device, dtype: Option<DType>) -> Result<()> {
    Ok(bridge::set_autocast(device.0, dtype.unwrap_or(DType::BFLOAT16).0, dtype.is_some())?)
}
