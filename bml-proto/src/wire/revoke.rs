//! The news that a group is revoked: its key, and then why, in words.

use zerocopy::little_endian::U64;

use super::kind::{Malformed, split};
use crate::space::ContextKey;

/// Short enough for any transport's frame.
const LONGEST_CAUSE: usize = 768;

/// The body of a [`Handler::Revoke`](super::Handler::Revoke) frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revoke<'a> {
    /// The group.
    pub key: ContextKey,
    /// Who revoked it, and why.
    pub cause: &'a [u8],
}

impl<'a> Revoke<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (key, cause) = split::<U64>(bytes)?;
        let key = ContextKey::from_bits(key.get()).filter(|key| !key.is_default());
        match (key, cause.len()) {
            (Some(key), ..=LONGEST_CAUSE) => Ok(Self { key, cause }),
            (Some(_), _) => Err(Malformed::Length),
            (None, _) => Err(Malformed::Context),
        }
    }

    /// The body, with as much of the cause as it has room for.
    pub fn encode(key: ContextKey, cause: &str) -> Vec<u8> {
        let cause = &cause.as_bytes()[..cause.len().min(LONGEST_CAUSE)];
        [&key.to_bits().to_le_bytes(), cause].concat()
    }
}
