//! The bytes on a connection.
//!
//! ```text
//! dialler:  "bmltcp" '?' version, then the 32-byte greeting
//! listener: "bmltcp" '!' version, or the end of the stream to turn it down;
//!           '#' in place of '!' says that it is not the endpoint that the greeting names
//! then, each way: frames, each after a little-endian u32 of its length, with the top bit for bulk
//! ```

use btl_core::{BULK_HEADER, Class, Fault, FaultKind, Frame, Greeting};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const VERSION: u8 = 1;
const BULK: u32 = 1 << 31;

/// The start of a stream, in either direction.
#[derive(IntoBytes, FromBytes, Immutable)]
#[repr(C)]
struct Preamble {
    magic: [u8; 6],
    role: u8,
    version: u8,
}

/// All that a dialler sends before it is accepted.
#[derive(IntoBytes, FromBytes, Immutable)]
#[repr(C)]
struct Hello {
    preamble: [u8; PREAMBLE],
    greeting: Greeting,
}

pub(crate) const PREAMBLE: usize = size_of::<Preamble>();
pub(crate) const HELLO: usize = size_of::<Hello>();
/// The length word before each frame.
pub(crate) const PREFIX: usize = size_of::<u32>();

const fn preamble(role: u8) -> [u8; PREAMBLE] {
    zerocopy::transmute!(Preamble {
        magic: *b"bmltcp",
        role,
        version: VERSION,
    })
}

// The roles differ so that a socket which the kernel connected to itself is not taken as accepted.
const ASK: [u8; PREAMBLE] = preamble(b'?');
pub(crate) const WELCOME: [u8; PREAMBLE] = preamble(b'!');
pub(crate) const STRANGER: [u8; PREAMBLE] = preamble(b'#');
const VERSION_AT: usize = std::mem::offset_of!(Preamble, version);

pub(crate) fn hello(greeting: &Greeting) -> [u8; HELLO] {
    zerocopy::transmute!(Hello {
        preamble: ASK,
        greeting: *greeting,
    })
}

/// What the first bytes of a stream amount to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Opening<T> {
    Incomplete,
    Complete(T),
    OtherVersion(u8),
    Foreign,
}

/// Compares byte by byte, so that a foreign stream is known by its first wrong one.
fn open(bytes: &[u8], preamble: &[u8; PREAMBLE]) -> Opening<()> {
    match bytes.iter().zip(preamble).position(|(a, b)| a != b) {
        Some(VERSION_AT) => Opening::OtherVersion(bytes[VERSION_AT]),
        Some(_) => Opening::Foreign,
        None if bytes.len() < PREAMBLE => Opening::Incomplete,
        None => Opening::Complete(()),
    }
}

pub(crate) fn parse_hello(bytes: &[u8]) -> Opening<Greeting> {
    match open(bytes, &ASK) {
        Opening::Complete(()) => match Hello::read_from_bytes(bytes) {
            Ok(hello) => Opening::Complete(hello.greeting),
            Err(_) => Opening::Incomplete,
        },
        Opening::Incomplete => Opening::Incomplete,
        Opening::OtherVersion(version) => Opening::OtherVersion(version),
        Opening::Foreign => Opening::Foreign,
    }
}

/// Whether the listener's answer is all there.
pub(crate) fn parse_welcome(bytes: &[u8]) -> Result<bool, Fault> {
    let stranger = |what| Err(Fault::new(FaultKind::Stranger, what));
    match open(bytes, &WELCOME) {
        Opening::Incomplete => Ok(false),
        Opening::Complete(()) => Ok(true),
        Opening::OtherVersion(version) => Err(Fault::failed(format_args!(
            "the peer speaks version {version} of bml's TCP protocol and this process version \
             {VERSION}; run the same release on both"
        ))),
        Opening::Foreign if bytes.starts_with(&STRANGER[..VERSION_AT]) => {
            stranger("another endpoint listens there")
        }
        // The kernel may connect a socket to itself, if nothing listens on a port of its own host.
        Opening::Foreign if bytes.starts_with(&ASK[..VERSION_AT]) => {
            Err(Fault::new(FaultKind::NoListener, "nothing listens there"))
        }
        Opening::Foreign => stranger("what listens there is not bml"),
    }
}

pub(crate) fn prefix(frame: &Frame<'_>) -> [u8; PREFIX] {
    let len = (frame.header.len() + frame.payload.len()) as u32;
    // Without a payload there is nothing to receive in place.
    let bulk = frame.class == Class::Bulk && !frame.payload.is_empty();
    (len | if bulk { BULK } else { 0 }).to_le_bytes()
}

/// A frame's length, and whether it is bulk.
pub(crate) fn parse_prefix(bytes: [u8; PREFIX], max_frame: usize) -> Result<(usize, bool), Fault> {
    let word = u32::from_le_bytes(bytes);
    let (len, bulk) = ((word & !BULK) as usize, word & BULK != 0);
    let least = if bulk { BULK_HEADER + 1 } else { 1 };
    if (least..=max_frame).contains(&len) {
        return Ok((len, bulk));
    }
    Err(Fault::failed(format_args!(
        "the peer announced a frame of {len} bytes, outside {least} to {max_frame}"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes() {
        assert_eq!(
            hello(&[7; 32])[..],
            [&b"bmltcp?\x01"[..], &[7; 32]].concat()
        );
        assert_eq!(&WELCOME, b"bmltcp!\x01");
        let frame = |class, payload| Frame {
            header: &[0; 24],
            payload,
            class,
        };
        assert_eq!(prefix(&frame(Class::Kept(9), &[0; 256])), [24, 1, 0, 0]);
        assert_eq!(prefix(&frame(Class::Bulk, &[0; 256])), [24, 1, 0, 0x80]);
        assert_eq!(prefix(&frame(Class::Bulk, &[])), [24, 0, 0, 0]);
    }

    #[test]
    fn openings_are_judged_as_early_as_possible() {
        let whole = hello(&[7; 32]);
        for len in 0..HELLO {
            assert_eq!(parse_hello(&whole[..len]), Opening::Incomplete);
        }
        assert_eq!(parse_hello(&whole), Opening::Complete([7; 32]));
        assert_eq!(parse_hello(b"G"), Opening::Foreign);
        assert_eq!(parse_hello(b"bmltcp?\x02"), Opening::OtherVersion(2));
        assert!(parse_welcome(&whole[..PREAMBLE]).is_err());
    }

    #[test]
    fn lengths_are_bounded_on_both_sides() {
        let parse = |word: u32| parse_prefix(word.to_le_bytes(), 4096).ok();
        assert_eq!(parse(4096), Some((4096, false)));
        assert_eq!(parse(BULK | 25), Some((25, true)));
        for bad in [0, 4097, BULK, BULK | 24, BULK | 4097, u32::MAX] {
            assert_eq!(parse(bad), None);
        }
    }
}
