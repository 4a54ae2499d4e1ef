//! Injected messages that could not leave at once.
//!
//! They are complete as far as the application knows, so bml owns their copies, and delivers them
//! even if the process exits without closing. Their requests are kept only to bound the memory.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use bml::{Endpoint, Envelope, Peer, Request};

use super::Port;
use super::send::cost;
use crate::errno::Result;

pub(super) struct Injects {
    /// Oldest first. Before `endpoint`, which they borrow, so that they are dropped first.
    waiting: BTreeMap<u64, Request<'static, Vec<u8>>>,
    endpoint: Arc<Endpoint>,
    started: u64,
    /// Where the search for those that ended out of turn goes on.
    cursor: u64,
}

impl Injects {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self {
            waiting: BTreeMap::new(),
            endpoint,
            started: 0,
            cursor: 0,
        }
    }

    /// Leaves them all to bml.
    pub fn abandon(&mut self) {
        self.waiting.clear();
    }

    /// The copy of the first message from `start` on, if that one has ended.
    fn take_ended(&mut self, start: u64) -> Option<Vec<u8>> {
        let (&number, request) = self.waiting.range_mut(start..).next()?;
        // A failure is a loss, which `tend` and `close` report.
        let ended = request.test().then(|| self.waiting.remove(&number))??;
        Some(ended.wait().1)
    }

    fn advance_cursor(&mut self) {
        let unfinished = self.waiting.range(self.cursor..).next();
        self.cursor = unfinished.map_or(0, |(number, _)| number + 1);
    }
}

impl Port {
    pub(super) fn inject(&mut self, peer: Peer, envelope: Envelope, copy: Vec<u8>) -> Result<()> {
        self.copied += cost(&copy);
        // SAFETY: the request ends here or in `waiting`, which never outlives that `Arc`.
        let endpoint: &'static Endpoint = unsafe { &*Arc::as_ptr(&self.injects.endpoint) };
        let mut request = endpoint.isend(peer, envelope, copy);
        if request.test() {
            let (result, copy) = request.wait();
            self.release(copy);
            return result.map_err(|error| self.report(error));
        }
        self.injects.waiting.insert(self.injects.started, request);
        self.injects.started += 1;
        Ok(())
    }

    /// Frees the copies of the oldest messages, as far as they have ended.
    pub(super) fn reap_injects(&mut self) {
        while let Some(copy) = self.injects.take_ended(0) {
            self.release(copy);
        }
    }

    /// Looks a little further each time, since the oldest may wait for a receive that comes last.
    pub(super) fn reap_later_injects(&mut self) {
        while let Some(copy) = self.injects.take_ended(self.injects.cursor) {
            self.release(copy);
        }
        self.injects.advance_cursor();
    }
}
