//! Threads that help the thread of a call with its kernels.
//!
//! The leader offers a job to each member, starts on it at once, and takes back any offer that is
//! still open when it is done. So it never waits for a thread that the system has not run yet, which
//! is what makes a barrier slow beside other work.
#![allow(unsafe_code, reason = "members run a closure that lives on the leader's stack")]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

use parking_lot::{Condvar, Mutex};

/// How long a thread looks for its next event before it sleeps. Waking takes a good part of this.
const SPIN_TIME: Duration = Duration::from_micros(200);
/// A spinning thread lets others run this often.
const YIELD_INTERVAL: Duration = Duration::from_micros(10);
const STACK_SIZE: usize = 1 << 20;

/// The members that no team has. There are never more than the teams of one moment have needed.
static UNEMPLOYED: Mutex<Vec<Arc<Member>>> = Mutex::new(Vec::new());

/// A leader's members, for as long as its call runs.
pub(crate) struct Team(Vec<Arc<Member>>);

/// One member's part in a job.
struct Offer<'a> {
    job: &'a (dyn Fn(usize) + Sync),
    rank: usize,
}

/// On cache lines of its own, as two threads keep looking at it.
#[derive(Default)]
#[repr(align(128))]
struct Member {
    /// Null, an [`Offer`], or [`ACCEPTED`].
    offer: AtomicPtr<()>,
    has_panicked: AtomicBool,
    /// The leader is about to use OpenMP's threads, which need the processors.
    should_sleep: AtomicBool,
    offered: Signal,
    finished: Signal,
}

const ACCEPTED: *mut () = ptr::without_provenance_mut(1);

impl Team {
    /// Up to `count` members. It has fewer if the system has no threads to spare.
    pub fn hire(count: usize) -> Self {
        let hire_one = |_| UNEMPLOYED.lock().pop().or_else(Member::start);
        Self((0..count).map_while(hire_one).collect())
    }

    /// Calls `job(0)` on this thread, and `job(rank)` on each member that gets to it in that time.
    pub fn run(&self, job: &(dyn Fn(usize) + Sync)) {
        let offers: smallvec::SmallVec<_, 8> =
            (1..=self.0.len()).map(|rank| Offer { job, rank }).collect();
        let address = |offer: &Offer| ptr::from_ref(offer).cast_mut().cast();
        for (member, offer) in self.0.iter().zip(&offers) {
            member.should_sleep.store(false, Relaxed);
            member.offer.store(address(offer), SeqCst);
            member.offered.notify();
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| job(0)));
        let mut has_panicked = false;
        for (member, offer) in self.0.iter().zip(&offers) {
            if member
                .offer
                .compare_exchange(address(offer), ptr::null_mut(), SeqCst, SeqCst)
                .is_err()
            {
                member.finished.wait_until(|| member.offer.load(SeqCst).is_null(), || false);
                has_panicked |= member.has_panicked.swap(false, Relaxed);
            }
        }
        outcome.unwrap_or_else(|payload| resume_unwind(payload));
        assert!(!has_panicked, "a kernel panicked on another thread");
    }

    /// Makes the members leave their processors now, and not after a while.
    pub fn rest(&self) {
        self.0.iter().for_each(|member| member.should_sleep.store(true, Relaxed));
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        // In reverse, so that the next team gets each in the same rank, with the same data in its cache.
        UNEMPLOYED.lock().extend(self.0.drain(..).rev());
    }
}

impl Member {
    fn start() -> Option<Arc<Self>> {
        let member = Arc::<Self>::default();
        let own = member.clone();
        let thread = thread::Builder::new().name("torchscope-team".into()).stack_size(STACK_SIZE);
        thread.spawn(move || own.serve()).ok().map(|_| member)
    }

    fn serve(&self) -> ! {
        loop {
            let has_offer = || !self.offer.load(SeqCst).is_null();
            self.offered.wait_until(has_offer, || self.should_sleep.load(Relaxed));
            let accept = |offer: *mut ()| (!offer.is_null()).then_some(ACCEPTED);
            let Ok(offer) = self.offer.try_update(SeqCst, SeqCst, accept) else { continue };
            // SAFETY: the leader keeps an accepted offer alive until `self.offer` is null again.
            let Offer { job, rank } = unsafe { &*offer.cast::<Offer>() };
            if catch_unwind(AssertUnwindSafe(|| job(*rank))).is_err() {
                self.has_panicked.store(true, Relaxed);
            }
            self.offer.store(ptr::null_mut(), SeqCst);
            self.finished.notify();
        }
    }
}

/// Wakes one waiting thread, at no cost while that thread is still spinning.
#[derive(Default)]
struct Signal {
    is_asleep: AtomicBool,
    lock: Mutex<()>,
    wake: Condvar,
}

impl Signal {
    /// `is_due` must read, with `SeqCst`, what the other thread writes before it notifies.
    fn wait_until(&self, is_due: impl Fn() -> bool, should_sleep: impl Fn() -> bool) {
        let (start, mut next_yield) = (Instant::now(), YIELD_INTERVAL);
        while next_yield <= SPIN_TIME && !should_sleep() {
            for _ in 0..32 {
                if is_due() {
                    return;
                }
                hint::spin_loop();
            }
            let spent = start.elapsed();
            if spent >= next_yield {
                thread::yield_now();
                next_yield = spent + YIELD_INTERVAL;
            }
        }
        let mut guard = self.lock.lock();
        self.is_asleep.store(true, SeqCst);
        self.wake.wait_while(&mut guard, |()| !is_due());
        self.is_asleep.store(false, SeqCst);
    }

    fn notify(&self) {
        if self.is_asleep.load(SeqCst) {
            drop(self.lock.lock());
            self.wake.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn members_wake_from_sleep_and_the_leader_waits_for_those_that_started() {
        let team = Team::hire(2);
        for _ in 0..3 {
            team.rest();
            thread::sleep(10 * SPIN_TIME);
            let (all_started, finished) = (Barrier::new(3), Mutex::new(Vec::new()));
            team.run(&|rank| {
                all_started.wait();
                thread::sleep(rank as u32 * 10 * SPIN_TIME);
                finished.lock().push(rank);
            });
            finished.lock().sort_unstable();
            assert_eq!(*finished.lock(), [0, 1, 2]);
        }
    }

    #[test]
    fn the_leader_does_not_wait_for_a_member_that_never_starts() {
        let team = std::mem::ManuallyDrop::new(Team(vec![Arc::default()]));
        let ranks = Mutex::new(Vec::new());
        team.run(&|rank| ranks.lock().push(rank));
        assert_eq!(*ranks.lock(), [0]);
    }

    #[test]
    fn a_members_panic_reaches_the_leader_and_the_member_lives_on() {
        let (team, both_started) = (Team::hire(1), Barrier::new(2));
        let fail = |rank| {
            both_started.wait();
            assert_eq!(rank, 0, "on purpose");
        };
        assert!(catch_unwind(AssertUnwindSafe(|| team.run(&fail))).is_err());
        team.run(&|_| _ = both_started.wait());
    }
}
