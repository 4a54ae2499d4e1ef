//! A list of groups, by their keys.

use zerocopy::FromBytes;
use zerocopy::little_endian::U64;

use super::kind::Malformed;
use crate::space::ContextKey;

/// Few enough for any transport's frame.
const MOST_GROUPS: usize = 256;

/// The body of a [`Left`](super::Handler::Left) or an [`Enquiry`](super::Handler::Enquiry) frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Groups<'a>(&'a [U64]);

impl<'a> Groups<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let keys = <[U64]>::ref_from_bytes(bytes).ok();
        let keys = (keys.filter(|it| it.len() <= MOST_GROUPS)).ok_or(Malformed::Length)?;
        let are_groups = Self(keys).keys().count() == keys.len();
        are_groups.then_some(Self(keys)).ok_or(Malformed::Context)
    }

    /// The groups.
    pub fn keys(self) -> impl Iterator<Item = ContextKey> + 'a {
        let keys = (self.0.iter()).filter_map(|it| ContextKey::from_bits(it.get()));
        keys.filter(|it| !it.is_default())
    }

    /// As many bodies as these groups need.
    pub fn encode(keys: &[ContextKey]) -> impl Iterator<Item = Vec<u8>> {
        let bytes = |key: &ContextKey| key.to_bits().to_le_bytes();
        (keys.chunks(MOST_GROUPS)).map(move |keys| keys.iter().flat_map(bytes).collect())
    }
}
