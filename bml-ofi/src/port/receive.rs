//! Receives, peeks and claims.
#![allow(unsafe_code)]

use bml::{Claim, Match, Operation, Source};
use libc::iovec;

use super::{Pending, Port, Work, check_parts, kind_of};
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::outlets::{Entry, Outlets};

/// A receive, by whichever of libfabric's calls.
#[derive(Clone, Copy)]
pub struct Receive<'a> {
    pub parts: &'a [iovec],
    pub from: u64,
    /// `None` for an untagged message.
    pub wanted: Option<Match>,
    pub context: Context,
    /// `None` for the endpoint's defaults.
    pub flags: Option<u64>,
}

/// Memory that the application has lent for a message, and how to report on it.
///
/// Only [`Port::receive`] makes one, so its caller's promise holds for every `Landing`.
#[derive(Clone, Copy)]
pub(super) struct Landing {
    buffer: usize,
    room: usize,
    pub context: Context,
    flags: u64,
    report: bool,
}

impl Landing {
    pub fn room(&self) -> usize {
        self.room
    }

    /// Splits off the first `len` bytes, or all that there are.
    pub fn take(&mut self, len: usize) -> Self {
        let room = len.min(self.room);
        let part = Self { room, ..*self };
        (self.buffer, self.room) = (self.buffer + room, self.room - room);
        part
    }

    pub fn entry(&self) -> Entry {
        Entry::new(self.context, self.flags)
    }
}

impl Port {
    /// # Safety
    /// The parts stay writable, and the application leaves them alone, until the receive
    /// completes or the endpoint is closed.
    #[inline(always)]
    pub unsafe fn receive(&mut self, outlets: &mut Outlets, receive: Receive<'_>) -> Result<()> {
        self.admit(FI_RECV)?;
        check_parts(receive.parts)?;
        outlets.check_room(&self.rx.binding)?;
        let (buffer, room) = match receive.parts {
            [] => (0, 0),
            [part] => (part.iov_base as usize, part.iov_len),
            _ => return Err(Errno(FI_EINVAL)),
        };
        let tagged = receive.wanted.is_some();
        // As a default, FI_MULTI_RECV is meant for the untagged receives.
        let defaults = self.rx.defaults & if tagged { !FI_MULTI_RECV } else { !0 };
        let flags = receive.flags.unwrap_or(defaults);
        let landing = Landing {
            buffer,
            room,
            context: receive.context,
            flags: FI_RECV | kind_of(tagged),
            report: self.rx.binding.reports(flags),
        };
        let unusual = flags & (FI_PEEK | FI_CLAIM | FI_DISCARD | FI_MULTI_RECV | FI_TRIGGER);
        match receive.wanted {
            Some(wanted) if unusual == 0 => self.post(self.source(receive.from)?, wanted, landing),
            Some(wanted) => self.search(outlets, receive.from, wanted, landing, unusual),
            None if unusual & !FI_MULTI_RECV != 0 => Err(Errno(FI_EBADFLAGS)),
            None => self.receive_untagged(self.source(receive.from)?, landing, unusual != 0),
        }
    }

    #[inline]
    fn source(&self, address: u64) -> Result<Source> {
        match address == FI_ADDR_UNSPEC || self.caps & FI_DIRECTED_RECV == 0 {
            true => Ok(Source::Any),
            false => self.peer(address).map(Source::Peer),
        }
    }

    #[inline(always)]
    pub(super) fn post(&mut self, source: Source, wanted: Match, landing: Landing) -> Result<()> {
        let (buffer, token) = (landing.buffer as *mut u8, self.pending.vacant_key() as u64);
        // SAFETY: a landing's memory is lent until its completion.
        let started =
            unsafe { (self.endpoint).recv_raw(source, wanted, buffer, landing.room, token) };
        match started {
            Ok(operation) => self.track(operation, landing, None, source != Source::Any),
            Err(error) => self.park_or_refuse(landing.entry(), error)?,
        }
        Ok(())
    }

    /// The claim still stands if this fails.
    pub(super) fn post_claimed(
        &mut self,
        claim: &Claim,
        landing: Landing,
        shared: Option<usize>,
    ) -> Result<()> {
        let (buffer, token) = (landing.buffer as *mut u8, self.pending.vacant_key() as u64);
        // SAFETY: a landing's memory is lent until its completion.
        let started =
            unsafe { (self.endpoint).try_recv_claimed_raw(claim, buffer, landing.room, token) };
        self.track(started?, landing, shared, false);
        Ok(())
    }

    #[inline]
    fn track(
        &mut self,
        operation: Operation,
        landing: Landing,
        shared: Option<usize>,
        directed: bool,
    ) {
        self.pending.insert(Pending {
            operation,
            context: landing.context,
            flags: landing.flags,
            report: landing.report,
            work: Work::Receive {
                buffer: landing.buffer,
                room: landing.room,
                shared,
                directed,
                unwanted: false,
            },
        });
    }

    /// The forms of `fi_trecvmsg` that deal with a message which is already waiting.
    fn search(
        &mut self,
        outlets: &mut Outlets,
        from: u64,
        wanted: Match,
        landing: Landing,
        flags: u64,
    ) -> Result<()> {
        const PEEK_AND_CLAIM: u64 = FI_PEEK | FI_CLAIM;
        const PEEK_AND_DISCARD: u64 = FI_PEEK | FI_DISCARD;
        const CLAIM_AND_DISCARD: u64 = FI_CLAIM | FI_DISCARD;
        let context = landing.context;
        let discard = |port: &Self, claim: Claim| {
            let message = claim.message();
            port.endpoint.discard(claim);
            message
        };
        let found = match flags {
            FI_PEEK => self.endpoint.peek(self.source(from)?, wanted),
            PEEK_AND_CLAIM => {
                require(
                    context != 0 && !self.claims.contains_key(&context),
                    FI_EINVAL,
                )?;
                let claim = self.endpoint.claim(self.source(from)?, wanted);
                let mut keep = |claim| self.claims.entry(context).or_insert(claim).message();
                claim.map(|claim| claim.map(&mut keep))
            }
            PEEK_AND_DISCARD => {
                let claim = self.endpoint.claim(self.source(from)?, wanted);
                claim.map(|claim| claim.map(|claim| discard(self, claim)))
            }
            FI_CLAIM | CLAIM_AND_DISCARD => {
                let claim = self.claims.remove(&context).ok_or(Errno(FI_EINVAL))?;
                if flags == FI_CLAIM {
                    let posted = self.post_claimed(&claim, landing, None);
                    if posted.is_err() {
                        self.claims.insert(context, claim);
                    }
                    return posted;
                }
                Ok(Some(discard(self, claim)))
            }
            _ => return Err(Errno(FI_EBADFLAGS)),
        };
        let entry = match found {
            Ok(Some(message)) => landing.entry().about(message, usize::MAX),
            // That a peer has finished is no fault of a search for its messages.
            Err(error) if !self.has_finished(&error) => landing.entry().failed(self.report(error)),
            _ => landing.entry().failed(Errno(FI_ENOMSG)),
        };
        outlets.post(&self.rx.binding, entry);
        Ok(())
    }
}
