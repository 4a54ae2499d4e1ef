//! What a process says of itself.

use serde::{Deserialize, Serialize};

/// A process's reply to a request for its status.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessReport {
    /// How many endpoints it has.
    pub endpoints: usize,
}
