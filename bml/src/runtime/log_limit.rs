//! Limits the rate of a warning across a host: only the first process to bind a name logs it.
//!
//! The names are abstract sockets, which leave nothing behind. Each holds for one period of the
//! host's clock, so a process that keeps one silences nobody for long.

use std::io::ErrorKind::AddrInUse;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use bml_host::Descriptor;
use rustix::time::{ClockId, clock_gettime};
use sha2::{Digest, Sha256};

use bml_proto::{LogLease, SAME_FAULT};

/// `None` if another process is warning of this subject.
pub(super) fn take_lease(subject: &str) -> Option<LogLease> {
    let now = clock_gettime(ClockId::Monotonic).tv_sec.unsigned_abs();
    take_in(now / SAME_FAULT.as_secs(), subject)
}

fn take_in(period: u64, subject: &str) -> Option<LogLease> {
    let hash = Sha256::digest(subject);
    let bind = |period: u64| {
        let name = format!("bml-warning-{hash:.32x}-{period}");
        let address = SocketAddr::from_abstract_name(name)?;
        Descriptor::open(|| UnixDatagram::bind_addr(&address).map(OwnedFd::from))
    };
    match bind(period) {
        Err(error) if error.kind() == AddrInUse => None,
        // With no descriptor to spare, a warning too many is better than none.
        first => Some([first, bind(period + 1)].into_iter().flatten().collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holder_at_a_time_and_for_two_periods_at_most() {
        let subject = fastrand::u128(..).to_string();
        let first = take_in(7, &subject).unwrap();
        assert!(take_in(7, &subject).is_none() && take_in(8, &subject).is_none());
        assert!(take_in(7, &format!("{subject} of another job")).is_some());
        assert!(take_in(9, &subject).is_some());
        drop(first);
        assert!(take_in(7, &subject).is_some());
    }
}
