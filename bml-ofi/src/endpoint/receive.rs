//! Hands the application's buffers to bml.
#![allow(unsafe_code)]

use bml::locked::{ClaimId, Core, Notify};
use bml::{Match, Source};
use bml_host::Uncancellable;

use super::direction::UNSETTLED;
use super::records::{IfPeerFinishes, NO_OPERATION, Record};
use super::reporter::Reporter;
use super::request::Request;
use crate::abi::*;
use crate::errno::Result;

/// A receive, whose memory the application has lent until it completes.
#[derive(Clone, Copy)]
pub struct Buffer(Request);

impl Buffer {
    /// # Safety
    /// The request's memory stays writable, and the application leaves it alone, until the receive
    /// completes or the endpoint is closed.
    #[inline]
    pub unsafe fn new(request: Request) -> Self {
        Self(request)
    }

    pub fn request(&self) -> Request {
        self.0
    }

    /// Splits off the first `len` bytes, or all that there are.
    pub fn take(&mut self, len: usize) -> Self {
        let room = len.min(self.0.room);
        let part = Self(Request { room, ..self.0 });
        self.0.buffer += room;
        self.0.room -= room;
        part
    }

    /// Posts an ordinary receive.
    #[inline(always)]
    pub fn post(
        self,
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        source: Source,
        wanted: Match,
    ) -> Result<()> {
        let Self(request) = self;
        let queue = reporter.direction(FI_RECV).queue_for(request.is_direct());
        let mut record = Record::new(request, NO_OPERATION);
        if source != Source::Any {
            record.if_peer_finishes = IfPeerFinishes::Park;
        }
        // Recorded first, so that the request need not be kept on the stack and copied from there.
        let token = reporter.records().insert(record);
        let (start, notify) = (request.buffer as *mut u8, Notify::Queue(queue, token));
        // SAFETY: the promise that this was made with.
        match unsafe { core.recv_now(source, wanted, start, request.room, notify) } {
            Some(operation) => reporter.records()[token].operation = operation,
            None => Self::post_recorded(core, reporter, token, source, wanted)?,
        }
        Ok(())
    }

    /// Kept apart, or the usual case would pass its results through memory too, and stall on them.
    #[inline(never)]
    fn post_recorded(
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        token: u64,
        source: Source,
        wanted: Match,
    ) -> Result<()> {
        let _uncancellable = Uncancellable::now();
        let request = reporter.records()[token].request;
        let queue = reporter.direction(FI_RECV).queue_for(request.is_direct());
        let (start, notify) = (request.buffer as *mut u8, Notify::Queue(queue, token));
        // SAFETY: the promise that the recorded buffer was made with.
        match unsafe { core.recv(source, wanted, start, request.room, notify) } {
            Ok(operation) => reporter.records()[token].operation = operation,
            Err(error) => reporter.park_or_refuse(token, error)?,
        }
        Ok(())
    }

    /// Receives a claimed message, perhaps as a part of the multi-receive buffer with that key. The
    /// claim still stands if this fails.
    pub fn post_claimed(
        self,
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        claim: ClaimId,
        part_of: Option<u32>,
    ) -> Result<()> {
        let Self(request) = self;
        let queue = match part_of {
            Some(_) => UNSETTLED,
            None => reporter.direction(FI_RECV).queue_for(request.is_direct()),
        };
        let notify = Notify::Queue(queue, reporter.records().next_token());
        let start = request.buffer as *mut u8;
        // SAFETY: the promise that this was made with.
        let operation = unsafe { core.recv_claimed(claim, start, request.room, notify) }?;
        reporter.records().insert(Record {
            attachment: part_of,
            ..Record::new(request, operation)
        });
        Ok(())
    }
}
