//! Large messages, which stay in the sender's buffer until they have met their receive.
//!
//! The sender announces one with an RTS. The receiver cuts it into chunks and gives each to
//! whichever active path is free, as a read of the sender's memory or as a CTS that the sender
//! answers with data frames. A FIN then ends the send.
//!
//! A chunk belongs to one path at a time, and data for any other is discarded. So a path that wakes
//! up late cannot write into a buffer that has been handed back.
//!
//! Long puts and gets move in the same way. Their RTS is `rma`'s, which then asks here how they stand.

mod fetch;
mod fetches;
mod offers;
mod rate;
mod stage;

pub(super) use fetch::{Keys, Room};
pub(super) use fetches::{Fetches, MOST_CHUNKS, Ticket};
pub(super) use offers::{Offers, Source};
pub(super) use rate::Rate;
