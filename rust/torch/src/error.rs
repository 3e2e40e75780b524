//! The one error type. Each kind is one Java exception.

use std::any::Any;
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How libtorch's own message starts. The interpreter passes on an error's text and not its type.
pub const CUDA_OUT_OF_MEMORY: &str = "CUDA out of memory";

/// Mirrored by `Failure.java`, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Argument,
    State,
    Load,
    Execution,
    MemoryLimit,
    Deadline,
    Cancelled,
    Overloaded,
    Internal,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref().copied()).unwrap_or("no message");
        Self::new(Kind::Internal, format!("torchscope panicked, which is a bug in it: {text}"))
    }

    /// Rewrites the message of an error of this `kind`, and leaves any other as it is.
    pub fn reword(self, kind: Kind, reword: impl FnOnce(&str) -> String) -> Self {
        if self.kind == kind { Self::new(kind, reword(&self.message)) } else { self }
    }

    fn from_libtorch(message: &str) -> Self {
        let readable = message.split("\nException raised from ").next().unwrap_or(message);
        let is_memory = readable.contains(CUDA_OUT_OF_MEMORY);
        Self::new(
            if is_memory { Kind::MemoryLimit } else { Kind::Execution },
            cause_first(readable.trim()),
        )
    }
}

/// Moves the cause from the end of the interpreter's message to its start. A log often keeps one line.
fn cause_first(message: &str) -> String {
    const PREAMBLE: &str = "The following operation failed in the TorchScript interpreter.\n";
    let Some(rest) = message.strip_prefix(PREAMBLE) else { return message.into() };
    // The cause is the first line to start with an exception's class. Lines of source start with
    // spaces or with `def`.
    let names_class = |line: &str| {
        line.split_once(':').is_some_and(|(class, _)| {
            class.chars().all(|c| c.is_alphanumeric() || "._".contains(c))
        })
    };
    let traceback: usize =
        rest.split_inclusive('\n').take_while(|line| !names_class(line)).map(str::len).sum();
    let (traceback, cause) = rest.split_at(traceback);
    let cause =
        cause.strip_prefix("RuntimeError: ").or(cause.strip_prefix("builtins.")).unwrap_or(cause);
    // A node without source, such as one that runs a plan, gives a heading with nothing below it.
    let traceback = if traceback.trim().contains('\n') { traceback } else { "" };
    // An exception without a message is its class and a colon.
    let cause = cause.trim();
    let cause = cause.strip_suffix(':').filter(|class| !class.contains(' ')).unwrap_or(cause);
    // A forked task's failure has a preamble and a traceback of its own.
    format!("{}\n\n{}", cause_first(cause), traceback.trim()).trim().into()
}

impl From<cxx::Exception> for Error {
    fn from(exception: cxx::Exception) -> Self {
        Self::from_libtorch(exception.what())
    }
}

impl From<tch::TchError> for Error {
    fn from(error: tch::TchError) -> Self {
        match error {
            tch::TchError::Torch(message) => Self::from_libtorch(&message),
            other => Self::new(Kind::Execution, other.to_string()),
        }
    }
}

/// Returns an error of a [`Kind`], with a formatted message.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::Kind::$kind, format!($($message)+)))
    };
}

/// A byte count as people read it.
pub struct ByteSize(pub usize);

impl fmt::Display for ByteSize {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
        match units.into_iter().find(|&(_, shift)| self.0 >> shift > 0) {
            Some((unit, shift)) => {
                write!(out, "{:.1} {unit}", self.0 as f64 / f64::from(1 << shift))
            }
            None => write!(out, "{} B", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpp_backtrace_is_dropped() {
        let error = Error::from_libtorch("bad shape\nException raised from f at a.cpp:1\nframe #0");
        assert_eq!(error.message, "bad shape");
    }

    #[test]
    fn sizes_use_the_largest_unit() {
        let texts = [1023, 1536, 5 << 20, 3 << 30].map(|bytes| ByteSize(bytes).to_string());
        assert_eq!(texts, ["1023 B", "1.5 KiB", "5.0 MiB", "3.0 GiB"]);
    }
}
