//! The reasons for which work is refused memory or time.

use std::sync::Arc;
use std::time::Duration;

/// Why work may not go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    ProcessLimit {
        needed: usize,
        held: usize,
        limit: usize,
    },
    Budget {
        owner: Arc<str>,
        needed: usize,
        held: usize,
        limit: usize,
    },
    System {
        needed: usize,
    },
    /// The process reached its limit while this call held the most.
    Evicted {
        held: usize,
        limit: usize,
    },
    Deadline,
    /// The call has waited so long that less than its `usual` time is left before the deadline.
    TooLate {
        usual: Duration,
    },
    /// The call has used its quantum, and is to start again.
    Preempted,
    Cancelled,
}
