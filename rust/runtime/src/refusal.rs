//! Turns the allocator's refusals into errors that name the numbers and the remedy.

use std::fmt::Display;

use torchscope_memory::{Outcome, Refusal};
use torchscope_torch::{ByteSize, Error, Kind, Result};

/// The result of an operation. A refusal outranks whatever libtorch made of it.
pub(crate) fn conclude<T>(outcome: Outcome<Result<T>>, who: &dyn Display) -> Result<T> {
    match outcome.refusal {
        Some(refusal) => Err(explain(&refusal, who)),
        None => outcome.value,
    }
}

/// `who` is the subject of the sentence: the scope or the load that was refused.
pub(crate) fn explain(refusal: &Refusal, who: &dyn Display) -> Error {
    let (kind, message) = match *refusal {
        Refusal::Budget { ref owner, needed, held, limit } => {
            let [needed, held, limit] = [needed, held, limit].map(ByteSize);
            let message = format!(
                "{owner} needs {needed} more, but holds {held} of its {limit} limit, working \
                 memory included. Raise it with ScopeOptions.withLimit."
            );
            (Kind::MemoryLimit, message)
        }
        Refusal::ProcessLimit { needed, held, limit } => {
            let [needed, held, limit] = [needed, held, limit].map(ByteSize);
            let message = format!(
                "{who} needs {needed} more, but the process holds {held} of its {limit} limit, \
                 working memory included. Close what is not needed, or raise it with \
                 NativeMemory.setLimit."
            );
            (Kind::MemoryLimit, message)
        }
        Refusal::Evicted { held, limit } => {
            let [held, limit] = [held, limit].map(ByteSize);
            let message = format!(
                "{who} had the largest call, with {held} of working memory, when the process reached \
                 its {limit} limit. Send smaller inputs, or raise it with NativeMemory.setLimit."
            );
            (Kind::MemoryLimit, message)
        }
        Refusal::System { needed } => (
            Kind::MemoryLimit,
            format!(
                "{who} needs {} more, and the operating system has refused it.",
                ByteSize(needed)
            ),
        ),
        Refusal::Deadline => (
            Kind::Deadline,
            format!("{who} has passed its deadline, which was set with ScopeOptions.withTimeout."),
        ),
        Refusal::TooLate { usual } => (
            Kind::Deadline,
            format!(
                "{who} would pass its deadline, so its call was not started: it had to wait for others, \
                 and such calls take up to {usual:.1?}. The deadline was set with ScopeOptions.withTimeout."
            ),
        ),
        Refusal::Preempted => {
            (Kind::Internal, format!("{who} had a call that was not started again."))
        }
        Refusal::Cancelled => (Kind::Cancelled, format!("{who} was closed during the call.")),
    };
    Error::new(kind, message)
}
