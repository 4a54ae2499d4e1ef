//! The send side. `sender` decides whether and where a frame may go, and `poster` puts it there.

mod outbound;
mod pool;
mod poster;
mod queue;
mod sender;

pub(crate) use sender::Sender;
