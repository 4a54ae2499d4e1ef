//! Sends.
#![allow(unsafe_code)]

use bml::{Confirmation, Envelope, Peer};
use libc::iovec;

use super::{Pending, Port, Work, check_parts, kind_of};
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::offer::{INJECT_SIZE, SEND_PARTS};
use crate::outlets::{Entry, Outlets};

const UNSUPPORTED: u64 =
    FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE | FI_FENCE | FI_TRIGGER | FI_MULTICAST;
/// A peer acknowledges a message only after matching or storing it, which meets both levels.
const CONFIRMED: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// Sends that need a copy get `FI_EAGAIN` while the pending copies cost this much.
const COPY_LIMIT: usize = 16 << 20;
/// What a copy is taken to cost besides its bytes.
const COPY_OVERHEAD: usize = 256;
/// A larger copy is freed, not kept for the next.
const LARGEST_SPARE: usize = 64 << 10;

/// A send, by whichever of libfabric's calls.
#[derive(Clone, Copy)]
pub struct Transmit<'a> {
    pub parts: &'a [iovec],
    pub to: u64,
    pub tag: Option<u64>,
    pub data: Option<u64>,
    /// `None` for the `fi_inject` calls, whose success is never reported.
    pub context: Option<Context>,
    /// `None` for the endpoint's defaults.
    pub flags: Option<u64>,
}

/// What an unusual send holds while it is pending.
pub(super) struct Kept {
    copy: Option<Vec<u8>>,
    /// The peer that must confirm it.
    confirmer: Option<Peer>,
}

pub(super) struct Confirming {
    asked: Confirmation,
    entry: Entry,
    report: bool,
}

/// # Safety
/// The part describes readable memory.
#[inline]
unsafe fn bytes_of(part: &iovec) -> &[u8] {
    match part.iov_len {
        0 => &[],
        // SAFETY: the caller's promise.
        len => unsafe { std::slice::from_raw_parts(part.iov_base.cast(), len) },
    }
}

impl Port {
    /// # Safety
    /// The parts stay readable and unchanged until the send completes, or with `FI_INJECT` until
    /// this returns.
    #[inline(always)]
    pub unsafe fn send(&mut self, outlets: &mut Outlets, send: Transmit<'_>) -> Result<()> {
        self.admit(FI_SEND)?;
        check_parts(send.parts)?;
        let flags = send.flags.unwrap_or(self.tx.defaults);
        require(flags & UNSUPPORTED == 0, FI_EBADFLAGS)?;
        let peer = self.peer(send.to)?;
        let envelope = send.tag.map_or(Envelope::untagged(), Envelope::tagged);
        let envelope = send.data.map_or(envelope, |data| envelope.with_data(data));
        let report = send.context.is_some() && self.tx.binding.reports(flags);
        if report {
            outlets.check_room(&self.tx.binding)?;
        }
        let kind = FI_SEND | kind_of(send.tag.is_some());
        let entry = Entry::new(send.context.unwrap_or(0), kind);

        if let ([part], 0) = (send.parts, flags & CONFIRMED) {
            // SAFETY: the caller's promise.
            let bytes = unsafe { bytes_of(part) };
            if flags & FI_INJECT == 0 {
                // SAFETY: the caller's promise.
                if unsafe { self.start_send(peer, envelope, bytes, &entry, report) }?.is_none() {
                    outlets.complete(&self.tx.binding, entry, report);
                }
                return Ok(());
            }
            if bytes.len() <= INJECT_SIZE && self.endpoint.try_send(peer, envelope, bytes) {
                outlets.complete(&self.tx.binding, entry, report);
                return Ok(());
            }
        }
        let route = (peer, envelope);
        // SAFETY: the caller's promise.
        unsafe { self.send_slowly(outlets, route, send.parts, flags, entry, report) }
    }

    /// Gives the key of the pending send, or `None` if it is complete already.
    ///
    /// # Safety
    /// `bytes` stays as it is until the send is complete.
    #[inline(always)]
    unsafe fn start_send(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        bytes: &[u8],
        entry: &Entry,
        report: bool,
    ) -> Result<Option<usize>> {
        let (start, token) = (bytes.as_ptr(), self.pending.vacant_key() as u64);
        // SAFETY: the caller's promise.
        let started =
            unsafe { (self.endpoint).send_raw(peer, envelope, start, bytes.len(), token) };
        let started = started.map_err(|error| self.report(error))?;
        Ok(started.map(|operation| {
            self.pending.insert(Pending {
                operation,
                context: entry.context,
                flags: entry.flags,
                report,
                work: Work::Send(None),
            })
        }))
    }

    /// A send that needs a copy, the peer's confirmation, or both.
    ///
    /// # Safety
    /// As for [`send`](Self::send).
    #[inline(never)]
    unsafe fn send_slowly(
        &mut self,
        outlets: &mut Outlets,
        (peer, envelope): (Peer, Envelope),
        parts: &[iovec],
        flags: u64,
        entry: Entry,
        report: bool,
    ) -> Result<()> {
        require(parts.len() <= SEND_PARTS, FI_EINVAL)?;
        let len = (parts.iter()).fold(0, |len, part| part.iov_len.saturating_add(len));
        let injected = flags & FI_INJECT != 0;
        require(!injected || len <= INJECT_SIZE, FI_EMSGSIZE)?;
        // A caller that only injects has no reason to read its queue.
        self.reap_injects();
        if self.copied >= COPY_LIMIT {
            self.reap_later_injects();
            self.progress(outlets);
        }
        // SAFETY: the caller's promise.
        let mut slices = parts.iter().map(|part| unsafe { bytes_of(part) });
        let confirmer = (flags & CONFIRMED != 0).then_some(peer);
        let mut copy = None;
        let bytes = if injected || parts.len() > 1 {
            require(self.copied < COPY_LIMIT, FI_EAGAIN)?;
            let mut whole = std::mem::take(&mut self.spare);
            whole.try_reserve_exact(len).map_err(|_| Errno(FI_ENOMEM))?;
            slices.for_each(|slice| whole.extend_from_slice(slice));
            if injected && confirmer.is_none() {
                self.inject(peer, envelope, whole)?;
                outlets.complete(&self.tx.binding, entry, report);
                return Ok(());
            }
            copy.insert(whole)
        } else {
            slices.next().unwrap_or_default()
        };
        // SAFETY: the caller's promise, or a copy that the pending send is about to own.
        let pending = unsafe { self.start_send(peer, envelope, bytes, &entry, report) }?;
        self.copied += copy.as_ref().map_or(0, cost);
        let kept = Kept { copy, confirmer };
        match pending {
            Some(key) => self.pending[key].work = Work::Send(Some(Box::new(kept))),
            None => self.finish_kept(outlets, entry, report, kept),
        }
        Ok(())
    }

    pub(super) fn finish_kept(
        &mut self,
        outlets: &mut Outlets,
        entry: Entry,
        report: bool,
        kept: Kept,
    ) {
        if let Some(copy) = kept.copy {
            self.release(copy);
        }
        let confirmer = kept.confirmer.filter(|_| entry.error.is_none());
        match confirmer.map(|peer| self.endpoint.begin_confirm(peer)) {
            Some(Ok(asked)) => self.confirming.push(Confirming {
                asked,
                entry,
                report,
            }),
            Some(Err(error)) => {
                outlets.complete(&self.tx.binding, entry.failed(error.into()), true)
            }
            None => outlets.complete(&self.tx.binding, entry, report),
        }
    }

    pub(super) fn release(&mut self, mut copy: Vec<u8>) {
        self.copied -= cost(&copy);
        if copy.capacity() <= LARGEST_SPARE {
            copy.clear();
            self.spare = copy;
        }
    }

    #[inline]
    pub fn is_confirming(&self) -> bool {
        !self.confirming.is_empty()
    }

    pub(super) fn collect_confirmations(&mut self, outlets: &mut Outlets) {
        let mut confirming = std::mem::take(&mut self.confirming);
        confirming.retain_mut(|send| {
            let Some(outcome) = self.endpoint.poll_confirm(&mut send.asked) else {
                return true;
            };
            send.entry.error = outcome.err().map(|error| self.report(error));
            outlets.complete(&self.tx.binding, send.entry, send.report);
            false
        });
        self.confirming = confirming;
    }
}

pub(super) fn cost(copy: &Vec<u8>) -> usize {
    copy.capacity() + COPY_OVERHEAD
}
