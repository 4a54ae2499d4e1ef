//! Gets a first connection made when dialling the peer's known addresses does not.
//!
//! An endpoint whose dials go unanswered sends a *query* to some other peers, its *brokers*. A broker
//! answers with the addresses that it knows, and passes a *call* to the peer, which then dials.
//!
//! A dial that the application did not ask for is a *trial*. It is dropped after a while, and says
//! nothing about the life of the endpoint that it went to.
//!
//! These files keep the state and the timers. `worker/introducing.rs` acts on the channels.

mod brokers;
mod calls;
mod mailbox;
mod schedule;

pub(crate) use brokers::{Walk, brokers_of};
pub(crate) use calls::Calls;
pub(crate) use mailbox::{Letter, Mailbox};
pub(crate) use schedule::Schedule;

use crate::card;
use crate::route::left_out;
use crate::route::module_list::ModuleList;
use crate::time::{Time, earliest};

pub(crate) struct Introductions {
    pub schedule: Schedule,
    pub mailbox: Mailbox,
    pub calls: Calls,
    /// The search for our own broker, through which other ranks can have us dial them.
    pub own_broker: Option<Walk>,
    /// The addresses that this endpoint's card had no room for.
    pub left_out: String,
}

impl Introductions {
    /// `local` is what the endpoint's card was made from.
    pub fn new(local: &ModuleList) -> Self {
        Self {
            schedule: Schedule::default(),
            mailbox: Mailbox::default(),
            calls: Calls::default(),
            own_broker: None,
            left_out: left_out::some_of(card::names_left_out(local)),
        }
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        match self.mailbox.has_arrivals() {
            true => Some(Time::ZERO),
            false => earliest([self.schedule.poll_timeout(), self.calls.poll_timeout()]),
        }
    }

    /// The peer has connected. Returns the frames that waited for that.
    pub fn handle_met(&mut self, peer: u32, now: Time) -> Vec<Vec<u8>> {
        self.schedule.handle_met(peer);
        self.calls.remove(peer);
        let held = self.mailbox.take_held(peer, now);
        (held.iter()).for_each(|(about, _)| self.schedule.note_told(*about));
        held.into_iter().map(|(_, body)| body).collect()
    }
}
