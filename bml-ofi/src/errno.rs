//! libfabric's error numbers, and how bml's errors map to them.

use std::ffi::{CStr, c_int};

use bml::ErrorKind;

use crate::abi::*;

/// A positive `FI_E*` number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = std::result::Result<T, Errno>;

/// Fails with `errno` unless the condition holds.
#[inline]
pub fn require(condition: bool, errno: c_int) -> Result<()> {
    if condition { Ok(()) } else { Err(Errno(errno)) }
}

impl From<bml::Error> for Errno {
    #[cold]
    fn from(error: bml::Error) -> Self {
        // The worker has already warned of whatever ended a peer.
        bml_host::log_later!(DEBUG, "{error}");
        Self(match error.kind() {
            ErrorKind::Parameter | ErrorKind::InvalidArgument | ErrorKind::Misaligned => FI_EINVAL,
            ErrorKind::Unreachable | ErrorKind::PeerFailed => FI_EHOSTUNREACH,
            ErrorKind::PeerClosed => FI_ECONNRESET,
            ErrorKind::Truncated => FI_ETRUNC,
            ErrorKind::Cancelled => FI_ECANCELED,
            ErrorKind::Exhausted => FI_EAGAIN,
            ErrorKind::Closed => FI_EOPBADSTATE,
            ErrorKind::UnknownKey => FI_EKEYREJECTED,
            ErrorKind::OutOfRange | ErrorKind::Denied => FI_EACCES,
            _ => FI_EIO,
        })
    }
}

/// libfabric's numbers below 256 are the system's.
impl From<std::io::Error> for Errno {
    fn from(error: std::io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(FI_EIO))
    }
}

impl Errno {
    /// What the number means in an error entry.
    pub fn meaning(self) -> &'static CStr {
        match self.0 {
            FI_EHOSTUNREACH => c"the peer is dead, or no rail to it works; see bml's warning",
            FI_ECONNRESET => c"the peer has closed its endpoint",
            FI_ETRUNC => c"the message was longer than the buffer",
            FI_ECANCELED => c"the operation was cancelled",
            FI_ENOMSG => c"no waiting message matches",
            FI_EKEYREJECTED => c"the peer has no registration with that key",
            FI_EACCES => {
                c"the range is outside the registration, or that does not allow the access"
            }
            FI_EINVAL => c"the atomic's address is not a multiple of its type's size",
            FI_EOVERRUN => c"the peer had no room for it; it must read its completions",
            FI_EIO => c"the peer never confirmed the message",
            _ => c"the operation failed; set BML_MCA_btl_base_verbose=100 to see why",
        }
    }
}
