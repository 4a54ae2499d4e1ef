//! How peers name exposed memory, and why they may be refused it.

use std::fmt;

use crate::error::ErrorKind;

/// Names an exposed region to peers. Whoever holds it has the region's rights.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RegionKey(u64);

impl RegionKey {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const LEN: usize = 8;

    /// A key that cannot be guessed.
    ///
    /// # Errors
    /// If the system gives no random numbers.
    #[doc(hidden)]
    pub fn random() -> crate::error::Result<Self> {
        let refused = |error| {
            let text = format_args!("getrandom: {error}");
            crate::error::Error::new(ErrorKind::Exhausted, text)
        };
        bml_host::random().map(Self::from_bytes).map_err(refused)
    }

    /// The key, to send in a message.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        self.0.to_le_bytes()
    }

    /// The key that [`to_bytes`](Self::to_bytes) gave these for.
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        Self(u64::from_le_bytes(bytes))
    }
}

impl From<u64> for RegionKey {
    fn from(key: u64) -> Self {
        Self(key)
    }
}

impl From<RegionKey> for u64 {
    fn from(key: RegionKey) -> Self {
        key.0
    }
}

/// A key is a credential, so it stays out of logs.
impl fmt::Debug for RegionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RegionKey(..)")
    }
}

/// A place in a peer's exposed memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Location {
    /// The region.
    pub key: RegionKey,
    /// In bytes.
    pub offset: u64,
}

/// What peers may do to a region.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rights {
    /// Gets, and atomic loads.
    Read,
    /// Puts, and atomics that fetch nothing.
    Write,
    /// Everything.
    ReadWrite,
}

impl Rights {
    pub(crate) fn include(self, needed: Self) -> bool {
        self == needed || self == Self::ReadWrite
    }
}

/// Why a region's owner did not carry an operation out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Refusal {
    UnknownKey,
    OutOfRange,
    Misaligned,
    Denied,
    Revoked,
    Overrun,
}

impl Refusal {
    pub(crate) const ALL: [Self; 6] = [
        Self::UnknownKey,
        Self::OutOfRange,
        Self::Misaligned,
        Self::Denied,
        Self::Revoked,
        Self::Overrun,
    ];

    /// The class of the operation's error.
    pub fn kind(self) -> ErrorKind {
        match self {
            Self::UnknownKey | Self::Revoked => ErrorKind::UnknownKey,
            Self::OutOfRange => ErrorKind::OutOfRange,
            Self::Misaligned => ErrorKind::Misaligned,
            Self::Denied => ErrorKind::Denied,
            Self::Overrun => ErrorKind::Exhausted,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownKey => {
                "it has no region with that key; the key is wrong, another endpoint's, or revoked"
            }
            Self::OutOfRange => "that is not inside the region; check the offset and the length",
            Self::Misaligned => "the address of an atomic must be a multiple of its size",
            Self::Denied => {
                "the region was not exposed for that; a fetching atomic needs both rights"
            }
            Self::Revoked => "the region was revoked meanwhile, and part of it may have been done",
            Self::Overrun => {
                "too many of its completions are unread; have it read them, or raise \
                 bml_max_operations there"
            }
        })
    }
}
