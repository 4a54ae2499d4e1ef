//! The entry for the fuzzer, and the sink that it shares with the tests.

use super::decoder::Decoder;
use super::layout::encode;
use super::pool::Pool;
use crate::{BULK_HEADER, Class, Conn, Event, Fault, Frame, Sink};

const MAX_FRAME: usize = 300_000;
/// The payload of a bulk frame whose header starts with this is not wanted.
pub(super) const UNWANTED: u8 = 0xdd;

/// What a decoder has passed on.
#[derive(Default)]
pub(super) struct Record {
    /// Frames, and each bulk frame as far as it has been reported.
    pub(super) frames: Vec<Vec<u8>>,
    pub(super) placed_for: Vec<[u8; BULK_HEADER]>,
    pub(super) reports: usize,
    buffer: Vec<u8>,
}

impl Sink for Record {
    fn frame(&mut self, _: Conn, frame: &[u8]) {
        assert!((1..=MAX_FRAME).contains(&frame.len()));
        self.frames.push(frame.to_vec());
        self.reports += 1;
    }

    fn bulk_buffer(&mut self, _: Conn, header: &[u8; BULK_HEADER], at: usize) -> Option<&mut [u8]> {
        self.placed_for.push(*header);
        self.buffer.resize(MAX_FRAME, 0);
        (header[0] != UNWANTED).then(|| &mut self.buffer[at..])
    }

    fn bulk_filled(&mut self, _: Conn, header: &[u8; BULK_HEADER], at: usize, len: usize) {
        if at == 0 {
            self.frames.push(header.to_vec());
        }
        let frame = self.frames.last_mut().expect("its first piece came first");
        assert_eq!(frame.len(), BULK_HEADER + at);
        match header[0] {
            UNWANTED => frame.resize(BULK_HEADER + at + len, UNWANTED),
            _ => frame.extend(&self.buffer[at..][..len]),
        }
        self.reports += 1;
    }

    fn event(&mut self, _: Event) {
        self.reports += 1;
    }
}

/// Decodes a stream in pieces whose lengths `cut` gives. Even ones are read in place if they can be.
pub(super) fn decode(
    mut stream: &[u8],
    checked: bool,
    mut cut: impl FnMut() -> usize,
) -> (Record, Result<(), Fault>) {
    let (mut record, mut pool) = (Record::default(), Pool::default());
    let mut decoder = Decoder::new(Conn(0), MAX_FRAME, checked);
    let mut outcome = Ok(());
    while outcome.is_ok() && !stream.is_empty() {
        let piece;
        (piece, stream) = stream.split_at(cut().min(stream.len()));
        let read = |place: &mut [u8]| {
            let count = place.len().min(piece.len()) * (1 - piece.len() % 2);
            place[..count].copy_from_slice(&piece[..count]);
            count
        };
        outcome = (decoder.fill(&mut pool, &mut record, read))
            .and_then(|placed| decoder.consume(&piece[placed..], &mut pool, &mut record));
    }
    (record, outcome)
}

/// A valid input.
pub fn seed() -> Vec<u8> {
    let frame = |class| Frame {
        header: &[1; BULK_HEADER],
        payload: b"payload",
        class,
    };
    [Class::Control, Class::Bulk]
        .map(|class| encode(&frame(class), true))
        .concat()
}

/// Treats `bytes` as a stream. However it is cut, the same frames must come out.
pub fn run(bytes: &[u8]) {
    for checked in [false, true] {
        let (whole, verdict) = decode(bytes, checked, || usize::MAX);
        let (pieces, other) = decode(bytes, checked, || 1 + bytes.len() % 14);
        assert!(whole.frames == pieces.frames && verdict.is_ok() == other.is_ok());
    }
}
