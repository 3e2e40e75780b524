//! The one way in from Java: errors and panics become exceptions, and deferred work gets done.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::objects::{JByteArray, JClass, JThrowable};
use jni::{Env, EnvUnowned, JValue, Outcome, jni_sig, jni_str};
use torchscope_runtime::{Entered, report};
use torchscope_torch::{Error, Kind};

use crate::logging;

pub enum Failure {
    Native(Error),
    Jni(jni::errors::Error),
}

pub type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Native(error)
    }
}

impl From<jni::errors::Error> for Failure {
    fn from(error: jni::errors::Error) -> Self {
        Self::Jni(error)
    }
}

/// A native method's view of the JVM.
pub struct Java<'j, 'local> {
    pub env: &'j mut Env<'local>,
    /// The `Native` class that was called.
    pub class: &'j JClass<'local>,
}

impl<'local> Java<'_, 'local> {
    pub fn bytes(&mut self, array: &JByteArray) -> Result<Vec<u8>> {
        Ok(self.env.convert_byte_array(array)?)
    }

    /// Text crosses as UTF-8 bytes. JNI's own strings are in a modified form of it.
    pub fn text(&mut self, array: &JByteArray) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(array)?).into_owned())
    }

    pub fn reply(&mut self, bytes: impl AsRef<[u8]>) -> Result<JByteArray<'local>> {
        Ok(self.env.byte_array_from_slice(bytes.as_ref())?)
    }

    fn throw(&mut self, failure: Failure) -> Result<()> {
        let error = match failure {
            _ if self.env.exception_check() => return Ok(()),
            Failure::Native(error) => error,
            Failure::Jni(jni::errors::Error::JniCall(jni::errors::JniError::NoMemory)) => {
                Error::new(Kind::MemoryLimit, "The Java heap has no room for the result.")
            }
            Failure::Jni(error) => {
                Error::new(Kind::Internal, format!("A JNI call failed: {error}"))
            }
        };
        let arguments =
            [JValue::Int(error.kind as i32), JValue::Object(&self.reply(&error.message)?.into())];
        let signature = jni_sig!("(I[B)Ljava/lang/RuntimeException;");
        let exception = self.env.call_static_method(
            self.class,
            jni_str!("exception"),
            signature,
            &arguments,
        )?;
        let exception = self.env.cast_local::<JThrowable>(exception.l()?)?;
        Ok(self.env.throw(exception)?)
    }
}

/// Runs the body of a native method. On failure an exception is pending and the result is a dummy.
pub fn enter<'local, T: Default>(
    mut env: EnvUnowned<'local>,
    class: &JClass<'local>,
    body: impl FnOnce(&mut Java<'_, 'local>) -> Result<T>,
) -> T {
    let outcome = env.with_env(|env| {
        let mut java = Java { env, class };
        let result = catch_unwind(AssertUnwindSafe(|| body(&mut java).map_err(with_holders)))
            .unwrap_or_else(|panic| Err(panicked(&*panic)));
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

/// By now the refused work has let go of its memory and its locks.
fn with_holders(failure: Failure) -> Failure {
    match failure {
        Failure::Native(error) if error.kind == Kind::MemoryLimit => {
            let _entered = Entered::now();
            Error::new(error.kind, error.message + &report::largest_holders()).into()
        }
        other => other,
    }
}

fn panicked(payload: &(dyn Any + Send)) -> Failure {
    let text = payload
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| payload.downcast_ref().copied());
    Error::new(
        Kind::Internal,
        format!("torchscope panicked, which is a bug in it: {}", text.unwrap_or("no message")),
    )
    .into()
}
