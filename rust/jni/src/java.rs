//! A native method's view of the JVM, and the ways in which it can fail.

use jni::objects::{JByteArray, JClass, JThrowable};
use jni::{Env, JValue, jni_sig, jni_str};
use torchscope_torch::{Error, Kind};

pub enum Failure {
    Native(Error),
    Jni(jni::errors::Error),
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn into_error(self) -> Error {
        match self {
            Self::Native(error) => error,
            Self::Jni(jni::errors::Error::JniCall(jni::errors::JniError::NoMemory)) => {
                Error::new(Kind::MemoryLimit, "The Java heap has no room for the result.")
            }
            Self::Jni(error) => Error::new(Kind::Internal, format!("A JNI call failed: {error}")),
        }
    }
}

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

    pub fn throw(&mut self, failure: Failure) -> Result<()> {
        if self.env.exception_check() {
            return Ok(());
        }
        let error = failure.into_error();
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
