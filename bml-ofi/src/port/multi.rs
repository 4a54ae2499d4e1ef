//! `FI_MULTI_RECV`: one buffer that takes untagged messages, end to end, until it is full.
//!
//! The engine knows nothing of these buffers. Messages wait there as unexpected ones, and each is
//! claimed and received into a part of its own length.

use std::collections::VecDeque;

use bml::{Match, Source};
use slab::Slab;

use super::Port;
use super::receive::Landing;
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::offer::QUEUE_SIZE;
use crate::outlets::{Entry, Outlets};

/// The default of `FI_OPT_MIN_MULTI_RECV`.
pub(super) const LEAST_ROOM: usize = 64;

struct Shared {
    /// What is left of it.
    landing: Landing,
    used: bool,
    /// Messages that are still on their way into it.
    parts: usize,
    /// It takes no more, and is released with its last part.
    retired: bool,
}

#[derive(Clone, Copy)]
enum Waiting {
    Shared(usize),
    /// An ordinary receive, which must not overtake the buffers posted before it.
    Single(Source, Landing),
}

#[derive(Default)]
pub(super) struct MultiReceives {
    buffers: Slab<Shared>,
    line: VecDeque<Waiting>,
}

impl MultiReceives {
    #[inline]
    pub fn is_waiting(&self) -> bool {
        !self.line.is_empty()
    }

    /// Notes that a message has landed. True if that releases the buffer.
    pub fn end_part(&mut self, key: usize) -> bool {
        let buffer = &mut self.buffers[key];
        buffer.parts -= 1;
        let released = buffer.retired && buffer.parts == 0;
        if released {
            self.buffers.remove(key);
        }
        released
    }
}

impl Port {
    pub(super) fn receive_untagged(
        &mut self,
        source: Source,
        landing: Landing,
        multi: bool,
    ) -> Result<()> {
        if !multi && !self.multi.is_waiting() {
            return self.post(source, Match::untagged(), landing);
        }
        require(self.multi.line.len() < QUEUE_SIZE, FI_EAGAIN)?;
        require(!multi || source == Source::Any, FI_ENOSYS)?;
        let waiting = match multi {
            true => Waiting::Shared(self.multi.buffers.insert(Shared {
                landing,
                used: false,
                parts: 0,
                retired: false,
            })),
            false => Waiting::Single(source, landing),
        };
        self.multi.line.push_back(waiting);
        Ok(())
    }

    pub(super) fn place_messages(&mut self, outlets: &mut Outlets) {
        while let Some(&first) = self.multi.line.front() {
            match first {
                Waiting::Shared(key) if self.place_one(outlets, key) => {}
                Waiting::Shared(_) => return,
                Waiting::Single(source, landing) => {
                    match self.post(source, Match::untagged(), landing) {
                        Ok(()) => {}
                        Err(Errno(FI_EAGAIN)) => return,
                        Err(error) => self.fail(outlets, landing.entry(), error),
                    }
                    self.multi.line.pop_front();
                }
            }
        }
    }

    /// Deals with the oldest waiting message. False if there is none, or it must wait.
    fn place_one(&mut self, outlets: &mut Outlets, key: usize) -> bool {
        let Ok(Some(message)) = self.endpoint.peek(Source::Any, Match::untagged()) else {
            return false;
        };
        let len = usize::try_from(message.len).unwrap_or(usize::MAX);
        let buffer = &self.multi.buffers[key];
        // A message is cut short only if it does not fit a whole buffer.
        if len <= buffer.landing.room() || !buffer.used {
            let Ok(Some(claim)) = self.endpoint.claim(message.peer, Match::untagged()) else {
                return false;
            };
            let mut rest = buffer.landing;
            let part = rest.take(len);
            match self.post_claimed(&claim, part, Some(key)) {
                Ok(()) => self.multi.buffers[key].parts += 1,
                // Dropping the claim puts the message back, until there is room for an operation.
                Err(Errno(FI_EAGAIN)) => return false,
                Err(error) => self.fail(outlets, part.entry(), error),
            }
            let buffer = &mut self.multi.buffers[key];
            (buffer.landing, buffer.used) = (rest, true);
            if rest.room() >= self.least_room.max(1) {
                return true;
            }
        }
        self.multi.line.pop_front();
        if let Some(landing) = self.retire(key) {
            outlets.post(&self.rx.binding, Entry::new(landing.context, FI_MULTI_RECV));
        }
        true
    }

    /// Gives the buffer back if no message is left to do that with its completion.
    fn retire(&mut self, key: usize) -> Option<Landing> {
        let buffer = &mut self.multi.buffers[key];
        buffer.retired = true;
        (buffer.parts == 0).then(|| self.multi.buffers.remove(key).landing)
    }

    /// Cancels a receive that the engine has not been given. False if there is none.
    pub(super) fn cancel_waiting(&mut self, outlets: &mut Outlets, context: Context) -> bool {
        let MultiReceives { buffers, line } = &mut self.multi;
        let at = line.iter().position(|waiting| match waiting {
            Waiting::Shared(key) => buffers[*key].landing.context == context,
            Waiting::Single(_, landing) => landing.context == context,
        });
        let entry = match at.and_then(|at| line.remove(at)) {
            None => return false,
            Some(Waiting::Single(_, landing)) => Some(landing.entry()),
            Some(Waiting::Shared(key)) => self
                .retire(key)
                .map(|landing| Entry::new(context, landing.entry().flags | FI_MULTI_RECV)),
        };
        if let Some(entry) = entry {
            self.fail(outlets, entry, Errno(FI_ECANCELED));
        }
        true
    }

    fn fail(&self, outlets: &mut Outlets, entry: Entry, error: Errno) {
        outlets.complete(&self.rx.binding, entry.failed(error), true);
    }
}
