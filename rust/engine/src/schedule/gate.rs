//! Admits calls to the workers.
//!
//! Calls queue in three lanes by their expected cost, each with seats of its own, so that a short
//! call does not wait behind long ones. The processors are shared among the calls that want them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use torchscope_memory::{Refusal, Terms, os};

use super::worker::Worker;
use crate::Result;

/// The processor time at which each lane ends. The last has no end.
const LANE_ENDS: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(300)];
const LANES: usize = LANE_ENDS.len() + 1;
/// How often the head of a queue looks whether a running call has outgrown its lane.
const POLL: Duration = Duration::from_millis(10);
const IDLE: Duration = Duration::from_secs(3);
const STACK_SIZE: usize = 32 << 20;

fn lane_of(cost: Duration) -> usize {
    LANE_ENDS.partition_point(|&end| end <= cost)
}

struct Gate {
    processors: usize,
    team_size: usize,
    /// Whether the user chose `team_size`. If not, teams shrink when calls compete.
    team_is_fixed: bool,
    queues: [VecDeque<Arc<Waiter>>; LANES],
    places: Vec<Place>,
}

struct Waiter {
    terms: Arc<Terms>,
    turn: Condvar,
}

enum Place {
    Idle { worker: Option<Worker>, since: Instant },
    Taken { lane: usize, since: Instant },
}

static GATE: Mutex<Gate> = Mutex::new(Gate {
    processors: 1,
    team_size: 1,
    team_is_fixed: false,
    queues: [const { VecDeque::new() }; LANES],
    places: Vec::new(),
});
/// Lets a closing scope skip the lock when no call is waiting.
static WAITING: AtomicUsize = AtomicUsize::new(0);

impl Gate {
    fn seats_per_lane(&self) -> usize {
        let team_size = if self.team_is_fixed { self.team_size } else { 1 };
        (self.processors / team_size).max(2)
    }

    /// The lane of each running call. One that has run far longer than expected counts as longer.
    fn running(&self) -> impl Iterator<Item = usize> {
        self.places.iter().filter_map(|place| match place {
            Place::Taken { lane, since } => Some(lane_of(since.elapsed() / 4).max(*lane)),
            Place::Idle { .. } => None,
        })
    }

    fn has_room(&self, lane: usize) -> bool {
        let seats = self.seats_per_lane();
        self.running().filter(|&other| other == lane).count() < seats
            && self.running().count() < seats * LANES
    }

    fn seat(&mut self, lane: usize) -> Seat {
        let demand =
            self.running().count() + 1 + self.queues.iter().map(VecDeque::len).sum::<usize>();
        // Halving keeps the sizes few: oneDNN's caches have an entry for each.
        let share = if self.team_is_fixed { 1 } else { demand.next_power_of_two() };
        let team_size = (self.team_size / share).max(1);

        // The first idle place, so that the last ones stay idle and can be retired.
        let taken = Place::Taken { lane, since: Instant::now() };
        for (place, old) in self.places.iter_mut().enumerate() {
            if let Place::Idle { worker, .. } = old {
                let worker = worker.take();
                *old = taken;
                return Seat { place, worker, team_size };
            }
        }
        self.places.push(taken);
        Seat { place: self.places.len() - 1, worker: None, team_size }
    }

    fn leave_queue(&mut self, lane: usize, waiter: &Arc<Waiter>) {
        let queue = &mut self.queues[lane];
        queue.iter().position(|other| Arc::ptr_eq(other, waiter)).and_then(|at| queue.remove(at));
        self.wake_heads();
    }

    fn wake_heads(&self) {
        for head in self.queues.iter().filter_map(VecDeque::front) {
            head.turn.notify_one();
        }
    }
}

/// The use of one worker, until it is dropped.
pub(super) struct Seat {
    place: usize,
    worker: Option<Worker>,
    pub team_size: usize,
}

impl Seat {
    pub fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let worker =
            self.worker.take().map_or_else(|| Worker::start("torchscope-call", STACK_SIZE), Ok)?;
        Ok(self.worker.insert(worker).run(work))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut gate = GATE.lock();
        gate.places[self.place] = Place::Idle { worker: self.worker.take(), since: Instant::now() };
        gate.wake_heads();
    }
}

/// Waits in line for a seat, unless the terms end the wait first.
pub(super) fn enter(terms: &Arc<Terms>, expected: impl Fn() -> Duration) -> Result<Seat, Refusal> {
    let mut gate = GATE.lock();
    let mut lane = lane_of(expected());
    if gate.queues[lane].is_empty() && gate.has_room(lane) {
        return Ok(gate.seat(lane));
    }
    let waiter = Arc::new(Waiter { terms: terms.clone(), turn: Condvar::new() });
    gate.queues[lane].push_back(waiter.clone());
    WAITING.fetch_add(1, SeqCst);
    let admitted = loop {
        if let Err(refusal) = terms.check() {
            break Err(refusal);
        }
        let is_head = gate.queues[lane].front().is_some_and(|head| Arc::ptr_eq(head, &waiter));
        // Calls that finished meanwhile may have shown what this one costs.
        let known_lane = if is_head { lane_of(expected()).max(lane) } else { lane };
        if known_lane != lane {
            gate.leave_queue(lane, &waiter);
            lane = known_lane;
            gate.queues[lane].push_back(waiter.clone());
        } else if is_head && gate.has_room(lane) {
            break Ok(());
        } else if let Some(until) = is_head.then(|| Instant::now() + POLL).or(terms.deadline) {
            waiter.turn.wait_until(&mut gate, until);
        } else {
            waiter.turn.wait(&mut gate);
        }
    };
    WAITING.fetch_sub(1, SeqCst);
    gate.leave_queue(lane, &waiter);
    admitted.map(|()| gate.seat(lane))
}

/// Ends the wait of calls whose scope has been closed.
pub(crate) fn wake_cancelled() {
    if WAITING.load(SeqCst) > 0 {
        for waiter in
            GATE.lock().queues.iter().flatten().filter(|waiter| waiter.terms.is_cancelled())
        {
            waiter.turn.notify_one();
        }
    }
}

/// Stops the workers that traffic no longer needs. The first stays, with its warm caches.
pub(crate) fn retire_idle_workers() {
    let idle = |place: &mut Place| match place {
        Place::Idle { worker, since } if since.elapsed() > IDLE => worker.take(),
        _ => None,
    };
    let retired: Vec<_> = GATE.lock().places.iter_mut().skip(1).filter_map(idle).collect();
    if !retired.is_empty() {
        retired.into_iter().for_each(Worker::stop);
        os::trim_malloc();
    }
}

pub(crate) fn configure(processors: usize, team_size: usize, team_is_fixed: bool) {
    let mut gate = GATE.lock();
    (gate.processors, gate.team_size, gate.team_is_fixed) =
        (processors, team_size.max(1), team_is_fixed);
}

/// Gives every call from now on this many threads, however many calls there are.
pub fn set_threads_per_call(threads: usize) {
    let processors = GATE.lock().processors;
    configure(processors, threads, true);
}

pub(crate) fn most_concurrent_calls() -> usize {
    GATE.lock().processors.max(2) * LANES
}

/// The threads that a call gets when it runs alone.
pub fn threads_per_call() -> usize {
    GATE.lock().team_size
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gate(processors: usize) -> Gate {
        let queues = Default::default();
        Gate { processors, team_size: processors, team_is_fixed: false, queues, places: Vec::new() }
    }

    /// These seats are not of the global gate, so they must not be dropped into it.
    fn seat(gate: &mut Gate, lane: usize) -> usize {
        std::mem::ManuallyDrop::new(gate.seat(lane)).team_size
    }

    #[test]
    fn long_calls_leave_room_for_short_ones() {
        let mut gate = gate(2);
        seat(&mut gate, 2);
        seat(&mut gate, 2);
        assert_eq!([0, 1, 2].map(|lane| gate.has_room(lane)), [true, true, false]);
    }

    #[test]
    fn a_call_that_overruns_gives_up_its_lane() {
        let mut gate = gate(2);
        let since = Instant::now() - Duration::from_secs(10);
        gate.places.extend([Place::Taken { lane: 0, since }, Place::Taken { lane: 0, since }]);
        assert_eq!([0, 2].map(|lane| gate.has_room(lane)), [true, false]);
    }

    #[test]
    fn teams_shrink_with_demand_unless_they_are_fixed() {
        let mut gate = gate(8);
        assert_eq!([(); 5].map(|()| seat(&mut gate, 1)), [8, 4, 2, 2, 1]);
        gate.team_is_fixed = true;
        assert_eq!(seat(&mut gate, 1), 8);
    }
}
