//! The latest events, which each reader takes at its own pace.

use std::collections::VecDeque;

use crate::status::Event;

/// Beyond this many events, the oldest are dropped.
const MOST_EVENTS: usize = 4096;

#[derive(Default)]
pub(crate) struct EventLog {
    events: VecDeque<Event>,
    /// The number of the oldest, and of the first that the default context has not seen.
    first: u64,
    unseen: u64,
    has_readers: bool,
}

/// A reader's place among an endpoint's events.
#[derive(Debug, Clone, Copy)]
pub struct EventCursor {
    next: u64,
    missed: u64,
}

impl EventCursor {
    /// How many events were dropped before the reader came to them.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

impl EventLog {
    pub fn push(&mut self, event: Event) {
        if self.events.len() == MOST_EVENTS {
            self.events.pop_front();
            self.first += 1;
        }
        self.events.push_back(event);
    }

    /// The default context's next event. With `is_shared`, it is kept for other contexts.
    #[inline]
    pub fn next_event(&mut self, is_shared: bool) -> Option<Event> {
        (self.unseen < self.end()).then_some(())?;
        let mut next = self.unseen;
        let event = self.event_from(&mut next, |_| true);
        self.unseen = next;
        if !is_shared && !self.has_readers {
            self.events.drain(..(next - self.first) as usize);
            self.first = next;
        }
        event
    }

    /// The first event from number `next` on that is about a wanted peer. `next` moves past it.
    pub fn event_from(&self, next: &mut u64, is_wanted: impl Fn(u32) -> bool) -> Option<Event> {
        *next = self.first.max(*next);
        let mut unseen = self.events.range((*next - self.first) as usize..);
        let found = unseen.find(|event| {
            *next += 1;
            is_wanted(event.peer.0)
        });
        found.cloned()
    }

    /// The number that the next event will get.
    #[inline]
    pub fn end(&self) -> u64 {
        self.first + self.events.len() as u64
    }

    /// A place at the oldest event that is still kept. From now on, reading drops none.
    pub fn open_cursor(&mut self) -> EventCursor {
        self.has_readers = true;
        let (next, missed) = (self.first, 0);
        EventCursor { next, missed }
    }

    pub fn read(&self, cursor: &mut EventCursor) -> Option<Event> {
        cursor.missed += self.first.saturating_sub(cursor.next);
        self.event_from(&mut cursor.next, |_| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Peer;
    use crate::status::EventKind;

    #[test]
    fn a_reader_that_falls_behind_is_told_how_many_it_missed() {
        let mut log = EventLog::default();
        let (mut quick, mut slow) = (log.open_cursor(), log.open_cursor());
        for peer in 0..MOST_EVENTS as u32 + 5 {
            log.push(Event {
                at: <_>::default(),
                peer: Peer(peer),
                host: None,
                kind: EventKind::PeerClosed,
                from: None,
                to: None,
                cause: String::new(),
            });
            assert_eq!(log.next_event(false).unwrap().peer, Peer(peer));
            assert_eq!(log.read(&mut quick).unwrap().peer, Peer(peer));
        }
        assert_eq!(log.read(&mut slow).unwrap().peer, Peer(5));
        assert_eq!((quick.missed(), slow.missed()), (0, 5));
    }
}
