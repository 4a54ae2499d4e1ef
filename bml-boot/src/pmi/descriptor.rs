//! Taking charge of the socket that `PMI_FD` names.

#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::OnceLock;

use bml_host::Descriptor;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::{Error, ErrorKind};

/// The socket stays open until the process exits: a launcher that sees it close early kills the
/// job, before this rank can say what went wrong.
static ADOPTED: OnceLock<Descriptor<BorrowedFd<'static>>> = OnceLock::new();

/// Whether the process was given a socket with this number, even if it has used it since.
pub(crate) fn is_inherited(number: u32) -> bool {
    ADOPTED.get().is_some() || unused(number).is_some()
}

fn unused(number: u32) -> Option<BorrowedFd<'static>> {
    let raw = RawFd::try_from(number).ok()?;
    // SAFETY: F_GETFD reads a flag of any number, open or not, and touches no memory.
    let flags = unsafe { libc::fcntl(raw, libc::F_GETFD) };
    // What is close-on-exec cannot have been inherited: the number was reused by this process.
    if flags < 0 || flags & libc::FD_CLOEXEC != 0 {
        return None;
    }
    // SAFETY: it is open, the launcher gave it to this process for PMI, and it is never closed.
    let socket = unsafe { BorrowedFd::borrow_raw(raw) };
    rustix::net::sockopt::socket_type(socket).ok()?;
    Some(socket)
}

pub(super) fn adopt(number: u32) -> Result<BorrowedFd<'static>, Error> {
    let socket = unused(number).filter(|socket| fcntl_setfd(socket, FdFlags::CLOEXEC).is_ok());
    let message = match socket {
        Some(socket) if ADOPTED.set(Descriptor::adopt(socket)).is_ok() => return Ok(socket),
        _ if ADOPTED.get().is_some() => {
            "a process can join a PMI-1 job only once; keep the first job open instead".to_owned()
        }
        _ => format!(
            "PMI_FD={number} is not a socket inherited from the launcher; whatever starts this \
             program (sudo, a container, a script) must leave that descriptor open"
        ),
    };
    Err(Error::new(ErrorKind::Environment, message))
}
