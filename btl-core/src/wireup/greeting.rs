//! The greeting, which goes with a connect and says who is dialling whom.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::key::Key;
use crate::{EndpointId, Greeting};

const VERSION: u8 = 1;
const ASKS_BACK: u8 = 1;
const DIALLERS_SECRET: u8 = 2;

/// What a greeting says. It lets a connection attach only to the rail that asked for it.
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

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Body {
    version: u8,
    flags: u8,
    from_module: u8,
    to_module: u8,
    attempt: U32,
    from: U64,
    to: U64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Layout {
    body: Body,
    /// This only saves a listener from spending resources on strangers. It can be replayed, so it
    /// proves nothing.
    short_signature: [u8; 8],
}

#[cfg(any(test, fuzzing))]
pub(super) const SIGNED_LEN: usize = size_of::<Body>();

pub(super) fn encode(request: &Request, key: &Key) -> Greeting {
    let body = Body {
        version: VERSION,
        flags: (u8::from(request.asks_back) * ASKS_BACK)
            | (u8::from(request.diallers_secret) * DIALLERS_SECRET),
        from_module: request.from_module,
        to_module: request.to_module,
        attempt: request.attempt.into(),
        from: request.from.get().into(),
        to: request.to.get().into(),
    };
    let short_signature = [0; 8];
    sign(
        transmute!(Layout {
            body,
            short_signature
        }),
        key,
    )
}

/// Replaces a greeting's signature with the one for its body.
pub(super) fn sign(greeting: Greeting, key: &Key) -> Greeting {
    let mut layout: Layout = transmute!(greeting);
    let signature = key.sign(&[b"greeting", layout.body.as_bytes()]);
    layout.short_signature = std::array::from_fn(|i| signature[i]);
    transmute!(layout)
}

/// `None` for another version. The signature is not checked, since the request says by which key.
pub(super) fn decode(greeting: &Greeting) -> Option<Request> {
    let Layout { body, .. } = transmute!(*greeting);
    (body.version == VERSION).then_some(Request {
        from: EndpointId::new(body.from.get()),
        to: EndpointId::new(body.to.get()),
        from_module: body.from_module,
        to_module: body.to_module,
        attempt: body.attempt.get(),
        asks_back: body.flags & ASKS_BACK != 0,
        diallers_secret: body.flags & DIALLERS_SECRET != 0,
    })
}

pub(super) fn is_signed(greeting: &Greeting, key: &Key) -> bool {
    let layout: Layout = transmute!(*greeting);
    key.verifies(
        &[b"greeting", layout.body.as_bytes()],
        &layout.short_signature,
    )
}
