//! Starts a worker's OpenMP team only if the system has threads to spare.
//!
//! libgomp ends the process when it cannot start one, as happens at `RLIMIT_NPROC` or `pids.max`.

use std::cell::Cell;
use std::thread;

use parking_lot::RwLock;
use torchscope_torch::runtime;

/// For the threads that others start between the trial and the real thing.
const MARGIN: usize = 2;

thread_local! {
    /// The team that OpenMP is keeping for this thread.
    static STARTED: Cell<usize> = const { Cell::new(1) };
}

/// Readies this thread for libtorch with a team of `wanted`, or with the one that it has. Returns its size.
pub(super) fn enter(wanted: usize) -> usize {
    let started = STARTED.get();
    let size =
        if wanted <= started || can_start(wanted - started + MARGIN) { wanted } else { started };
    runtime::enter(size);
    // A team of one leaves the others waiting, and any other size ends those beyond it.
    if size > 1 && size != started {
        runtime::start_team(size);
        STARTED.set(size);
    }
    size
}

fn can_start(threads: usize) -> bool {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let start = |_| thread::Builder::new().spawn_scoped(scope, || drop(gate.read())).ok();
        let trials: Vec<_> = (0..threads).map_while(start).collect();
        drop(closed);
        trials.into_iter().filter_map(|trial| trial.join().ok()).count() == threads
    })
}
