//! The entry for the fuzzer.

use btl_core::framing;

use crate::wire::{self, ANSWER, Hello, Opening, Verdict};

/// Valid inputs.
pub fn seeds() -> [Vec<u8>; 3] {
    let hello = Hello {
        wants_checksums: true,
        greeting: [7; 32],
    };
    let answer = Verdict::Accepted.to_bytes();
    [
        hello.to_bytes().into(),
        answer.into(),
        framing::fuzz::seed(),
    ]
}

/// Treats `bytes` as the start of a stream, in either direction, and as its frames.
pub fn run(bytes: &[u8]) {
    if let Opening::Complete(hello) = Hello::parse(bytes) {
        assert_eq!(hello.to_bytes(), bytes);
    }
    let _ = wire::parse_answer(&bytes[..bytes.len().min(ANSWER)], || bytes.len() > ANSWER);
    framing::fuzz::run(bytes);
}
