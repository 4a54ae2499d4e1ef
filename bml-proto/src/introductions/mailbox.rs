//! The introductions that have arrived, and those that wait for a connection.
//!
//! Both queues drop what does not fit, since a query is repeated until its sender gets through.

use std::collections::VecDeque;

use btl_core::{EndpointId, Host};

use crate::route::module_list::ModuleList;
use crate::time::Time;
use crate::wire::{Introduction, Malformed, Topic};

const MOST_WAITING: usize = 256;

/// An introduction that has arrived.
pub(crate) struct Letter {
    pub from: u32,
    pub topic: Topic,
    pub subject: EndpointId,
    pub host: Host,
    pub modules: Option<ModuleList>,
}

struct Held {
    to: u32,
    about: u32,
    body: Vec<u8>,
    until: Time,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    arrived: VecDeque<Letter>,
    held: VecDeque<Held>,
}

impl Mailbox {
    pub fn receive(&mut self, from: u32, frame: Introduction<'_>) -> Result<(), Malformed> {
        let modules = (frame.topic != Topic::Query).then(|| ModuleList::decode(frame.modules));
        let letter = Letter {
            from,
            topic: frame.topic,
            subject: frame.subject,
            host: frame.host,
            modules: modules.transpose().map_err(|_| Malformed::Modules)?,
        };
        if self.arrived.len() < MOST_WAITING {
            self.arrived.push_back(letter);
        }
        Ok(())
    }

    pub(super) fn has_arrivals(&self) -> bool {
        !self.arrived.is_empty()
    }

    pub fn next_arrival(&mut self) -> Option<Letter> {
        self.arrived.pop_front()
    }

    /// Keeps a frame for peer `to`, in place of any earlier one `about` the same peer.
    pub fn hold(&mut self, (to, about): (u32, u32), body: Vec<u8>, until: Time) {
        self.held.retain(|it| (it.to, it.about) != (to, about));
        if self.held.len() == MOST_WAITING {
            self.held.pop_front();
        }
        self.held.push_back(Held {
            to,
            about,
            body,
            until,
        });
    }

    /// The frames for a peer, each with whom it is about.
    pub(super) fn take_held(&mut self, to: u32, now: Time) -> Vec<(u32, Vec<u8>)> {
        let mut taken = Vec::new();
        self.held.retain_mut(|it| {
            if it.to == to && now < it.until {
                taken.push((it.about, std::mem::take(&mut it.body)));
            }
            it.to != to && now < it.until
        });
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn held_frames_are_bounded_replaced_and_given_out_once() {
        let (mut mailbox, until) = (Mailbox::default(), Time::from_secs(1));
        (0..1000).for_each(|about| mailbox.hold((1, about), vec![0], until));
        mailbox.hold((1, 999), vec![1], until);
        let taken = mailbox.take_held(1, Time::ZERO);
        assert_eq!(
            (taken.len(), taken.last()),
            (MOST_WAITING, Some(&(999, vec![1])))
        );
        assert_eq!(mailbox.take_held(1, Time::ZERO), []);
        mailbox.hold((1, 2), vec![0], until);
        assert_eq!(mailbox.take_held(1, until), []);
    }
}
