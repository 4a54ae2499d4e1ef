//! How a connection opens. Frames follow, as `btl_core::framing` lays them out.
//!
//! ```text
//! dialler:  "bmltcp" '?' version, whether it wants checksums, the 32-byte greeting, a checksum
//! listener: "bmltcp" '!' version, a verdict, a checksum; or the end of the stream to turn it down
//! ```
//!
//! bml takes a refusal, or a stranger at a peer's address, as evidence that the peer has ended. So
//! neither end may mistake an altered opening for one.

use btl_core::{Fault, FaultKind, Greeting, checksum};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

const VERSION: u8 = 2;

// They differ so that a socket which the kernel connected to itself is not taken as accepted.
const ASK: [u8; PREAMBLE] = [b'b', b'm', b'l', b't', b'c', b'p', b'?', VERSION];
const REPLY: [u8; PREAMBLE] = [b'b', b'm', b'l', b't', b'c', b'p', b'!', VERSION];
const PREAMBLE: usize = 8;
const VERSION_AT: usize = PREAMBLE - 1;

#[derive(IntoBytes, FromBytes, Immutable)]
#[repr(C)]
struct HelloLayout {
    preamble: [u8; PREAMBLE],
    wants_checksums: U32,
    greeting: Greeting,
    sum: U32,
}

#[derive(IntoBytes, FromBytes, Immutable)]
#[repr(C)]
struct AnswerLayout {
    preamble: [u8; PREAMBLE],
    verdict: U32,
    sum: U32,
}

/// Whether these bytes may be a hello that was altered, or is of another version. Other programs are
/// told nothing.
pub(crate) fn resembles_hello(bytes: &[u8]) -> bool {
    ASK.iter()
        .zip(bytes)
        .filter(|(ours, theirs)| ours == theirs)
        .count()
        >= PREAMBLE / 2
}

pub(crate) const HELLO: usize = size_of::<HelloLayout>();
pub(crate) const ANSWER: usize = size_of::<AnswerLayout>();

/// Fills in the checksum at the end.
fn sealed<const N: usize>(mut bytes: [u8; N]) -> [u8; N] {
    if let Some((rest, sum)) = bytes.split_last_chunk_mut() {
        *sum = checksum::of(rest).to_le_bytes();
    }
    bytes
}

/// All that a dialler sends before it is accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) wants_checksums: bool,
    pub(crate) greeting: Greeting,
}

/// What the first bytes from a dialler amount to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Incomplete,
    Complete(Hello),
    /// From another program or version, or altered. Only the dialler can know which.
    Unreadable,
}

impl Hello {
    pub(crate) fn to_bytes(self) -> [u8; HELLO] {
        sealed(transmute!(HelloLayout {
            preamble: ASK,
            wants_checksums: u32::from(self.wants_checksums).into(),
            greeting: self.greeting,
            sum: U32::ZERO,
        }))
    }

    /// A foreign stream is known by its first wrong byte.
    pub(crate) fn parse(bytes: &[u8]) -> Opening {
        if differences(bytes, &ASK) > 0 {
            return Opening::Unreadable;
        }
        let Ok(layout) = HelloLayout::read_from_bytes(bytes) else {
            return Opening::Incomplete;
        };
        let hello = Self {
            wants_checksums: layout.wants_checksums != 0,
            greeting: layout.greeting,
        };
        match hello.to_bytes() == bytes {
            true => Opening::Complete(hello),
            false => Opening::Unreadable,
        }
    }
}

/// What a listener answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Accepted = 1,
    AcceptedWithChecksums,
    /// The greeting names another endpoint.
    Stranger,
    /// It also tells a dialler of another version which one this is.
    Unreadable,
}

impl Verdict {
    pub(crate) fn to_bytes(self) -> [u8; ANSWER] {
        sealed(transmute!(AnswerLayout {
            preamble: REPLY,
            verdict: (self as u32).into(),
            sum: U32::ZERO,
        }))
    }
}

/// Whether the accepted connection has checksums, once the answer is all there. `more_follows` is
/// asked only about an answer that is beyond use.
pub(crate) fn parse_answer(
    bytes: &[u8],
    more_follows: impl FnOnce() -> bool,
) -> Result<Option<bool>, Fault> {
    let stranger = |what| Err(Fault::new(FaultKind::Stranger, what));
    let is_familiar = differences(bytes, &REPLY) <= PREAMBLE / 2;
    let Ok(whole) = <[u8; ANSWER]>::try_from(bytes) else {
        return match other_version(bytes) {
            // The first version answered with its preamble alone.
            Some(fault) if bytes.len() == PREAMBLE => Err(fault),
            _ if is_familiar => Ok(None),
            _ => stranger("what listens there is not bml"),
        };
    };
    let is = |verdict: Verdict| verdict.to_bytes() == whole;
    let is_own_hello = |wants: u8| bytes.starts_with(&[&ASK[..], &[wants, 0, 0, 0]].concat());
    if is(Verdict::Accepted) || is(Verdict::AcceptedWithChecksums) {
        Ok(Some(is(Verdict::AcceptedWithChecksums)))
    } else if is(Verdict::Stranger) {
        stranger("another endpoint listens there")
    } else if is(Verdict::Unreadable) {
        Err(checksum::mismatch("the greeting"))
    } else if let Some(fault) = other_version(bytes).filter(|_| sealed(whole) == whole) {
        Err(fault)
    } else if is_own_hello(0) || is_own_hello(1) {
        // The kernel may connect a socket to itself, if nothing listens on a port of its own host.
        Err(Fault::new(FaultKind::NoListener, "nothing listens there"))
    } else if !is_familiar && more_follows() {
        stranger("what listens there is not bml")
    } else {
        // However badly an answer is damaged, it keeps its length.
        Err(checksum::mismatch("the answer to the greeting"))
    }
}

fn other_version(bytes: &[u8]) -> Option<Fault> {
    let version = *bytes.strip_prefix(&REPLY[..VERSION_AT])?.first()?;
    (version != VERSION).then(|| {
        Fault::failed(format_args!(
            "the peer speaks version {version} of bml's TCP protocol and this process version \
             {VERSION}; run the same release on both"
        ))
    })
}

fn differences(bytes: &[u8], preamble: &[u8; PREAMBLE]) -> usize {
    bytes.iter().zip(preamble).filter(|(a, b)| a != b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: Hello = Hello {
        wants_checksums: true,
        greeting: [7; 32],
    };

    fn kind(answer: &[u8], more_follows: bool) -> Result<Option<bool>, FaultKind> {
        parse_answer(answer, || more_follows).map_err(|fault| fault.kind())
    }

    #[test]
    fn golden_bytes() {
        let hello = [&b"bmltcp?\x02\x01\0\0\0"[..], &[7; 32]].concat();
        let sum = checksum::of(&hello).to_le_bytes();
        assert_eq!(SAMPLE.to_bytes()[..], [&hello[..], &sum].concat());
        assert!((Verdict::Stranger.to_bytes()).starts_with(b"bmltcp!\x02\x03\0\0\0"));
    }

    #[test]
    fn openings_are_judged_as_early_as_possible() {
        let (hello, answer) = (SAMPLE.to_bytes(), Verdict::Accepted.to_bytes());
        for len in 0..HELLO {
            assert_eq!(Hello::parse(&hello[..len]), Opening::Incomplete);
        }
        assert_eq!(Hello::parse(&hello), Opening::Complete(SAMPLE));
        assert_eq!(Hello::parse(b"G"), Opening::Unreadable);
        assert!((0..ANSWER).all(|len| kind(&answer[..len], false) == Ok(None)));
        assert_eq!(kind(&answer, true), Ok(Some(false)));
        assert_eq!(kind(&hello[..ANSWER], true), Err(FaultKind::NoListener));
        assert_eq!(kind(b"HTTP/1.1 400 Bad", true), Err(FaultKind::Stranger));
    }

    #[test]
    fn an_altered_opening_blames_the_path_and_never_the_peer() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut alter = |bytes: &mut [u8]| {
            let (at, len) = (random.usize(..bytes.len()), 1 << random.u8(..6));
            (bytes[at..].iter_mut().take(len)).for_each(|byte| *byte ^= random.u8(1..));
        };
        for _ in 0..100_000 {
            let mut hello = SAMPLE.to_bytes();
            alter(&mut hello);
            assert_eq!(Hello::parse(&hello), Opening::Unreadable);
            let mut answer = Verdict::AcceptedWithChecksums.to_bytes();
            alter(&mut answer);
            assert_eq!(kind(&answer, false), Err(FaultKind::Corrupt));
        }
        let unreadable = Verdict::Unreadable.to_bytes();
        assert_eq!(kind(&unreadable, false), Err(FaultKind::Corrupt));
    }
}
