use torchscope_memory::Limits;
use torchscope_model::{Load, Sample};

use super::*;
use crate::schedule::batch::Batch;
use crate::schedule::job::{Joiners, Run, Work};

struct Nothing;

impl Work for Nothing {
    fn run(&mut self, _: Attempt, _: &mut dyn Joiners) -> Run {
        Run::Preempted
    }
}

const TWO: Threads = Threads { processors: 2, team_size: 2, team_is_fixed: false };

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The estimate after calls of these lengths.
fn cost(calls: &[u64]) -> Cost {
    let cost = Cost::default();
    calls.iter().for_each(|&length| complete(&cost, length));
    cost
}

fn complete(cost: &Cost, length: u64) {
    let time = millis(length);
    cost.lock().add(Sample { work: time, elapsed: time, largest_block: 0, is_complete: true });
}

fn job(cost: &Cost) -> Job {
    Job {
        id: JobId::next(),
        device: Device::CPU,
        limits: Arc::default(),
        cost: cost.clone(),
        arrival: None,
        is_blocked: false,
        is_restartable: true,
        was_tried: false,
        batch_key: None,
        work: Box::new(Nothing),
        on_end: Box::new(drop),
    }
}

fn unrestartable(cost: &Cost) -> Job {
    Job { is_restartable: false, ..job(cost) }
}

/// A gate with a clock of its own.
struct Simulation {
    gate: Gate,
    threads: Threads,
    now: Instant,
    refusals: Vec<Refusal>,
}

impl Simulation {
    fn new(device: Device, threads: Threads) -> Self {
        Self { gate: Gate::new(device), threads, now: Instant::now(), refusals: Vec::new() }
    }

    fn after(&mut self, time: u64) -> Vec<Start> {
        self.now += millis(time);
        let mut refuse = |_, refusal| self.refusals.push(refusal);
        std::iter::from_fn(|| self.gate.next_start(self.threads, self.now, &mut refuse)).collect()
    }

    fn submit(&mut self, job: Job) -> Option<Start> {
        self.gate.enqueue(job, self.now);
        self.after(0).pop()
    }

    /// How many of `count` such jobs start at once.
    fn submit_many(&mut self, count: usize, make: impl Fn() -> Job) -> usize {
        (0..count).filter_map(|_| self.submit(make())).count()
    }

    fn with_timeout(&self, timeout: u64, job: Job) -> Job {
        Job { limits: Limits::new(Some(self.now + millis(timeout)), Vec::new()).into(), ..job }
    }
}

#[test]
fn a_short_call_passes_any_number_of_others() {
    let mut cpu = Simulation::new(Device::CPU, TWO);
    for _ in 0..20 {
        for lengths in [&[][..], &[50; 3], &[900; 3]] {
            cpu.submit_many(1, || job(&cost(lengths)));
            cpu.submit_many(1, || unrestartable(&cost(lengths)));
        }
        cpu.after(1000);
    }
    assert_eq!(cpu.gate.running().count(), 5);
    assert!(cpu.submit(job(&cost(&[1; 3]))).is_some());
}

#[test]
fn a_call_of_unknown_cost_gets_one_trial_when_it_would_wait() {
    let (mut cpu, unknown) = (Simulation::new(Device::CPU, TWO), cost(&[]));
    let [first, second, third] = [(); 3].map(|()| cpu.submit(job(&unknown)).unwrap());
    assert_eq!(
        [&first, &second, &third].map(|start| start.attempt.quantum),
        [None, None, Some(LEAST_TRIAL)]
    );

    let (tried, later) = (third.job.id, job(&cost(&[900; 3])));
    cpu.gate.release(third.slot, cpu.now);
    assert!(cpu.submit(later).is_none() && cpu.submit(third.job).is_none());
    cpu.gate.release(first.slot, cpu.now);
    assert_eq!(cpu.after(1).iter().map(|start| start.job.id).collect::<Vec<_>>(), [tried]);
}

#[test]
fn a_waiting_call_moves_up_once_one_like_it_has_proved_short() {
    for make in [job, unrestartable] {
        let (mut cpu, new) = (Simulation::new(Device::CPU, TWO), cost(&[]));
        cpu.submit_many(20, || job(&cost(&[900; 3])));
        let first = cpu.submit(make(&new)).unwrap();
        assert!(cpu.submit(make(&new)).is_none());
        complete(&new, 1);
        cpu.gate.release(first.slot, cpu.now);
        assert_eq!(cpu.after(1).len(), 1);
    }
}

#[test]
fn long_calls_among_short_ones_of_their_size_leave_a_slot_free() {
    let (mut cpu, mixed) = (Simulation::new(Device::CPU, TWO), cost(&[1; 3]));
    for _ in 0..20 {
        cpu.submit(unrestartable(&mixed));
        cpu.after(2000);
        (0..9).for_each(|_| complete(&mixed, 1));
        cpu.after(0);
    }
    assert!(cpu.submit(job(&cost(&[1; 3]))).is_some());
}

#[test]
fn only_calls_that_may_be_short_are_tried() {
    for (lengths, started) in
        [(&[900; 3][..], 2), (&[900, 900, 1, 900], 3), (&[900, 900, 50, 900], 2)]
    {
        let (mut cpu, cost) = (Simulation::new(Device::CPU, TWO), cost(lengths));
        assert_eq!(cpu.submit_many(9, || job(&cost)), started);
    }
}

#[test]
fn an_unknown_call_that_cannot_restart_passes_those_of_other_methods() {
    let (mut cpu, busy) = (Simulation::new(Device::CPU, TWO), cost(&[]));
    assert_eq!(cpu.submit_many(20, || unrestartable(&busy)), 2);
    assert_eq!(cpu.submit(unrestartable(&cost(&[]))).unwrap().attempt.quantum, None);
}

#[test]
fn calls_that_overrun_leave_the_short_lane_with_those_that_wait_like_them() {
    let (mut cpu, surprising) = (Simulation::new(Device::CPU, TWO), cost(&[1; 3]));
    assert_eq!(cpu.submit_many(20, || unrestartable(&surprising)), 2);
    let short = job(&cost(&[1; 3]));
    let id = short.id;
    assert!(cpu.submit(short).is_none());
    assert_eq!(cpu.gate.next_event(), Some(cpu.now + millis(10)));
    assert_eq!(cpu.after(10).iter().map(|start| start.job.id).collect::<Vec<_>>(), [id]);
}

#[test]
fn a_waiting_call_is_refused_once_too_little_time_is_left() {
    let (mut cpu, cost) = (Simulation::new(Device::CPU, TWO), cost(&[80; 3]));
    cpu.submit_many(2, || job(&cost));
    assert!(cpu.submit(cpu.with_timeout(500, job(&cost))).is_none());
    assert_eq!(cpu.gate.next_event(), Some(cpu.now + millis(410) + REFUSAL_DELAY));
    cpu.after(413);
    assert_eq!(cpu.refusals, []);
    cpu.after(1);
    assert_eq!(cpu.refusals, [Refusal::TooLate { usual: millis(90) }]);
}

#[test]
fn a_call_that_need_not_wait_runs_whatever_its_estimate() {
    let mut cpu = Simulation::new(Device::CPU, TWO);
    assert!(cpu.submit(cpu.with_timeout(10, job(&cost(&[80; 3])))).is_some());
}

#[test]
fn a_blocked_call_takes_no_slot_and_still_meets_its_deadline() {
    let mut cpu = Simulation::new(Device::CPU, TWO);
    assert!(
        cpu.submit(cpu.with_timeout(10, Job { is_blocked: true, ..job(&cost(&[])) })).is_none()
    );
    cpu.after(14);
    assert_eq!(cpu.refusals, [Refusal::Deadline]);
}

#[test]
fn a_gpu_runs_four_calls_whatever_the_processors() {
    for processors in [1, 64] {
        let mut gpu = Simulation::new(Device(1), Threads { processors, ..TWO });
        assert_eq!(gpu.submit_many(9, || job(&cost(&[]))), 4);
    }
}

#[test]
fn teams_shrink_with_demand_unless_they_are_fixed() {
    let (eight, cost) =
        (Threads { processors: 8, team_size: 8, team_is_fixed: false }, cost(&[50; 3]));
    let mut cpu = Simulation::new(Device::CPU, eight);
    assert_eq!(
        [(); 5].map(|()| cpu.submit(job(&cost)).unwrap().attempt.team_size),
        [8, 4, 2, 2, 1]
    );
    let mut cpu = Simulation::new(Device::CPU, Threads { team_is_fixed: true, ..eight });
    assert_eq!([(); 2].map(|()| cpu.submit(job(&cost)).unwrap().attempt.team_size), [8, 8]);
}

#[test]
fn a_short_call_that_missed_a_batch_does_not_wait_behind_longer_ones() {
    let (mut cpu, short) = (Simulation::new(Device::CPU, TWO), cost(&[2; 3]));
    short.lock().load_in_batch = Some(Load { work: millis(1), bytes: 0 });
    let call = || Job { batch_key: Some(1), ..job(&short) };
    cpu.submit_many(20, || job(&cost(&[200; 3])));
    let first = cpu.submit(call()).unwrap();
    Batch::new(first.inbox).close();
    assert!(cpu.submit(call()).is_none());
    cpu.gate.release(first.slot, cpu.now);
    assert_eq!(cpu.after(1).len(), 1);
}

#[test]
fn fixed_teams_take_every_processor_before_they_batch() {
    let mut cpu =
        Simulation::new(Device::CPU, Threads { processors: 8, team_size: 1, team_is_fixed: true });
    assert_eq!(cpu.submit_many(12, || batchable(1, 1, 1)), 8);
}

/// A call of 20 ms that adds `work` milliseconds and `mebibytes` to a batch.
fn batchable(key: usize, work: u64, mebibytes: usize) -> Job {
    let cost = cost(&[20; 3]);
    cost.lock().load_in_batch = Some(Load { work: millis(work), bytes: mebibytes << 20 });
    Job { batch_key: Some(key), ..job(&cost) }
}

#[test]
fn a_batch_is_bounded_by_time_memory_and_deadlines() {
    for (work, mebibytes, timeout, joiners) in
        [(10, 1, 9000, 13), (1, 16, 9000, 3), (10, 1, 100, 3)]
    {
        let mut cpu = Simulation::new(Device::CPU, TWO);
        let leader = cpu.submit(cpu.with_timeout(timeout, batchable(1, work, mebibytes))).unwrap();
        assert_eq!(cpu.submit_many(joiners, || batchable(1, work, mebibytes)), 0);
        assert!(cpu.submit(batchable(1, work, mebibytes)).is_some());
        assert_eq!(Batch::new(leader.inbox).close().len(), joiners);
    }
}

#[test]
fn only_calls_of_its_method_join_a_batch_and_only_while_it_is_open() {
    let mut cpu = Simulation::new(Device::CPU, TWO);
    let leader = cpu.submit(batchable(1, 1, 1)).unwrap();
    assert!(cpu.submit(batchable(2, 1, 1)).is_some());
    assert!(Batch::new(leader.inbox).close().is_empty());
    assert_eq!(cpu.submit_many(5, || batchable(1, 1, 1)), 0);
    cpu.gate.release(leader.slot, cpu.now);
    assert_eq!(Batch::new(cpu.after(1).remove(0).inbox).close().len(), 4);
}

#[test]
fn only_a_call_that_is_known_to_be_brief_and_can_start_again_stays_on_its_caller() {
    let cpu = Simulation::new(Device::CPU, TWO);
    let stays = |job: Job| cpu.gate.lets_caller_run(&job, cpu.now);
    let brief = cost(&[4; 3]);
    assert!(stays(job(&brief)));
    assert!(!stays(unrestartable(&brief)) && !stays(Job { is_blocked: true, ..job(&brief) }));
    assert_eq!([100, 500].map(|time| stays(cpu.with_timeout(time, job(&brief)))), [false, true]);
    for calls in [&[4, 4][..], &[12; 3], &[1, 1, 1, 9]] {
        assert!(!stays(job(&cost(calls))), "{calls:?}");
    }
}

#[test]
fn a_call_on_its_caller_counts_as_running_and_company_sends_later_ones_to_workers() {
    let (mut cpu, brief) = (Simulation::new(Device::CPU, TWO), cost(&[4; 3]));
    let first = cpu.gate.start_on_caller(job(&brief), TWO, cpu.now);
    assert_eq!(first.attempt, Attempt { team_size: 2, quantum: Some(ON_CALLER) });
    assert!(!cpu.gate.lets_caller_run(&job(&brief), cpu.now));
    let second = cpu.submit(job(&brief)).unwrap();
    assert_eq!(second.attempt.team_size, 1);
    for slot in [first.slot, second.slot] {
        cpu.gate.release(slot, cpu.now);
    }
    let stays_after = |time| cpu.gate.lets_caller_run(&job(&brief), cpu.now + millis(time));
    assert_eq!([900, 1100].map(stays_after), [false, true]);
}
