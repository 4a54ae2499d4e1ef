//! A ring of frames with one producer and one consumer, in different processes.
//!
//! A region starts with a few control words, and records fill the rest (`layout`). A record is a
//! header word and a frame. The header is stored last and is itself the ready flag, so a small
//! frame costs the consumer one cache miss.
//!
//! A header is ready if it bears the consumer's lap. Bytes left from an earlier lap could look
//! like that by chance, so before the producer publishes a record it inspects the word that will
//! follow, and clears it in the rare case that it does. The inspection only reads, and so does not
//! take the line from the consumer as clearing every time would.
//!
//! The producer may end a lap anywhere with a wrap record. It does so early while the consumer
//! keeps up, so a lightly used ring touches only its first pages (`window`).
//!
//! Either end may stop watching the ring, and ask the other to tell it of news (`wakeups`).

mod consumer;
mod layout;
mod producer;
#[cfg(test)]
mod tests;
mod wakeups;
mod warming;
mod window;

pub(crate) use consumer::Consumer;
#[cfg(test)]
pub(crate) use layout::DATA;
pub(crate) use layout::{Corrupt, MAX_REGION, REGION_UNIT, room_for};
pub(crate) use producer::{Producer, Refusal};
pub(crate) use wakeups::Barrier;
