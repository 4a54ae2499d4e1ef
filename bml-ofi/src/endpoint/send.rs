//! Sends, and the copies and confirmations that some of them need.
#![allow(unsafe_code)]

use bml::locked::{ConfirmMark, Core, Notify, Tenure};
use bml::{Completion, Envelope, Peer};
use bml_host::Uncancellable;
use libc::iovec;
use slab::Slab;

use super::records::Record;
use super::reporter::Reporter;
use super::request::Request;
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::offer::{INJECT_SIZE, SEND_PARTS};

/// A peer acknowledges a message only after matching or storing it, which meets both levels.
const CONFIRMED: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// Sends that need a copy get `FI_EAGAIN` while the unfinished copies cost this much.
const COPY_LIMIT: usize = 16 << 20;
/// What a copy is taken to cost besides its bytes.
const COPY_OVERHEAD: usize = 256;
/// A larger copy is freed, not kept for the next.
const LARGEST_SPARE: usize = 64 << 10;

/// A send whose arguments have been checked and translated.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub peer: Peer,
    pub envelope: Envelope,
    pub parts: &'a [iovec],
    pub flags: u64,
    pub request: Request,
}

/// What follows when bml has finished with a send's bytes.
#[derive(Clone, Copy)]
enum Next {
    Report,
    Confirm(Peer),
    /// It was injected, and reported at once. If it fails, that is a loss.
    Nothing,
}

/// What an unusual send holds until bml has finished with it.
struct Attachment {
    copy: Option<Vec<u8>>,
    next: Next,
}

#[derive(Default)]
pub struct Sender {
    attachments: Slab<Attachment>,
    /// Sends that have left, and complete once the peer confirms them.
    confirming: Vec<(ConfirmMark, Request)>,
    /// The cost of the copies in `attachments`.
    copied: usize,
    /// The last copy that was finished with, for the next.
    spare: Vec<u8>,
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

/// Sends a message if it can complete within this call. If false, nothing has happened.
///
/// # Safety
/// The parts are readable.
#[inline(always)]
pub unsafe fn try_send(
    core: &mut Core<'_>,
    peer: Peer,
    envelope: &Envelope,
    parts: &[iovec],
    flags: u64,
) -> bool {
    let ([part], 0) = (parts, flags & CONFIRMED) else {
        return false;
    };
    if flags & FI_INJECT != 0 && part.iov_len > INJECT_SIZE {
        return false;
    }
    // SAFETY: the caller's promise.
    let bytes = unsafe { bytes_of(part) };
    if core.send_now(peer, envelope, bytes) {
        return true;
    }
    let _uncancellable = Uncancellable::now();
    match flags & FI_MORE {
        0 => core.try_send(peer, envelope, bytes),
        _ => core.try_send_more(peer, envelope, bytes),
    }
}

impl Message<'_> {
    pub fn needs_copy(&self) -> bool {
        self.flags & FI_INJECT != 0 || self.parts.len() > 1
    }
}

impl Sender {
    /// Starts any send.
    ///
    /// # Safety
    /// The parts stay readable and unchanged until the send completes, or with `FI_INJECT` until
    /// this returns.
    pub unsafe fn send(
        &mut self,
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        message: &Message<'_>,
    ) -> Result<()> {
        let &Message {
            peer,
            envelope,
            parts,
            flags,
            request,
        } = message;
        // SAFETY: the caller's promise.
        let copy = (message.needs_copy()).then(|| unsafe { self.copy(parts, flags) });
        let copy = copy.transpose()?;
        let bytes = match (&copy, parts) {
            (Some(copy), _) => copy,
            // SAFETY: the caller's promise.
            (None, [part, ..]) => unsafe { bytes_of(part) },
            (None, []) => &[][..],
        };
        let (next, tenure) = match (flags & CONFIRMED, flags & FI_INJECT) {
            (0, 0) => (Next::Report, Tenure::Lent),
            // The application takes it for sent, so it must go even if the process exits first.
            (0, _) => (Next::Nothing, Tenure::Owned),
            _ => (Next::Confirm(peer), Tenure::Lent),
        };
        let is_plain = copy.is_none() && matches!(next, Next::Report);
        let queue = (reporter.direction(FI_SEND)).queue_for(is_plain && request.is_reported());
        let notify = Notify::Queue(queue, reporter.records().next_token());
        // SAFETY: the caller's promise, or a copy that is kept until the completion is taken.
        let started = unsafe { core.send(peer, envelope, bytes, tenure, notify) };
        let Ok(Some(operation)) = started else {
            copy.into_iter().for_each(|copy| self.release(copy));
            started.map_err(|error| reporter.departures().report(error))?;
            match next {
                Next::Confirm(peer) => self.confirm(core, reporter, peer, request),
                Next::Report | Next::Nothing => reporter.succeed(core, request),
            }
            return Ok(());
        };
        let mut record = Record::new(request, operation);
        if !is_plain {
            record.attachment = Some(self.attachments.insert(Attachment { copy, next }) as u32);
        }
        if let Next::Nothing = next {
            // Without its context, `fi_cancel` cannot withdraw it.
            record.request.context = 0;
            reporter.records().insert(record);
            reporter.succeed(core, request);
        } else {
            reporter.records().insert(record);
        }
        Ok(())
    }

    /// # Safety
    /// The parts are readable.
    unsafe fn copy(&mut self, parts: &[iovec], flags: u64) -> Result<Vec<u8>> {
        require(parts.len() <= SEND_PARTS, FI_EINVAL)?;
        let len = (parts.iter()).fold(0, |len, part| part.iov_len.saturating_add(len));
        require(flags & FI_INJECT == 0 || len <= INJECT_SIZE, FI_EMSGSIZE)?;
        require(self.copied < COPY_LIMIT, FI_EAGAIN)?;
        let mut copy = std::mem::take(&mut self.spare);
        copy.try_reserve_exact(len).map_err(|_| Errno(FI_ENOMEM))?;
        for part in parts {
            // SAFETY: the caller's promise.
            copy.extend_from_slice(unsafe { bytes_of(part) });
        }
        self.copied += copy.capacity() + COPY_OVERHEAD;
        Ok(copy)
    }

    fn release(&mut self, mut copy: Vec<u8>) {
        self.copied -= copy.capacity() + COPY_OVERHEAD;
        if copy.capacity() <= LARGEST_SPARE {
            copy.clear();
            self.spare = copy;
        }
    }

    /// Deals with the end of a send that has this attachment.
    pub fn finish(
        &mut self,
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        attachment: u32,
        completion: Completion,
    ) {
        let Attachment { copy, next } = self.attachments.remove(attachment as usize);
        copy.into_iter().for_each(|copy| self.release(copy));
        match next {
            Next::Nothing => reporter.records().remove(completion.token),
            Next::Confirm(peer) if completion.result.is_ok() => {
                let request = reporter.records()[completion.token].request;
                reporter.records().remove(completion.token);
                self.confirm(core, reporter, peer, request);
            }
            _ => reporter.finish(core, completion),
        }
    }

    fn confirm(
        &mut self,
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        peer: Peer,
        request: Request,
    ) {
        match core.begin_confirm(peer) {
            Ok(asked) => {
                self.confirming.push((asked, request));
                // A thread that is blocked in a read must now watch for the answer too.
                core.wake();
            }
            Err(error) => reporter.fail(core, request, error.into()),
        }
    }

    #[inline]
    pub fn is_confirming(&self) -> bool {
        !self.confirming.is_empty()
    }

    /// Completes the sends whose peers have answered.
    pub fn collect_confirmations(&mut self, core: &mut Core<'_>, reporter: &mut Reporter) {
        self.confirming.retain_mut(|(asked, request)| {
            match core.poll_confirm(asked) {
                None => return true,
                Some(Ok(())) => reporter.succeed(core, *request),
                Some(Err(error)) => {
                    let errno = reporter.departures().report(error);
                    reporter.fail(core, *request, errno);
                }
            }
            false
        });
    }
}
