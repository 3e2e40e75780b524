//! What happens once in a process, and on every entry from Java.

use std::thread;
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;
use torchscope_memory::{HEAP, PINNED};
use torchscope_model::cuda;
use torchscope_platform as platform;
use torchscope_platform::Busy;
use torchscope_torch::{ByteSize, Result, runtime};

use crate::schedule;

/// What the JVM knows about its surroundings.
#[derive(Clone, Copy)]
pub struct Host {
    pub max_heap: usize,
    pub processors: usize,
}

/// Installs the allocator and starts housekeeping. Only the first call has an effect.
pub fn start(host: Host) -> Result<()> {
    static STARTED: OnceCell<()> = OnceCell::new();
    STARTED.get_or_try_init(|| {
        torchscope_model::install()?;

        let limit = default_limit(platform::memory_available_to_process(), host.max_heap);
        HEAP.set_limit(limit);
        let team_size = runtime::default_team_size();
        match std::env::var_os("OMP_NUM_THREADS") {
            Some(_) => schedule::start(host.processors, team_size, true)?,
            None => schedule::start(host.processors, team_size.min(host.processors), false)?,
        }
        log::debug!(
            "started with a limit of {} on {} processors",
            ByteSize(limit),
            host.processors
        );

        platform::guard_exit(Duration::ZERO);
        schedule::spawn("torchscope-tend", 1 << 20, keep_house).map(drop)
    })?;
    Ok(())
}

/// What the container has left beside the Java heap and everything else that is not a tensor.
fn default_limit(available: usize, max_heap: usize) -> usize {
    let everything_else = (available / 10).max(512 << 20);
    available.saturating_sub(max_heap).saturating_sub(everything_else).max(available / 8)
}

fn keep_house() {
    loop {
        thread::sleep(Duration::from_secs(1));
        let _busy = Busy::enter();
        PINNED.tend(Instant::now());
        HEAP.tend();
        // cuDNN does not free a thread's plans when it ends, so each new worker would add its own.
        if cuda::in_use().next().is_none() {
            schedule::retire_idle_workers();
        }
    }
}

/// A thread of the application must hold one while it uses the runtime.
pub struct Entered(#[expect(dead_code, reason = "held for its drop")] Busy);

impl Entered {
    pub fn now() -> Self {
        let busy = Busy::enter();
        runtime::enter(1);
        Self(busy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: usize = 1 << 30;

    #[test]
    fn the_default_limit_leaves_room_for_the_heap_and_the_jvm() {
        assert_eq!(default_limit(4 * GIB, GIB), 3 * GIB - GIB / 2);
        assert_eq!(default_limit(40 * GIB, 10 * GIB), 26 * GIB);
    }

    #[test]
    fn the_default_limit_has_a_floor() {
        assert_eq!(default_limit(8 * GIB, 7 * GIB), GIB);
        assert_eq!(default_limit(8 * GIB, usize::MAX), GIB);
    }
}
