//! Runs plans beside libtorch, and reads from the log which kernels ran.

mod fusions;
mod gpu;
mod operators;
mod threads;

use std::cell::{Cell, RefCell};
use std::path::Path;

use log::{LevelFilter, Log, Metadata, Record};
use torchscope_torch::{Device, Result, Stack, Tensor, Value};

use crate::{Model, ModelOptions, Origin, Precision};

thread_local!(static STEPS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

thread_local!(pub static AS_ON_A_GPU: Cell<bool> = const { Cell::new(false) });

struct StepLog;

impl Log for StepLog {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().ends_with("plan::step")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            STEPS.with_borrow_mut(|steps| steps.push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

fn load(origin: &Origin, optimize: bool) -> Model {
    crate::install().unwrap();
    _ = log::set_logger(&StepLog).map(|()| log::set_max_level(LevelFilter::Trace));
    let options = ModelOptions {
        device: Device::CPU,
        optimize,
        precision: Precision::Full,
        trusts_inputs: false,
        concurrent_calls: 1,
    };
    Model::load("test", origin, options).value.unwrap()
}

fn fixture(file: &str) -> Origin {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().find_map(|folder| {
        Some(folder.join("tests/fixtures/models").join(file)).filter(|path| path.exists())
    });
    Origin::File(path.unwrap())
}

/// Also returns the steps that ran on kernels, such as `conv2d+relu`.
fn forward(model: &Model, inputs: &[Tensor]) -> (Result<Value>, Vec<String>) {
    STEPS.take();
    let stack: Stack =
        [model.object().into()].into_iter().chain(inputs.iter().map(Value::from)).collect();
    let results =
        model.methods[model.method_index("forward").unwrap()].run(stack, model.state(), 2);
    let on_kernels = STEPS.take().into_iter().filter(|step| step.ends_with("in a kernel"));
    let names = on_kernels.map(|step| step.split(' ').next().unwrap().to_owned());
    (results.map(|mut results| results.pop().unwrap()), names.collect())
}

/// Values from -1 to 1.
fn random(rng: &mut fastrand::Rng, sizes: &[i64]) -> Tensor {
    let values: Vec<f32> = (0..sizes.iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect();
    tch::Tensor::from_slice(&values).view(sizes).into()
}
