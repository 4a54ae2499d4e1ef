//! The frames of the handshake: a mark, a message in postcard's encoding, and a signature.

use serde::{Deserialize, Serialize};

use super::key::{Key, Nonce, Signature};
use crate::Greeting;

/// Starts every handshake frame, and no frame of a channel.
const MARK: u8 = 0xF0;

/// Stands in for the reader's nonce before the reader has sent one.
pub(super) const NO_NONCE: Nonce = [0; 16];

/// The listener's answer to a proof.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verdict<'a> {
    Welcome {
        epoch: u32,
        module_list: &'a [u8],
    },
    /// The rail has, or has had, a connection with at least this attempt number.
    Outbid {
        attempt: u32,
    },
    /// The epoch that the proof named has ended.
    Ended,
}

/// The dialler's answer to a challenge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Proof<'a> {
    pub nonce: Nonce,
    /// 0 in a dial-back to a peer that was declared dead.
    pub diallers_epoch: u32,
    /// 0 while the dialler does not know it.
    pub listeners_epoch: u32,
    /// The dialler's modules.
    pub module_list: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Message<'a> {
    /// How long the dialler allows for each step, having seen how slow the path is.
    Hello {
        timeout_millis: u32,
    },
    Challenge(Nonce),
    Proof(#[serde(borrow)] Proof<'a>),
    Verdict(#[serde(borrow)] Verdict<'a>),
}

/// Signs a message for one connection and for the nonce that its reader chose, so that it cannot be
/// replayed.
pub(super) struct Codec<'a> {
    key: &'a Key,
    greeting: &'a Greeting,
    readers_nonce: Nonce,
}

impl<'a> Codec<'a> {
    pub(super) fn new(key: &'a Key, greeting: &'a Greeting, readers_nonce: Nonce) -> Self {
        Self {
            key,
            greeting,
            readers_nonce,
        }
    }

    pub(super) fn encode(&self, message: Message<'_>) -> Vec<u8> {
        // Serialising these types into a vector cannot fail.
        let mut frame = postcard::to_extend(&message, vec![MARK]).unwrap_or_default();
        self.append_signature(&mut frame);
        frame
    }

    pub(super) fn append_signature(&self, body: &mut Vec<u8>) {
        let signature = self.key.sign(&self.signed_parts(body));
        body.extend(signature);
    }

    pub(super) fn decode<'f>(&self, frame: &'f [u8]) -> Option<Message<'f>> {
        let (body, signature): (_, &Signature) = frame.split_last_chunk()?;
        if !self.key.verifies(&self.signed_parts(body), signature) {
            return None;
        }
        let (message, rest) = postcard::take_from_bytes(body.strip_prefix(&[MARK])?).ok()?;
        rest.is_empty().then_some(message)
    }

    fn signed_parts<'b>(&'b self, body: &'b [u8]) -> [&'b [u8]; 4] {
        [b"handshake", self.greeting, &self.readers_nonce, body]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EndpointId;
    use crate::wireup::greeting::{self, Request};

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
        let greeting = greeting::encode(&request, &key);
        assert_eq!(
            hex(&greeting),
            "0101030405000000110000000000000022000000000000001f8bdfe5ae1c9020"
        );
        assert_eq!(greeting::decode(&greeting), Some(request));
        assert!(greeting::is_signed(&greeting, &key));
        assert!(!greeting::is_signed(
            &greeting,
            &Key::new(&[8; 16], request.from)
        ));
    }

    #[test]
    fn proof_keeps_its_bytes_and_holds_for_one_nonce_only() {
        let (request, key) = request();
        let greeting = greeting::encode(&request, &key);
        let codec = |n| Codec::new(&key, &greeting, [n; 16]);
        let proof = Message::Proof(Proof {
            nonce: [9; 16],
            diallers_epoch: 1,
            listeners_epoch: 2,
            module_list: b"ab",
        });
        let bytes = codec(1).encode(proof);
        assert_eq!(
            hex(&bytes),
            "f0020909090909090909090909090909090901020261620350b0789f30df18e694dbf11fbdc3b43b0f4b0d58e9f7aae571e40069f91d9d"
        );
        assert_eq!(codec(1).decode(&bytes), Some(proof));
        assert_eq!(codec(2).decode(&bytes), None);
        for flipped in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[flipped] ^= 1;
            assert_eq!(codec(1).decode(&damaged), None);
        }
    }
}
