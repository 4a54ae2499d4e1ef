//! Writes, reads and atomics. Each is one access of bml's, and a write with data is two.
#![allow(unsafe_code)]

use std::borrow::Cow;

use bml::locked::{Access, Core, Incoming, Location, Notify, Outgoing, Update};
use bml::{Completion, ErrorKind, Peer};
use libc::iovec;
use slab::Slab;

use super::arguments::Verb;
use super::direction::UNSETTLED;
use super::records::Record;
use super::reporter::Reporter;
use super::request::{Request, total_len};
use super::send::{COPY_LIMIT, COPY_OVERHEAD, bytes_of};
use crate::abi::*;
use crate::errno::{Result, require};

/// An operation whose arguments have been checked and translated.
pub struct Checked<'a> {
    pub peer: Peer,
    pub at: Location,
    pub verb: Verb<'a>,
    pub flags: u64,
    /// For the target's CQ.
    pub data: Option<u64>,
    pub request: Request,
}

#[derive(Clone, Copy)]
struct Notice {
    peer: Peer,
    at: Location,
    len: u64,
    data: u64,
}

/// What is kept of an operation that has a copy in bml, or a notice.
struct Attachment {
    cost: usize,
    /// Its accesses that have not ended, counting one that is stalled.
    pending: u8,
    result: bml::Result<()>,
}

#[derive(Default)]
pub struct Accessor {
    attachments: Slab<Attachment>,
    /// The cost of all those.
    copied: usize,
    /// Notices for which bml had no room after it took their writes, with their tokens.
    stalled: Vec<(u64, Notice)>,
}

/// The bytes that bml will copy, if it does.
fn copied_of(verb: &Verb<'_>, flags: u64) -> Option<usize> {
    match verb {
        Verb::Write(parts) if flags & FI_INJECT != 0 => Some(total_len(parts)),
        Verb::Write(_) | Verb::Read(_) => None,
        Verb::Atomic(it) => Some(total_len(it.operands).saturating_add(total_len(it.expected))),
    }
}

impl Accessor {
    /// Whether an operation that needs a copy would have to wait.
    pub fn is_full(&self) -> bool {
        self.copied >= COPY_LIMIT
    }

    pub fn is_stalled(&self) -> bool {
        !self.stalled.is_empty()
    }

    /// # Safety
    /// The buffers stay valid, and the application leaves them alone, until the operation completes
    /// or the endpoint is closed. Operands and injected bytes need to only until this returns.
    pub unsafe fn start(
        &mut self,
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        call: Checked<'_>,
    ) -> Result<()> {
        let mut request = call.request;
        // SAFETY: the caller's promise.
        let started = unsafe { self.start_request(core, reporter, &call, &mut request) };
        started.inspect_err(|_| reporter.staging().end(&mut request, 0))
    }

    /// # Safety
    /// As for [`start`](Self::start).
    unsafe fn start_request(
        &mut self,
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        call: &Checked<'_>,
        request: &mut Request,
    ) -> Result<()> {
        let &Checked {
            peer,
            at,
            verb,
            flags,
            data,
            ..
        } = call;
        let copied = copied_of(&verb, flags);
        require(copied.is_none() || !self.is_full(), FI_EAGAIN)?;
        let (first, second);
        // SAFETY: the caller's promise. A staged buffer is kept until the completion is taken.
        let access = unsafe {
            match verb {
                Verb::Write(parts) if copied.is_some() => {
                    first = joined(parts);
                    Access::PutCopy(&first)
                }
                Verb::Write([part]) => {
                    Access::Put(Outgoing::new(bytes_of(part).as_ptr(), part.iov_len))
                }
                Verb::Write(parts) => {
                    reporter.staging().gather(request, parts)?;
                    Access::Put(Outgoing::new(request.buffer as *const u8, request.room))
                }
                Verb::Read(parts) => Access::Get(room_in(parts, reporter, request)?),
                Verb::Atomic(it) => {
                    (first, second) = (joined(it.operands), joined(it.expected));
                    let fetched = it.results.map(|parts| room_in(parts, reporter, request));
                    atomic(it.update, it.count, [&first, &second], fetched.transpose()?)
                }
            }
        };
        let is_plain = copied.is_none() && data.is_none();
        let queue = (reporter.direction(request.flags)).queue_for(is_plain && request.is_direct());
        let token = reporter.records().next_token();
        let started = core.access(peer, at, access, Notify::Queue(queue, token));
        let operation = started.map_err(|error| reporter.departures().report(error))?;
        let attachment = (!is_plain).then(|| {
            let cost = copied.map_or(0, |len| len + COPY_OVERHEAD);
            self.copied += cost;
            self.attachments.insert(Attachment {
                cost,
                pending: 1 + u8::from(data.is_some()),
                result: Ok(()),
            }) as u32
        });
        reporter.records().insert(Record {
            attachment,
            ..Record::new(*request, operation)
        });
        if let (Some(data), Verb::Write(parts)) = (data, verb) {
            let len = total_len(parts) as u64;
            self.stalled.push((
                token,
                Notice {
                    peer,
                    at,
                    len,
                    data,
                },
            ));
            self.send_notices(core);
        }
        Ok(())
    }

    /// Gives bml the notices that it has room for, in order.
    pub fn send_notices(&mut self, core: &mut Core<'_>) {
        let is_taken = |(token, notice): &&(u64, Notice)| {
            let &Notice {
                peer,
                at,
                len,
                data,
            } = notice;
            let notify = Notify::Queue(UNSETTLED, *token);
            match core.access(peer, at, Access::Notice { len, data }, notify) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Exhausted => return false,
                Err(error) => {
                    (core.completions()).push(UNSETTLED, || Completion::new(*token, Err(error)))
                }
            }
            true
        };
        let taken = self.stalled.iter().take_while(is_taken).count();
        self.stalled.drain(..taken);
    }

    /// Deals with the end of an access that has this attachment.
    pub fn finish(
        &mut self,
        core: &mut Core<'_>,
        reporter: &mut Reporter,
        key: u32,
        completion: Completion,
    ) {
        let attachment = &mut self.attachments[key as usize];
        attachment.pending -= 1;
        if let (Ok(()), Err(error)) = (&attachment.result, completion.result) {
            // The target must not be told of a write that has failed.
            let own = (self.stalled).extract_if(.., |(token, _)| *token == completion.token);
            attachment.pending -= own.count() as u8;
            attachment.result = Err(error);
        }
        if attachment.pending == 0 {
            let Attachment { cost, result, .. } = self.attachments.remove(key as usize);
            self.copied -= cost;
            reporter.finish(
                core,
                Completion::new(completion.token, result.map(|()| None)),
            );
        }
    }
}

fn atomic(
    update: Update,
    count: usize,
    [operands, expected]: [&[u8]; 2],
    fetched: Option<Incoming>,
) -> Access<'_> {
    Access::Atomic {
        update,
        count,
        operands,
        expected,
        fetched,
    }
}

/// # Safety
/// The parts are readable.
unsafe fn joined(parts: &[iovec]) -> Cow<'_, [u8]> {
    // SAFETY: the caller's promise.
    let bytes = |part| unsafe { bytes_of(part) };
    match parts {
        [] => Cow::Borrowed(&[]),
        [part] => Cow::Borrowed(bytes(part)),
        _ => Cow::Owned(Vec::from_iter(parts.iter().map(bytes)).concat()),
    }
}

/// One buffer for what belongs in `parts`.
///
/// # Safety
/// The parts stay writable until the request ends.
unsafe fn room_in(
    parts: &[iovec],
    reporter: &mut Reporter,
    request: &mut Request,
) -> Result<Incoming> {
    // SAFETY: the caller's promise.
    unsafe {
        if let [part] = parts {
            return Ok(Incoming::new(part.iov_base.cast(), part.iov_len));
        }
        reporter.staging().scatter_later(request, parts)?;
        Ok(Incoming::new(request.buffer as *mut u8, request.room))
    }
}
