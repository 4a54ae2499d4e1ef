//! The bytes of the greeting and of the handshake.
//!
//! ```text
//! dialler                                       listener
//!    | -- greeting, with the connect -------------> |
//!    | -- Hello: patience ------------------------> |   iWARP wants the dialler to speak first
//!    | <------------------------------ Challenge -- |
//!    | -- Proof: epochs, listing -----------------> |
//!    | <---------------- Verdict: epoch, listing -- |
//!    | -- any frame of the channel ---------------> |
//! ```

use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::{EndpointId, Greeting};

const VERSION: u8 = 1;
/// Starts every handshake frame, and no frame of a channel.
const MARK: u8 = 0xF0;
const SEAL_LEN: usize = 32;
const ASKS_BACK: u8 = 1;
const DIALLERS_SECRET: u8 = 2;

/// What makes an endpoint's card worth having.
pub type Secret = [u8; 16];
pub(super) type Nonce = [u8; 16];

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

    pub(super) fn sign(&self, parts: &[&[u8]]) -> [u8; 32] {
        self.mac(parts).finalize().into_bytes().into()
    }

    fn verifies(&self, parts: &[&[u8]], seal: &[u8]) -> bool {
        self.mac(parts).verify_truncated_left(seal).is_ok()
    }
}

/// Who is dialling whom, so that a connection can attach only to the rail that asked for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Request {
    pub from: EndpointId,
    pub to: EndpointId,
    pub from_module: u8,
    pub to_module: u8,
    pub attempt: u32,
    /// The dialler may not connect, and wants to be dialled.
    pub asks_back: bool,
    /// The dialler lacks the listener's card, so the key comes from its own secret.
    pub diallers_secret: bool,
}

impl Request {
    const SIGNED: usize = 24;

    /// The short seal only saves a listener from spending resources on strangers. It can be
    /// replayed, so it proves nothing.
    pub(super) fn encode(&self, key: &Key) -> Greeting {
        let flags = (u8::from(self.asks_back) * ASKS_BACK)
            | (u8::from(self.diallers_secret) * DIALLERS_SECRET);
        let mut bytes = [0; 32];
        bytes[..4].copy_from_slice(&[VERSION, flags, self.from_module, self.to_module]);
        bytes[4..8].copy_from_slice(&self.attempt.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.from.get().to_le_bytes());
        bytes[16..24].copy_from_slice(&self.to.get().to_le_bytes());
        let seal = key.sign(&[b"greeting", &bytes[..Self::SIGNED]]);
        bytes[Self::SIGNED..].copy_from_slice(&seal[..8]);
        bytes
    }

    pub(super) fn decode(bytes: &Greeting) -> Option<Self> {
        let (&[version, flags, from_module, to_module], rest) = bytes.split_first_chunk()?;
        let (attempt, rest) = rest.split_first_chunk()?;
        let (from, rest) = rest.split_first_chunk()?;
        let (to, _) = rest.split_first_chunk()?;
        (version == VERSION).then_some(Self {
            from: EndpointId::new(u64::from_le_bytes(*from)),
            to: EndpointId::new(u64::from_le_bytes(*to)),
            from_module,
            to_module,
            attempt: u32::from_le_bytes(*attempt),
            asks_back: flags & ASKS_BACK != 0,
            diallers_secret: flags & DIALLERS_SECRET != 0,
        })
    }

    pub(super) fn is_sealed(bytes: &Greeting, key: &Key) -> bool {
        let (signed, seal) = bytes.split_at(Self::SIGNED);
        key.verifies(&[b"greeting", signed], seal)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verdict<'a> {
    Welcome {
        epoch: u32,
        listing: &'a [u8],
    },
    /// The rail has, or has had, a connection with at least this attempt number.
    Outbid {
        attempt: u32,
    },
    Ended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Message<'a> {
    /// How long the dialler allows for each step, having seen how slow the path is.
    Hello {
        patience_millis: u32,
    },
    Challenge(Nonce),
    /// `yours` is 0 while the dialler does not know the listener's epoch. `mine` is 0 in a
    /// dial-back to a peer that was given up.
    Proof {
        nonce: Nonce,
        mine: u32,
        yours: u32,
        listing: &'a [u8],
    },
    Verdict(#[serde(borrow)] Verdict<'a>),
}

/// What a seal binds a message to: this connection, and the nonce that its reader chose.
pub(super) struct Transcript<'a> {
    pub key: &'a Key,
    pub greeting: &'a Greeting,
    pub readers_nonce: Nonce,
}

impl<'a> Message<'a> {
    pub(super) fn encode(&self, transcript: &Transcript<'_>) -> Vec<u8> {
        // Serialising these types into a vector cannot fail.
        let mut bytes = postcard::to_extend(self, vec![MARK]).unwrap_or_default();
        let Transcript {
            key,
            greeting,
            readers_nonce,
        } = transcript;
        let seal = key.sign(&[b"handshake", *greeting, readers_nonce, &bytes]);
        bytes.extend(seal);
        bytes
    }

    pub(super) fn decode(bytes: &'a [u8], transcript: &Transcript<'_>) -> Option<Self> {
        let (body, seal) = bytes.split_last_chunk::<SEAL_LEN>()?;
        let Transcript {
            key,
            greeting,
            readers_nonce,
        } = transcript;
        if !key.verifies(&[b"handshake", *greeting, readers_nonce, body], seal) {
            return None;
        }
        let (message, rest) = postcard::take_from_bytes(body.strip_prefix(&[MARK])?).ok()?;
        rest.is_empty().then_some(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hex(bytes: &[u8]) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn request() -> (Request, Key) {
        let request = Request {
            from: EndpointId::new(0x11),
            to: EndpointId::new(0x22),
            from_module: 3,
            to_module: 4,
            attempt: 5,
            asks_back: true,
            diallers_secret: false,
        };
        (request, Key::new(&[7; 16], request.from))
    }

    #[test]
    fn greeting_keeps_its_bytes() {
        let (request, key) = request();
        let greeting = request.encode(&key);
        assert_eq!(
            hex(&greeting),
            "0101030405000000110000000000000022000000000000001f8bdfe5ae1c9020"
        );
        assert_eq!(Request::decode(&greeting), Some(request));
        assert!(Request::is_sealed(&greeting, &key));
        assert!(!Request::is_sealed(
            &greeting,
            &Key::new(&[8; 16], request.from)
        ));
    }

    #[test]
    fn proof_keeps_its_bytes_and_holds_for_one_nonce_only() {
        let (request, key) = request();
        let greeting = request.encode(&key);
        let transcript = |n| Transcript {
            key: &key,
            greeting: &greeting,
            readers_nonce: [n; 16],
        };
        let proof = Message::Proof {
            nonce: [9; 16],
            mine: 1,
            yours: 2,
            listing: b"ab",
        };
        let bytes = proof.encode(&transcript(1));
        assert_eq!(
            hex(&bytes),
            "f0020909090909090909090909090909090901020261620350b0789f30df18e694dbf11fbdc3b43b0f4b0d58e9f7aae571e40069f91d9d"
        );
        assert_eq!(Message::decode(&bytes, &transcript(1)), Some(proof));
        assert_eq!(Message::decode(&bytes, &transcript(2)), None);
        for flipped in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[flipped] ^= 1;
            assert_eq!(Message::decode(&damaged, &transcript(1)), None);
        }
    }
}
