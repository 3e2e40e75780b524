//! The reasons for which work is refused memory or time.

use std::sync::Arc;

/// Why memory was not given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    ProcessLimit { needed: usize, held: usize, limit: usize },
    Budget { owner: Arc<str>, needed: usize, held: usize, limit: usize },
    System { needed: usize },
    Deadline,
    Cancelled,
}
