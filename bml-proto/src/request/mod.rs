mod completion;
pub use completion::{CompletionQueue, QueueId};
