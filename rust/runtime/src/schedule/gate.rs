//! Admits calls to the workers.
//!
//! Calls queue in three lanes by their expected cost, each with permits of its own, so that a short
//! call does not wait behind long ones. The processors are shared among the calls that want them.
//! Each GPU has a gate of its own, with one queue and a fixed number of permits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use torchscope_memory::{Limits, Refusal};
use torchscope_platform as platform;
use torchscope_torch::{Device, Result};

use super::worker::Worker;

/// The processor time at which each lane ends. The last has no end.
const LANE_ENDS: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(300)];
const LANES: usize = LANE_ENDS.len() + 1;
/// How often the head of a queue looks whether a running call has outgrown its lane.
const POLL: Duration = Duration::from_millis(10);
const IDLE: Duration = Duration::from_secs(3);
const STACK_SIZE: usize = 32 << 20;
/// Enough for one call's kernels to fill the gaps between another's. Each further call would add a
/// stream's cache, a cuBLAS workspace and a thread's cuDNN plans.
const CALLS_PER_GPU: usize = 4;

fn lane_of(cost: Duration) -> usize {
    LANE_ENDS.partition_point(|&end| end <= cost)
}

struct Gate {
    device: Device,
    processors: usize,
    team_size: usize,
    /// Whether the user chose `team_size`. If not, teams shrink when calls compete.
    team_is_fixed: bool,
    queues: [VecDeque<Arc<Waiter>>; LANES],
    places: Vec<Place>,
}

struct Waiter {
    limits: Arc<Limits>,
    wake_up: Condvar,
}

enum Place {
    Idle { worker: Option<Worker>, since: Instant },
    Taken { lane: usize, since: Instant },
}

static GATES: Mutex<Gates> = Mutex::new(Gates { cpu: Gate::new(Device::CPU), gpus: Vec::new() });
/// Lets a closing scope skip the lock when no call is waiting.
static WAITING: AtomicUsize = AtomicUsize::new(0);

struct Gates {
    cpu: Gate,
    gpus: Vec<Gate>,
}

impl Gates {
    fn of(&mut self, device: Device) -> &mut Gate {
        if !device.is_cuda() {
            return &mut self.cpu;
        }
        let index = self.gpus.iter().position(|gate| gate.device == device).unwrap_or_else(|| {
            let Gate { processors, team_size, team_is_fixed, .. } = self.cpu;
            self.gpus.push(Gate { processors, team_size, team_is_fixed, ..Gate::new(device) });
            self.gpus.len() - 1
        });
        &mut self.gpus[index]
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Gate> {
        std::iter::once(&mut self.cpu).chain(&mut self.gpus)
    }
}

impl Gate {
    const fn new(device: Device) -> Self {
        Self {
            device,
            processors: 1,
            team_size: 1,
            team_is_fixed: false,
            queues: [const { VecDeque::new() }; LANES],
            places: Vec::new(),
        }
    }

    fn permits_per_lane(&self) -> usize {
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
        if self.device.is_cuda() {
            return self.running().count() < CALLS_PER_GPU;
        }
        let permits = self.permits_per_lane();
        self.running().filter(|&other| other == lane).count() < permits
            && self.running().count() < permits * LANES
    }

    fn admit(&mut self, lane: usize) -> Permit {
        let demand =
            self.running().count() + 1 + self.queues.iter().map(VecDeque::len).sum::<usize>();
        // Halving keeps the sizes few: oneDNN's caches have an entry for each.
        let share = if self.team_is_fixed { 1 } else { demand.next_power_of_two() };
        let team_size = (self.team_size / share).max(1);

        // The first idle place, so that the last ones stay idle and can be retired.
        let device = self.device;
        let taken = Place::Taken { lane, since: Instant::now() };
        for (place, old) in self.places.iter_mut().enumerate() {
            if let Place::Idle { worker, .. } = old {
                let worker = worker.take();
                *old = taken;
                return Permit { device, place, worker, team_size };
            }
        }
        self.places.push(taken);
        Permit { device, place: self.places.len() - 1, worker: None, team_size }
    }

    fn leave_queue(&mut self, lane: usize, waiter: &Arc<Waiter>) {
        let queue = &mut self.queues[lane];
        queue.iter().position(|other| Arc::ptr_eq(other, waiter)).and_then(|at| queue.remove(at));
        self.wake_heads();
    }

    fn wake_heads(&self) {
        for head in self.queues.iter().filter_map(VecDeque::front) {
            head.wake_up.notify_one();
        }
    }
}

/// The use of one worker, until it is dropped.
pub(super) struct Permit {
    device: Device,
    place: usize,
    worker: Option<Worker>,
    pub team_size: usize,
}

impl Permit {
    pub fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let worker =
            self.worker.take().map_or_else(|| Worker::start("torchscope-call", STACK_SIZE), Ok)?;
        Ok(self.worker.insert(worker).run(work))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut gates = GATES.lock();
        let gate = gates.of(self.device);
        gate.places[self.place] = Place::Idle { worker: self.worker.take(), since: Instant::now() };
        gate.wake_heads();
    }
}

/// Waits in line for a permit, unless the limits end the wait first.
pub(super) fn enter(
    device: Device,
    limits: &Arc<Limits>,
    expected: impl Fn() -> Duration,
) -> Result<Permit, Refusal> {
    let expected_lane = || if device.is_cuda() { 0 } else { lane_of(expected()) };
    let mut gates = GATES.lock();
    let (gate, mut lane) = (gates.of(device), expected_lane());
    if gate.queues[lane].is_empty() && gate.has_room(lane) {
        return Ok(gate.admit(lane));
    }
    let waiter = Arc::new(Waiter { limits: limits.clone(), wake_up: Condvar::new() });
    gate.queues[lane].push_back(waiter.clone());
    WAITING.fetch_add(1, SeqCst);
    let admitted = loop {
        if let Err(refusal) = limits.check() {
            break Err(refusal);
        }
        let gate = gates.of(device);
        let is_head = gate.queues[lane].front().is_some_and(|head| Arc::ptr_eq(head, &waiter));
        // Calls that finished meanwhile may have shown what this one costs.
        let known_lane = if is_head { expected_lane().max(lane) } else { lane };
        if known_lane != lane {
            gate.leave_queue(lane, &waiter);
            lane = known_lane;
            gate.queues[lane].push_back(waiter.clone());
        } else if is_head && gate.has_room(lane) {
            break Ok(());
        } else if let Some(until) = is_head.then(|| Instant::now() + POLL).or(limits.deadline) {
            waiter.wake_up.wait_until(&mut gates, until);
        } else {
            waiter.wake_up.wait(&mut gates);
        }
    };
    WAITING.fetch_sub(1, SeqCst);
    let gate = gates.of(device);
    gate.leave_queue(lane, &waiter);
    admitted.map(|()| gate.admit(lane))
}

/// Ends the wait of calls whose scope has been closed.
pub(crate) fn wake_cancelled() {
    if WAITING.load(SeqCst) > 0 {
        let mut gates = GATES.lock();
        let waiters = gates.all().flat_map(|gate| gate.queues.iter().flatten());
        for waiter in waiters.filter(|waiter| waiter.limits.is_cancelled()) {
            waiter.wake_up.notify_one();
        }
    }
}

/// Stops the workers that traffic no longer needs. The first stays, with its warm caches.
pub(crate) fn retire_idle_workers() {
    let idle = |place: &mut Place| match place {
        Place::Idle { worker, since } if since.elapsed() > IDLE => worker.take(),
        _ => None,
    };
    let retired: Vec<_> = GATES.lock().cpu.places.iter_mut().skip(1).filter_map(idle).collect();
    if !retired.is_empty() {
        retired.into_iter().for_each(Worker::stop);
        platform::trim_malloc();
    }
}

pub(crate) fn configure(processors: usize, team_size: usize, team_is_fixed: bool) {
    for gate in GATES.lock().all() {
        (gate.processors, gate.team_size, gate.team_is_fixed) =
            (processors, team_size.max(1), team_is_fixed);
    }
}

/// Gives every call from now on this many threads, however many calls there are.
pub fn set_threads_per_call(threads: usize) {
    let processors = GATES.lock().cpu.processors;
    configure(processors, threads, true);
}

pub fn most_concurrent_calls(device: Device) -> usize {
    if device.is_cuda() { CALLS_PER_GPU } else { GATES.lock().cpu.processors.max(2) * LANES }
}

/// The threads that a call gets when it runs alone.
pub fn threads_per_call() -> usize {
    GATES.lock().cpu.team_size
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gate(processors: usize) -> Gate {
        Gate { processors, team_size: processors, ..Gate::new(Device::CPU) }
    }

    /// These permits are not of the global gate, so they must not be dropped into it.
    fn admit(gate: &mut Gate, lane: usize) -> usize {
        std::mem::ManuallyDrop::new(gate.admit(lane)).team_size
    }

    #[test]
    fn long_calls_leave_room_for_short_ones() {
        let mut gate = gate(2);
        admit(&mut gate, 2);
        admit(&mut gate, 2);
        assert_eq!([0, 1, 2].map(|lane| gate.has_room(lane)), [true, true, false]);
    }

    #[test]
    fn each_gpu_runs_four_calls_whatever_the_processors() {
        for processors in [1, 64] {
            let mut gates = Gates { cpu: gate(processors), gpus: Vec::new() };
            let had_room = [(); 5].map(|()| {
                let gate = gates.of(Device(1));
                gate.has_room(0).then(|| admit(gate, 0)).is_some()
            });
            assert_eq!(had_room, [true, true, true, true, false]);
            assert!(gates.of(Device(0)).has_room(0) && gates.of(Device::CPU).has_room(0));
        }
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
        assert_eq!([(); 5].map(|()| admit(&mut gate, 1)), [8, 4, 2, 2, 1]);
        gate.team_is_fixed = true;
        assert_eq!(admit(&mut gate, 1), 8);
    }
}
