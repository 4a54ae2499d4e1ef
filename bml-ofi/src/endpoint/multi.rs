//! `FI_MULTI_RECV`: one buffer that takes untagged messages, end to end, until it is full.
//!
//! bml knows nothing of these buffers. Messages wait there as unexpected ones, and each is claimed
//! and received into a part of its own length.

use std::collections::VecDeque;

use bml::locked::Core;
use bml::{Match, Source};
use slab::Slab;

use super::receive::Buffer;
use super::records::Status;
use super::reporter::Reporter;
use super::request::Request;
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::offer::QUEUE_SIZE;

/// The default of `FI_OPT_MIN_MULTI_RECV`.
const LEAST_ROOM: usize = 64;

struct MultiBuffer {
    /// What is left of it.
    rest: Buffer,
    used: bool,
    /// Messages that are still on their way into it.
    parts: usize,
    /// It takes no more, and is released with its last part.
    retired: bool,
}

#[derive(Clone, Copy)]
enum Posted {
    Multi(usize),
    /// An ordinary receive, which must not overtake the buffers posted before it.
    Single(Source, Buffer),
}

pub struct MultiReceives {
    buffers: Slab<MultiBuffer>,
    /// Oldest first.
    posted: VecDeque<Posted>,
    least_room: usize,
}

impl MultiReceives {
    pub fn new() -> Self {
        Self {
            buffers: Slab::new(),
            posted: VecDeque::new(),
            least_room: LEAST_ROOM,
        }
    }

    /// A buffer is released when it has less room than this.
    pub fn least_room(&self) -> usize {
        self.least_room
    }

    pub fn set_least_room(&mut self, room: usize) {
        self.least_room = room;
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        !self.posted.is_empty()
    }

    /// Adds a multi-receive buffer, or an ordinary untagged receive that comes after one.
    pub fn post(&mut self, source: Source, buffer: Buffer, multi: bool) -> Result<()> {
        require(self.posted.len() < QUEUE_SIZE, FI_EAGAIN)?;
        require(!multi || source == Source::Any, FI_ENOSYS)?;
        let posted = match multi {
            true => Posted::Multi(self.buffers.insert(MultiBuffer {
                rest: buffer,
                used: false,
                parts: 0,
                retired: false,
            })),
            false => Posted::Single(source, buffer),
        };
        self.posted.push_back(posted);
        Ok(())
    }

    /// Starts to receive the untagged messages that are waiting. True if a buffer has changed.
    pub fn place_messages(&mut self, core: &mut Core<'_>, reporter: &mut Reporter) -> bool {
        let mut placed = false;
        while let Some(&first) = self.posted.front() {
            match first {
                Posted::Multi(key) if self.place_one(core, reporter, key) => placed = true,
                Posted::Multi(_) => break,
                Posted::Single(source, buffer) => {
                    match buffer.post(core, reporter, source, Match::untagged()) {
                        Ok(()) => {}
                        Err(Errno(FI_EAGAIN)) => break,
                        Err(errno) => reporter.fail(core, buffer.request(), errno),
                    }
                    self.posted.pop_front();
                }
            }
        }
        placed
    }

    /// Deals with the oldest waiting message. False if there is none, or it must wait.
    fn place_one(&mut self, core: &mut Core<'_>, reporter: &mut Reporter, key: usize) -> bool {
        let Ok(Some(message)) = core.peek(Source::Any, Match::untagged()) else {
            return false;
        };
        let len = usize::try_from(message.len).unwrap_or(usize::MAX);
        let buffer = &mut self.buffers[key];
        // A message is cut short only if it does not fit a whole buffer.
        if len <= buffer.rest.request().room || !buffer.used {
            let Ok(Some((claim, _))) = core.claim(message.peer.into(), Match::untagged()) else {
                return false;
            };
            let mut rest = buffer.rest;
            let part = rest.take(len);
            let posted = part.post_claimed(core, reporter, claim, Some(key as u32));
            match posted.inspect_err(|_| core.release_claim(claim)) {
                Ok(()) => buffer.parts += 1,
                Err(Errno(FI_EAGAIN)) => return false,
                Err(errno) => reporter.fail(core, part.request(), errno),
            }
            (buffer.rest, buffer.used) = (rest, true);
            if rest.request().room >= self.least_room.max(1) {
                return true;
            }
        }
        self.posted.pop_front();
        if let Some(request) = self.retire(key) {
            let release = Request {
                flags: FI_MULTI_RECV,
                buffer: 0,
                ..request
            };
            reporter.post(core, release, None, Status::Normal);
        }
        true
    }

    /// Gives the buffer back if no message is left to do that with its completion.
    fn retire(&mut self, key: usize) -> Option<Request> {
        let buffer = &mut self.buffers[key];
        buffer.retired = true;
        (buffer.parts == 0).then(|| self.buffers.remove(key).rest.request())
    }

    /// Notes that a message has landed in a buffer. True if that releases the buffer.
    pub fn end_part(&mut self, key: u32) -> bool {
        let buffer = &mut self.buffers[key as usize];
        buffer.parts -= 1;
        let released = buffer.retired && buffer.parts == 0;
        if released {
            self.buffers.remove(key as usize);
        }
        released
    }

    /// Cancels a receive that bml has not been given. False if there is none.
    pub fn cancel(
        &mut self,
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        context: Context,
    ) -> bool {
        let at = self.posted.iter().position(|posted| match posted {
            Posted::Multi(key) => self.buffers[*key].rest.request().context == context,
            Posted::Single(_, buffer) => buffer.request().context == context,
        });
        let request = match at.and_then(|at| self.posted.remove(at)) {
            None => return false,
            Some(Posted::Single(_, buffer)) => Some(buffer.request()),
            Some(Posted::Multi(key)) => self.retire(key).map(|request| Request {
                flags: request.flags | FI_MULTI_RECV,
                ..request
            }),
        };
        if let Some(request) = request {
            reporter.fail(core, request, Errno(FI_ECANCELED));
        }
        true
    }
}
