//! Which methods may run on a thread that is not a worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use torchscope_memory::{Operation, Quantum, Refusal};

use super::*;

/// After a call on each of these numbers of rows.
fn suits_any_thread(result: &str, calls: &[i64]) -> bool {
    let source = format!("def forward(self, x):\n  y = (x @ x.t()).relu()\n  return {result}");
    let model = load(&Origin::Source(source), true);
    for &rows in calls {
        forward(&model, &[random(&mut fastrand::Rng::with_seed(0), &[rows, 8])]).0.unwrap();
    }
    model.methods[0].suits_any_thread()
}

#[test]
fn kernels_may_do_any_work_and_libtorch_a_little() {
    assert!(suits_any_thread("y, {'more': y + 1}", &[200]));
    assert!(suits_any_thread("y.atan() + 1", &[20]));
}

#[test]
fn one_large_operator_on_libtorch_keeps_a_method_on_workers() {
    assert!(!suits_any_thread("y.atan() + 1", &[200, 20]));
    assert!(!suits_any_thread("torch.kron(y, y) + 1", &[20]));
}

#[test]
fn so_does_a_convolution_on_libtorch_or_anything_outside_the_plan() {
    assert!(!suits_any_thread("torch.conv3d(y[None, None, None], y[None, None, None]) + 1", &[2]));
    assert!(!suits_any_thread("y if bool(y.sum() > 0) else x", &[2]));
}

#[test]
fn a_call_on_its_caller_gives_way_at_the_first_such_operator() {
    let source = "def forward(self, x):\n  return (x + 1).atan() * 2";
    let model = load(&Origin::Source(source.into()), true);
    let refusal = |needs_no_team, elements| {
        let input = random(&mut fastrand::Rng::with_seed(0), &[elements]);
        let quantum = Quantum { time: Duration::from_hours(1), block: usize::MAX, needs_no_team };
        let operation = Operation::under(&Arc::default()).within(Some(quantum), Instant::now());
        operation.enter(|| forward(&model, &[input])).refusal
    };
    assert_eq!([refusal(true, 32_767), refusal(false, 32_768)], [None, None]);
    assert_eq!(refusal(true, 32_768), Some(Refusal::Preempted));
}
