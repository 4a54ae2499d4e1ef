//! The process at the far end of a socket, as the kernel names it to us.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use bml_host::Descriptor;
use btl_core::{Fault, Span};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};

/// `SO_PEERPIDFD`, since Linux 6.5.
const PEER_PIDFD: libc::c_int = 77;

/// A peer's number in our PID namespace, if it has one there.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PeerProcess(Option<Pid>);

pub(crate) enum Liveness {
    Exited,
    /// The descriptor becomes readable when the process has exited.
    Running(Descriptor),
    Unknown,
}

impl PeerProcess {
    /// The peer of `socket`, which must belong to our user: abstract sockets have no permissions.
    pub(crate) fn of_same_user(socket: BorrowedFd<'_>) -> Result<Self, Fault> {
        // Read as integers, because the pid is zero for a peer in an unrelated PID namespace.
        let [pid, uid, _group] = socket_option(socket, libc::SO_PEERCRED)
            .map_err(|error| Fault::call("SO_PEERCRED", error))?;
        let uid = uid.cast_unsigned();
        if uid != rustix::process::geteuid().as_raw() {
            return Err(Fault::failed(format_args!(
                "the peer runs as user {uid}, and memory is shared only within one user"
            )));
        }
        Ok(Self(Pid::from_raw(pid.max(0))))
    }

    /// A reused pid can make a dead peer seem to run, but never a running one seem dead.
    pub(crate) fn liveness(self, socket: BorrowedFd<'_>) -> Liveness {
        let handle = Descriptor::open(|| match (socket_option(socket, PEER_PIDFD), self.0) {
            // SAFETY: the kernel has just opened this descriptor for us, close-on-exec.
            (Ok([fd]), _) => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
            (Err(_), Some(pid)) => rustix::process::pidfd_open(pid, PidfdFlags::empty()),
            (Err(error), None) => Err(error),
        });
        let gone = |pid| rustix::process::test_kill_process(pid) == Err(Errno::SRCH);
        match handle {
            Ok(handle) if has_exited(&handle) => Liveness::Exited,
            Ok(handle) => Liveness::Running(handle),
            Err(Errno::SRCH) => Liveness::Exited,
            Err(_) if self.0.is_some_and(gone) => Liveness::Exited,
            Err(_) => Liveness::Unknown,
        }
    }

    /// Fills `target` from address `from` by cross-memory attach, and returns the word at
    /// `proof`. One call reads one address space, so the word shows whose bytes these are.
    pub(crate) fn read(self, proof: u64, from: u64, target: Span) -> Result<u64, Errno> {
        let pid = self.0.ok_or(Errno::PERM)?;
        let mut word = 0_u64;
        let piece = |start: *mut u8, iov_len| libc::iovec {
            iov_base: start.cast(),
            iov_len,
        };
        let far = |address: u64| std::ptr::without_provenance_mut(address as usize);
        let local = [
            piece((&raw mut word).cast(), 8),
            piece(target.start(), target.len()),
        ];
        let remote = [piece(far(proof), 8), piece(far(from), target.len())];
        // SAFETY: the kernel writes only `word` and the span, which is ours to write as the target
        // of a read. It checks the remote addresses itself.
        let copied = unsafe {
            let pid = pid.as_raw_nonzero().get();
            libc::process_vm_readv(pid, local.as_ptr(), 2, remote.as_ptr(), 2, 0)
        };
        match usize::try_from(copied) {
            Ok(copied) if copied == 8 + target.len() => Ok(word),
            Ok(_) => Err(Errno::FAULT),
            Err(_) => Err(last_error()),
        }
    }
}

/// Whether the process behind a pidfd has exited.
pub(crate) fn has_exited(handle: &Descriptor) -> bool {
    let mut entry = [PollFd::new(handle, PollFlags::IN)];
    rustix::event::poll(&mut entry, Some(&Timespec::default())) == Ok(1)
}

fn socket_option<const N: usize>(
    socket: BorrowedFd<'_>,
    name: libc::c_int,
) -> Result<[i32; N], Errno> {
    let mut value = [0_i32; N];
    let mut len = size_of_val(&value) as libc::socklen_t;
    let (socket, target) = (socket.as_raw_fd(), value.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are valid integers.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, name, target, &raw mut len) } {
        0 => Ok(value),
        _ => Err(last_error()),
    }
}

fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
