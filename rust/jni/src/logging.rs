//! Sends log records to Java's `System.Logger`, and to standard error as `RUST_LOG` asks.
//!
//! Records are made on threads that the JVM does not know, so they wait for the next return to Java.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use jni::{JValue, jni_sig, jni_str};
use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

use crate::java::{Java, Result};

const MOST_WAITING: usize = 1000;

static WAITING: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());
static ANY_WAITING: AtomicBool = AtomicBool::new(false);

struct Logger(env_logger::Logger);

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("torchscope") && metadata.level() <= Level::Debug
    }

    fn log(&self, record: &Record) {
        self.0.log(record);
        if self.enabled(record.metadata()) {
            let mut waiting = WAITING.lock();
            if waiting.len() < MOST_WAITING {
                waiting.push((record.level(), record.args().to_string()));
                ANY_WAITING.store(true, Relaxed);
            }
        }
    }

    fn flush(&self) {
        self.0.flush();
    }
}

/// Only the first call has an effect.
pub fn install() {
    let stderr =
        env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("off")).build();
    let level = stderr.filter().max(LevelFilter::Debug);
    if log::set_boxed_logger(Box::new(Logger(stderr))).is_ok() {
        log::set_max_level(level);
    }
}

pub fn deliver(java: &mut Java) {
    if ANY_WAITING.load(Relaxed) && !java.env.exception_check() {
        ANY_WAITING.store(false, Relaxed);
        let records = std::mem::take(&mut *WAITING.lock());
        // The application's logger failing is no reason to fail its call.
        if records
            .iter()
            .try_for_each(|(level, message)| deliver_one(java, *level, message))
            .is_err()
        {
            java.env.exception_clear();
        }
    }
}

fn deliver_one(java: &mut Java, level: Level, message: &str) -> Result<()> {
    java.env.with_local_frame(2, |env| {
        let arguments = [
            JValue::Int(level as i32),
            JValue::Object(&env.byte_array_from_slice(message.as_bytes())?.into()),
        ];
        env.call_static_method(java.class, jni_str!("log"), jni_sig!("(I[B)V"), &arguments)?;
        Ok(())
    })
}
