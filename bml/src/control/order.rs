//! What `bml drain` and `bml undrain` ask of a process, and what it answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// It is repeated until every process has got as far as it says. A [`Decision`](super::Decision)
/// goes with it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainOrder {
    /// Tells one run of the command from another.
    pub id: u64,
    /// A module, or something else that names some, as the user wrote it.
    pub name: String,
    /// How far to go.
    pub step: DrainStep,
    /// A drain that is still undecided after this long is called off. Its command may be stopped.
    pub lease: Duration,
}

/// See [`DrainOrder`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainStep {
    /// Have each peer prove another path.
    Vet,
    /// Move the traffic, and close the connections.
    Move,
    /// Put the modules back into use. That needs no decision.
    Undrain,
    /// Act on the decision now.
    Settle,
}

/// How far a process has got.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainReport {
    /// That of its slowest endpoint.
    pub standing: DrainStanding,
    /// The modules that the name stands for.
    pub modules: Vec<String>,
    /// Whether any of them was not yet as the order wants it.
    pub is_news: bool,
    /// Other modules that are in use on the same interface.
    pub neighbours: Vec<String>,
    /// All its modules.
    pub choices: Vec<String>,
}

/// See [`DrainReport`]. Later ones are worse.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DrainStanding {
    /// The step is complete.
    #[default]
    Done,
    /// It is not, for this reason.
    Waiting(String),
    /// It cannot be, for this reason.
    Refused(String),
}
