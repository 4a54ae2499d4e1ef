//! Flow control. A frame is sent only with a *credit*: the receiver's promise of a posted buffer.
//!
//! Each lane has a standing *share* of credits, which come back as its buffers are posted again.
//! They ride in the header of any send. When none is going that way, they go in a *credit update*:
//! a bare header on the first lane, which has buffers set aside for them.
//!
//! On iWARP a send to an empty shared queue ends the connection, so no more is promised than is
//! posted. Shares then take at most half of the queue, and late peers may get none. The rest is
//! *lent* to whoever runs dry and asks, and a loan that goes unused is returned.

mod ledger;
mod shared;
#[cfg(test)]
mod tests;

pub(crate) use ledger::{Ledger, UPDATE_BUFFERS};
pub(crate) use shared::SharedCredits;
