//! Names for endpoints and for the places where they run.

use std::fmt;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The public name of an endpoint: a hash of the secret in its card.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EndpointId(#[serde(with = "postcard::fixint::le")] u64);

impl EndpointId {
    /// The id with this value.
    pub const fn new(value: u64) -> Self {
        Self(value)
    }

    /// The id as a number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for EndpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for EndpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One network namespace of one running kernel: the processes that share a loopback.
///
/// Equal values are no proof: clones of a running machine have one, and so do hosts of one name
/// that have no `/proc`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Host([u8; 6]);

impl Host {
    /// The host with these bytes.
    pub const fn from_bytes(bytes: [u8; 6]) -> Self {
        Self(bytes)
    }

    /// The bytes that stand for the host in a card.
    pub const fn to_bytes(self) -> [u8; 6] {
        self.0
    }

    /// The host of the calling thread.
    pub fn current() -> Self {
        let mut hash = Sha256::new();
        match std::fs::read("/proc/sys/kernel/random/boot_id") {
            Ok(boot) => hash.update(boot),
            Err(_) => hash.update(rustix::system::uname().nodename().to_bytes()),
        }
        if let Ok(namespace) = std::fs::metadata("/proc/thread-self/ns/net") {
            hash.update(namespace.ino().to_le_bytes());
        }
        let digest = hash.finalize();
        Self(std::array::from_fn(|i| digest[i]))
    }
}
