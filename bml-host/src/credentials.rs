//! Who is at the other end of a Unix socket, by the kernel's word.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;

/// The usual number for a user who has none in this user namespace.
const OVERFLOW: u32 = 65534;

/// A process, as it was when it connected or began to listen.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Credentials {
    /// `None` if it has no number in this PID namespace.
    pub pid: Option<u32>,
    /// Its effective user.
    pub uid: u32,
}

impl Credentials {
    /// # Errors
    /// If that is no Unix socket.
    pub fn of_peer(socket: impl AsFd) -> Result<Self, Errno> {
        // rustix's own type cannot hold the pid 0, which the kernel gives for another namespace.
        let (pid, uid, gid) = (0, u32::MAX, u32::MAX);
        let mut peer = libc::ucred { pid, uid, gid };
        let mut len = size_of_val(&peer) as libc::socklen_t;
        let (socket, room) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: the pointer and the length describe `peer`.
        if unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, room, &mut len) }
            != 0
        {
            return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO));
        }
        Ok(Self {
            pid: u32::try_from(peer.pid).ok().filter(|pid| *pid != 0),
            uid: peer.uid,
        })
    }

    /// Whether it runs as root, or as the calling process's effective user.
    pub fn is_own_user_or_root(self) -> bool {
        let is_own = self.uid == rustix::process::geteuid().as_raw();
        self.uid == 0 || (is_own && (self.uid != OVERFLOW || maps_every_user()))
    }
}

/// If not, [`OVERFLOW`] may stand for anybody.
fn maps_every_user() -> bool {
    match crate::above_standard(|| std::fs::read_to_string("/proc/self/uid_map")) {
        Ok(map) => map.split_whitespace().nth(2) == Some("4294967295"),
        Err(_) => false,
    }
}
