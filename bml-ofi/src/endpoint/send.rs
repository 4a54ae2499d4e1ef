//! Sends, and the copies that some of them need.
#![allow(unsafe_code)]

use bml::locked::{Core, Notify, Tenure};
use bml::{Completion, Envelope, Peer};
use bml_host::Uncancellable;
use libc::iovec;
use slab::Slab;

use super::confirmations::Confirmations;
use super::records::Record;
use super::reporter::Reporter;
use super::request::{Request, total_len};
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::offer::{CONFIRMED, INJECT_SIZE, PARTS};

/// Sends that need a copy get `FI_EAGAIN` while the unfinished copies cost this much.
pub const COPY_LIMIT: usize = 16 << 20;
/// What a copy is taken to cost besides its bytes.
pub const COPY_OVERHEAD: usize = 256;
/// A larger copy is freed, not kept for the next.
const LARGEST_SPARE: usize = 64 << 10;
/// Room for the spares of a window of long injects. Fresh pages cost more than the copying does.
const SPARE_LIMIT: usize = 4 << 20;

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
    confirmations: Confirmations,
    inject_size: usize,
    /// The cost of the copies in `attachments`.
    copied: usize,
    /// Copies that were finished with, for the next, and their cost.
    spares: Vec<Vec<u8>>,
    spared: usize,
}

/// # Safety
/// The part describes readable memory.
#[inline]
pub unsafe fn bytes_of(part: &iovec) -> &[u8] {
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
    sender: &Sender,
) -> bool {
    let ([part], 0) = (parts, flags & CONFIRMED) else {
        return false;
    };
    if flags & FI_INJECT != 0 && part.iov_len > INJECT_SIZE && part.iov_len > sender.inject_size {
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

fn cost(copy: &Vec<u8>) -> usize {
    copy.capacity() + COPY_OVERHEAD
}

impl Message<'_> {
    pub fn needs_copy(&self) -> bool {
        self.flags & FI_INJECT != 0 || self.parts.len() > 1
    }
}

impl Sender {
    pub fn new(inject_size: usize) -> Self {
        Self {
            inject_size,
            ..Self::default()
        }
    }

    pub fn inject_size(&self) -> usize {
        self.inject_size
    }

    pub fn confirmations(&mut self) -> &mut Confirmations {
        &mut self.confirmations
    }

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
                Next::Confirm(peer) => self.confirmations.add(core, peer, request),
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
        require(parts.len() <= PARTS, FI_EINVAL)?;
        let len = total_len(parts);
        require(
            flags & FI_INJECT == 0 || len <= self.inject_size,
            FI_EMSGSIZE,
        )?;
        require(self.copied < COPY_LIMIT, FI_EAGAIN)?;
        let spare = self.spares.pop().inspect(|it| self.spared -= cost(it));
        let mut copy = spare.unwrap_or_default();
        copy.try_reserve_exact(len).map_err(|_| Errno(FI_ENOMEM))?;
        for part in parts {
            // SAFETY: the caller's promise.
            copy.extend_from_slice(unsafe { bytes_of(part) });
        }
        self.copied += cost(&copy);
        Ok(copy)
    }

    fn release(&mut self, mut copy: Vec<u8>) {
        self.copied -= cost(&copy);
        if copy.capacity() <= LARGEST_SPARE && self.spared < SPARE_LIMIT {
            copy.clear();
            self.spared += cost(&copy);
            self.spares.push(copy);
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
                self.confirmations.add(core, peer, request);
            }
            _ => reporter.finish(core, completion),
        }
    }

    pub fn is_confirming(&self) -> bool {
        !self.confirmations.is_empty()
    }
}
