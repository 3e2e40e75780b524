//! The one way in from Java: errors and panics become exceptions, and deferred work gets done.

use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::objects::JClass;
use jni::{EnvUnowned, Outcome};
use torchscope_runtime::{Entered, report};
use torchscope_torch::{Error, Kind};

use crate::java::{Failure, Java, Result};
use crate::logging;

/// Runs the body of a native method. On failure an exception is pending and the result is a dummy.
pub fn enter<'local, T: Default>(
    mut env: EnvUnowned<'local>,
    class: &JClass<'local>,
    body: impl FnOnce(&mut Java<'_, 'local>) -> Result<T>,
) -> T {
    let outcome = env.with_env(|env| {
        let mut java = Java { env, class };
        let result = catch_unwind(AssertUnwindSafe(|| body(&mut java).map_err(with_holders)))
            .unwrap_or_else(|panic| Err(Error::from_panic(&*panic).into()));
        logging::deliver(&mut java);
        result.or_else(|failure| java.throw(failure).map(|()| T::default()))
    });
    match outcome.into_outcome() {
        Outcome::Ok(value) => value,
        // Throwing reports the pending exception as an error, whether ours or the JVM's own.
        Outcome::Err(_) | Outcome::Panic(_) => T::default(),
    }
}

/// As [`enter`], for a body that uses the runtime.
pub fn runtime<'local, T: Default>(
    env: EnvUnowned<'local>,
    class: &JClass<'local>,
    body: impl FnOnce(&mut Java<'_, 'local>) -> Result<T>,
) -> T {
    enter(env, class, |java| {
        let _entered = Entered::now();
        body(java)
    })
}

fn with_holders(failure: Failure) -> Failure {
    match failure {
        Failure::Native(error) if error.kind == Kind::MemoryLimit => {
            let _entered = Entered::now();
            report::name_holders(error).into()
        }
        other => other,
    }
}
