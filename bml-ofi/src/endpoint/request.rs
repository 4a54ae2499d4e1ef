//! What libfabric must be told when an operation ends, which bml does not know.

use bml::Received;
use libc::iovec;

use crate::abi::*;
use crate::errno::{Result, require};

/// A bit of a request's flags, among those that libfabric leaves to providers: its buffer is not the
/// application's, but stands in for several parts.
pub const STAGED: u64 = 1 << 60;

/// An operation as the application asked for it.
#[derive(Clone, Copy)]
pub struct Request {
    pub context: Context,
    /// The flags of its CQ entry, and `FI_COMPLETION` if it gets one when it succeeds.
    pub flags: u64,
    /// Where a receive puts its message.
    pub buffer: usize,
    pub room: usize,
}

impl Request {
    /// `direction` is `FI_SEND` or `FI_RECV`.
    #[inline]
    pub fn new(context: Context, direction: u64, tagged: bool, reported: bool) -> Self {
        let kind = if tagged { FI_TAGGED } else { FI_MSG };
        Self::with_flags(context, direction | kind, reported)
    }

    #[inline]
    pub fn with_flags(context: Context, flags: u64, reported: bool) -> Self {
        Self {
            context,
            flags: flags | if reported { FI_COMPLETION } else { 0 },
            buffer: 0,
            room: 0,
        }
    }

    #[inline]
    pub fn is_send(&self) -> bool {
        self.flags & FI_SEND != 0
    }

    pub fn is_one_sided(&self) -> bool {
        self.flags & (FI_READ | FI_WRITE) != 0
    }

    #[inline]
    pub fn is_reported(&self) -> bool {
        self.flags & FI_COMPLETION != 0
    }

    /// Whether its end can go straight to a CQ.
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.flags & (FI_COMPLETION | STAGED) == FI_COMPLETION
    }

    /// Its CQ entry, and how many bytes of the message did not fit.
    #[inline(always)]
    pub fn entry(&self, message: Option<&Received>) -> (fi_cq_tagged_entry, usize) {
        let mut entry = fi_cq_tagged_entry {
            op_context: self.context,
            flags: self.flags & !FI_COMPLETION,
            len: 0,
            buf: self.buffer,
            data: 0,
            tag: 0,
        };
        let Some(message) = message else {
            return (entry, 0);
        };
        let len = usize::try_from(message.len).unwrap_or(usize::MAX);
        (entry.len, entry.tag) = (len.min(self.room), message.tag);
        if let Some(data) = message.data {
            entry.data = data;
            entry.flags |= FI_REMOTE_CQ_DATA;
        }
        (entry, len.saturating_sub(self.room))
    }
}

pub fn total_len(parts: &[iovec]) -> usize {
    (parts.iter()).fold(0, |len, part| part.iov_len.saturating_add(len))
}

/// Open MPI 4.1 can pass `MPI_BOTTOM`, which is null, as the start of a message.
#[inline]
pub fn check_parts(parts: &[iovec]) -> Result<()> {
    let possible = |part: &iovec| {
        part.iov_len == 0 || (!part.iov_base.is_null() && isize::try_from(part.iov_len).is_ok())
    };
    require(parts.iter().all(possible), FI_EINVAL)
}
