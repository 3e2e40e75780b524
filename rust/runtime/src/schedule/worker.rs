//! Threads that run the work that they are sent.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use torchscope_platform as platform;
use torchscope_torch::{Error, Kind, Result};

/// The stack of each thread that may run a model or free one.
pub(super) const STACK_SIZE: usize = 32 << 20;
/// How often [`platform::guard_exit`] is repeated while work runs.
pub(super) const EXIT_GUARD_INTERVAL: Duration = Duration::from_millis(20);

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Worker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
}

impl Worker {
    pub fn start(name: &str, stack_size: usize) -> Result<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let thread = spawn(name, stack_size, move || inbox.into_iter().for_each(|job| job()))?;
        Ok(Self { jobs, thread })
    }

    /// Returns at once. `work` must not panic.
    pub fn send(&self, work: impl FnOnce() + Send + 'static) {
        self.jobs.send(Box::new(work)).expect("a worker outlives its jobs");
    }

    /// Returns once `work` and all that it captured are gone. Its panic goes on in the caller.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (reply, replies) = mpsc::sync_channel(1);
        self.send(move || drop(reply.send(panic::catch_unwind(AssertUnwindSafe(work)))));
        wait(&replies).unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// Ends the thread, which frees its OpenMP team and caches.
    pub fn stop(self) {
        drop(self.jobs);
        self.thread.join().expect("jobs catch their panics");
    }
}

fn wait<T>(replies: &Receiver<thread::Result<T>>) -> thread::Result<T> {
    loop {
        let reply = replies.recv_timeout(EXIT_GUARD_INTERVAL);
        platform::guard_exit(EXIT_GUARD_INTERVAL);
        match reply {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => unreachable!("a job always replies"),
        }
    }
}

/// Runs `work` on a thread of its own.
pub(crate) fn on_large_stack<T: Send + 'static>(
    stack_size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let worker = Worker::start("torchscope-load", stack_size)?;
    let value = worker.run(work);
    worker.stop();
    Ok(value)
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    stack_size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<thread::JoinHandle<T>> {
    let thread = thread::Builder::new().name(name.into()).stack_size(stack_size).spawn(work);
    thread.map_err(|error| Error::new(Kind::Internal, format!("Cannot start a thread: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_reaches_the_caller_and_the_worker_lives_on() {
        let worker = Worker::start("test", 1 << 20).unwrap();
        let payload = panic::catch_unwind(AssertUnwindSafe(|| worker.run(|| panic!("on purpose"))));
        assert_eq!(payload.unwrap_err().downcast_ref(), Some(&"on purpose"));
        assert_eq!(worker.run(|| 6 * 7), 42);
        worker.stop();
    }
}
