//! The keys that sign greetings and handshakes, and the nonces made from them.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::EndpointId;

/// Part of an endpoint's card. Only a holder of the card can connect to the endpoint.
pub type Secret = [u8; 16];
pub(super) type Nonce = [u8; 16];
/// An HMAC-SHA256.
pub(super) type Signature = [u8; 32];

/// The key of one pair. The owner of a secret and the holder of its card can both derive it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key([u8; 32]);

impl Key {
    pub(super) fn new(secret: &Secret, holder: EndpointId) -> Self {
        let mut padded = [0; 32];
        padded[..secret.len()].copy_from_slice(secret);
        Self(Self(padded).sign(&[b"pair", &holder.get().to_le_bytes()]))
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mut block = [0; 64];
        block[..self.0.len()].copy_from_slice(&self.0);
        parts
            .iter()
            .fold(Hmac::new(&block.into()), |mac, part| mac.chain_update(part))
    }

    pub(super) fn sign(&self, parts: &[&[u8]]) -> Signature {
        self.mac(parts).finalize().into_bytes().into()
    }

    /// The signature may be cut short.
    pub(super) fn verifies(&self, parts: &[&[u8]], signature: &[u8]) -> bool {
        self.mac(parts).verify_truncated_left(signature).is_ok()
    }
}

/// Makes nonces from a seed that is in no card, so that no peer can predict one.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Nonces {
    key: Key,
    made: u64,
}

impl Nonces {
    pub(super) fn new(seed: &Secret, id: EndpointId) -> Self {
        Self {
            key: Key::new(seed, id),
            made: 0,
        }
    }

    pub(super) fn next(&mut self) -> Nonce {
        self.made += 1;
        let random = self.key.sign(&[b"nonce", &self.made.to_le_bytes()]);
        std::array::from_fn(|i| random[i])
    }
}
