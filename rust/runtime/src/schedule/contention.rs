//! Makes OpenMP's threads stop spinning while other work wants the processors.
//!
//! A thread that waits for the rest of its team spins for a while before it sleeps. That is fastest
//! on an idle machine. Beside a busy thread, it keeps the processor from the very thread that it is
//! waiting for, once for each operator.
//!
//! The spin count cannot be changed after libgomp has loaded. But libgomp cuts it to 100 while it has
//! more threads than there are processors, so a team that does nothing serves as a switch. Unlike a
//! smaller team for the call, that changes no result.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use torchscope_platform as platform;
use torchscope_torch::runtime;

use super::team;
use super::worker::Worker;

/// Waking a thread can take this long on an idle machine.
const NEGLIGIBLE: Duration = Duration::from_micros(300);
/// Spinning is tried again after this many times the length of the call that it slowed.
const FIRST_PAUSE: u32 = 4;
/// The same, once a new try has failed too.
const LATER_PAUSE: u32 = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

struct Contention {
    idle_team: Option<Worker>,
    until: Option<Instant>,
    pause: u32,
}

static CONTENTION: Mutex<Contention> =
    Mutex::new(Contention { idle_team: None, until: None, pause: FIRST_PAUSE });
static IS_CONTENDED: AtomicBool = AtomicBool::new(false);

/// Lets threads spin again if the pause is over, or if nothing else on the machine wants to run.
/// Returns whether they spin.
pub(super) fn before_call() -> bool {
    if !IS_CONTENDED.load(Relaxed) {
        return true;
    }
    let mut contention = CONTENTION.lock();
    let is_over =
        contention.until < Some(Instant::now()) || platform::runnable_threads() == Some(1);
    if is_over {
        if let Some(leader) = contention.idle_team.take() {
            leader.stop();
        }
        IS_CONTENDED.store(false, Relaxed);
    }
    is_over
}

/// Takes the times of a call whose threads were spinning. Its worker should have run throughout.
pub(super) fn after_call(team_size: usize, elapsed: Duration, worker_time: Duration) {
    let mut contention = CONTENTION.lock();
    if elapsed.saturating_sub(worker_time) < NEGLIGIBLE.max(elapsed / 5) {
        contention.pause = FIRST_PAUSE;
    } else if contention.idle_team.is_none() {
        contention.idle_team = start_idle_team(team_size);
        contention.until = Some(Instant::now() + (elapsed * contention.pause).min(LONGEST_PAUSE));
        contention.pause = LATER_PAUSE;
        IS_CONTENDED.store(true, Relaxed);
    }
}

/// `None` if it would take more threads than the working team has, or the system has none to spare.
fn start_idle_team(working_team: usize) -> Option<Worker> {
    // libgomp counts one leader, and the other members of every team.
    let members = (runtime::processors() + 1).saturating_sub(working_team);
    if members > working_team + 1 {
        return None;
    }
    let leader = Worker::start("torchscope-idle", 1 << 20).ok()?;
    leader.run(move || team::enter(members + 1));
    Some(leader)
}
