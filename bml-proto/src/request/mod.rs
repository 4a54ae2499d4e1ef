//! Unfinished operations, and how their ends reach the caller.

mod completion;
mod table;

pub use completion::{Completion, CompletionQueue, QueueId};
pub use table::{Notify, Outcome};
pub(crate) use table::{Requests, Stage};
