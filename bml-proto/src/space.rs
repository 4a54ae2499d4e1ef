//! The spaces in which messages match, and the keys of the contexts that those belong to.

use sha2::{Digest, Sha256};

/// Names a context. Its two low bits are clear.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextKey(u64);

impl ContextKey {
    /// The context that an endpoint is opened with.
    pub const DEFAULT: Self = Self(0);

    /// The key of what is called `name` within this context, and has these members.
    #[must_use]
    pub fn derive(self, name: &[u8], members: &[u32]) -> Self {
        let mut hash = Sha256::new();
        for word in [self.to_bits(), name.len() as u64] {
            hash.update(word.to_le_bytes());
        }
        hash.update(name);
        (members.iter()).for_each(|peer| hash.update(peer.to_le_bytes()));
        let digest = hash.finalize();
        Self::from_hash(u64::from_le_bytes(std::array::from_fn(|i| digest[i])))
    }

    fn from_hash(hash: u64) -> Self {
        Self((hash & !Space::KIND).max(Space::KIND + 1))
    }

    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        (bits & Space::KIND == 0).then_some(Self(bits))
    }

    pub(crate) const fn to_bits(self) -> u64 {
        self.0
    }

    /// Whether it is [`DEFAULT`](Self::DEFAULT).
    #[inline(always)]
    pub const fn is_default(self) -> bool {
        self.0 == 0
    }
}

/// Messages match only within their space: a context's key, and in the low bits their kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Space(pub(crate) u64);

impl Space {
    /// The usual one.
    pub const TAGGED: Self = Self(0);
    /// For messages without a tag.
    pub const UNTAGGED: Self = Self(1);
    /// bml's own, such as a job's barrier.
    pub const INTERNAL: Self = Self(2);

    const KIND: u64 = 3;
    /// A frame's context field has a space of the default context, or else this, and the space is in its body.
    pub(crate) const IN_BODY: u8 = 3;

    /// `None` if these bits are no space.
    #[inline(always)]
    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        (bits & Self::KIND != Self::KIND).then_some(Self(bits))
    }

    /// What a frame's context field says for it.
    #[inline(always)]
    pub(crate) fn field(self) -> u8 {
        self.0.min(Self::IN_BODY.into()) as u8
    }

    /// Whether it is outside the default context.
    #[inline(always)]
    pub(crate) fn is_named(self) -> bool {
        self.0 > Self::KIND
    }

    pub(crate) fn is_internal(self) -> bool {
        self.0 & Self::KIND == Self::INTERNAL.0
    }

    /// The context that it belongs to.
    #[inline(always)]
    pub const fn context(self) -> ContextKey {
        ContextKey(self.0 & !Self::KIND)
    }

    #[inline(always)]
    pub(crate) const fn within(self, context: ContextKey) -> Self {
        Self(self.0 & Self::KIND | context.0)
    }
}
