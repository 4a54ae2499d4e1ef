//! What a worker needs from its process, besides the transports.

use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Failures of one kind, on one module, within this time are taken to have one cause.
pub const SAME_FAULT: Duration = Duration::from_secs(5);

/// The right to warn of a fault for the whole host. Dropping it lets another process warn.
pub type LogLease = Vec<bml_host::Descriptor>;

/// The clock, and the set of descriptors that a waiting thread sleeps on.
pub trait Environment: Send {
    /// The time since the endpoint opened.
    fn now(&self) -> Duration;

    /// Adds a module's descriptor to the set.
    fn watch(&self, module: u8, descriptor: BorrowedFd<'_>) -> std::io::Result<()>;

    /// Takes it out again.
    fn unwatch(&self, descriptor: BorrowedFd<'_>);

    /// `None` if another process on this host is warning of this subject.
    fn claim_warning(&self, _subject: &str) -> Option<LogLease> {
        Some(LogLease::new())
    }

    /// How many more descriptors the process may open, up to `most`.
    fn free_descriptors(&self, most: usize) -> usize {
        most
    }

    /// The interface by which the routing table sends packets between these addresses, if it says.
    fn exit_for(&self, _from: std::net::IpAddr, _to: std::net::IpAddr) -> Option<String> {
        None
    }
}
