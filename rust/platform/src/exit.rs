//! Keeps `exit` from destroying libtorch's statics under threads that are still using them.
//!
//! The JVM stops Java threads before it exits, but not threads in native code. If any is [`Busy`],
//! the handler here ends the process at once with the same status, and skips the destructors.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

unsafe extern "C" {
    /// glibc passes the exit status as the handler's second argument.
    fn __cxa_atexit(
        handler: extern "C" fn(*mut c_void, c_int),
        argument: *mut c_void,
        owner: *const u8,
    ) -> c_int;
    fn __cxa_finalize(owner: *const u8);
}

/// A counter on a cache line of its own, so that threads do not contend.
#[repr(align(128))]
struct Stripe(AtomicUsize);

static BUSY: [Stripe; Busy::STRIPES] = [const { Stripe(AtomicUsize::new(0)) }; Busy::STRIPES];
static EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static STRIPE: usize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        THREADS.fetch_add(1, SeqCst) % Busy::STRIPES
    };
    /// While this thread is renewing the handler: the owner to register it under next.
    static NEXT_OWNER: Cell<Option<&'static u8>> = const { Cell::new(None) };
}

/// Marks this thread as one that may be inside libtorch.
pub struct Busy(&'static Stripe);

impl Busy {
    pub const STRIPES: usize = 16;

    /// Never returns once the process is exiting.
    pub fn enter() -> Self {
        let stripe = &BUSY[Self::stripe()];
        stripe.0.fetch_add(1, SeqCst);
        while EXITING.load(SeqCst) {
            std::thread::park();
        }
        Self(stripe)
    }

    /// A number below [`Self::STRIPES`] that spreads threads evenly.
    pub fn stripe() -> usize {
        STRIPE.with(|stripe| *stripe)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}

/// Moves the handler to the front of the exit list, unless that was done in the last `unless_within`.
///
/// Handlers run newest first, and libtorch registers a destructor whenever it first reaches a
/// function-local static. So this is repeated while work runs.
pub fn guard_exit(unless_within: Duration) {
    /// Registrations take turns, because finalizing an owner also runs what it registers meanwhile.
    static OWNERS: [u8; 2] = [0, 1];
    static LAST: Mutex<Option<(Instant, usize)>> = Mutex::new(None);

    let Some(mut last) = LAST.try_lock() else { return };
    if last.is_some_and(|(time, _)| time.elapsed() < unless_within) {
        return;
    }
    let turn = last.map_or(0, |(_, turn)| 1 - turn);
    if last.replace((Instant::now(), turn)).is_none() {
        return register(&OWNERS[turn]);
    }
    NEXT_OWNER.set(Some(&OWNERS[turn]));
    // SAFETY: no library uses the owner's address as its handle, so this runs our handler alone.
    unsafe { __cxa_finalize(&OWNERS[1 - turn]) };
}

fn register(owner: &'static u8) {
    // SAFETY: this library is never unloaded, so the handler stays valid.
    unsafe { __cxa_atexit(on_exit, ptr::null_mut(), owner) };
}

extern "C" fn on_exit(_: *mut c_void, status: c_int) {
    // glibc reuses only the free slots at the front of its list, and has just freed ours. Registering
    // any earlier would leave a hole each time, and any later would leave the process unguarded.
    if let Some(owner) = NEXT_OWNER.take() {
        return register(owner);
    }
    EXITING.store(true, SeqCst);
    if BUSY.iter().any(|stripe| stripe.0.load(SeqCst) > 0) {
        // SAFETY: neither call has preconditions.
        unsafe {
            libc::fflush(ptr::null_mut());
            libc::_exit(status);
        }
    }
}
