use fastrand::Rng;

use super::fuzz::{self, UNWANTED, decode};
use super::layout::{BULK_HEAD, encode};
use crate::{BULK_HEADER, Class, FaultKind, Frame};

/// Some frames of every kind, and their stream.
fn traffic(random: &mut Rng, longest: usize, checked: bool) -> (Vec<Vec<u8>>, Vec<u8>) {
    let (mut frames, mut stream) = (Vec::new(), Vec::new());
    for _ in 0..6 {
        let most = [0, 40, longest, longest][random.usize(..4)];
        let mut bytes = vec![UNWANTED; BULK_HEADER + random.usize(..=most)];
        if random.u8(..4) > 0 {
            random.fill(&mut bytes);
            bytes[0] = 0;
        }
        let (header, payload) = bytes.split_at(BULK_HEADER);
        let class = [Class::Control, Class::Bulk][random.usize(..2)];
        let frame = Frame {
            header,
            payload,
            class,
        };
        stream.extend(encode(&frame, checked));
        frames.push(bytes);
    }
    (frames, stream)
}

/// The fault must be found with no byte beyond the stream's, and all that came before it be right.
fn expect_caught(frames: &[Vec<u8>], altered: &[u8], cut: impl FnMut() -> usize) {
    let (record, outcome) = decode(altered, true, cut);
    assert_eq!(outcome.map_err(|it| it.kind()), Err(FaultKind::Corrupt));
    assert!(record.frames != frames);
    for (got, sent) in record.frames.iter().zip(frames) {
        assert!(sent.starts_with(got), "altered bytes were passed on");
    }
    for header in record.placed_for {
        assert!(frames.iter().any(|sent| sent.starts_with(&header)));
    }
}

#[test]
fn golden_bytes() {
    let frame = |class, payload| Frame {
        header: &[9; BULK_HEADER],
        payload,
        class,
    };
    let plain = encode(&frame(Class::Kept(1), b"ab"), false);
    assert_eq!(plain[..13], [0, 0, 0, 0, 26, 0, 0, 0, 0, 0, 0, 0, 9]);
    let bulk = encode(&frame(Class::Bulk, b"123456789"), true);
    assert_eq!((bulk.len(), &bulk[4..8]), (77, &[33, 0, 0, 0x80][..]));
    assert_eq!(bulk[36..44], [0x83, 0x92, 0x06, 0xe3, 0, 0, 0, 0]);
    let empty = encode(&frame(Class::Bulk, b""), true);
    assert_eq!(empty, encode(&frame(Class::Control, b""), true));
}

#[test]
fn a_stream_may_be_cut_anywhere() {
    fuzz::run(&fuzz::seed());
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let (longest, cuts) = [(300, 20), (290_000, 70_000)][random.usize(..2)];
        let checked = random.bool();
        let (frames, stream) = traffic(&mut random, longest, checked);
        let (record, outcome) = decode(&stream, checked, || random.usize(1..cuts));
        assert!(outcome.is_ok() && record.frames == frames, "seed {seed}");
    }
}

#[test]
fn every_flipped_bit_is_caught() {
    for seed in 0..4 {
        let mut random = Rng::with_seed(seed);
        let (frames, stream) = traffic(&mut random, 40, true);
        for bit in 0..8 * stream.len() {
            let mut altered = stream.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            let most = [usize::MAX, 30][bit % 2];
            expect_caught(&frames, &altered, || random.usize(1..most));
        }
    }
}

#[test]
fn a_burst_is_caught_in_any_segment() {
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let (frames, mut stream) = traffic(&mut random, 290_000, true);
        let at = random.usize(..stream.len());
        for byte in stream[at..].iter_mut().take(random.usize(1..2000)) {
            *byte ^= random.u8(1..);
        }
        expect_caught(&frames, &stream, || random.usize(1..70_000));
    }
}

#[test]
fn every_piece_is_progress_and_what_came_before_a_fault_is_kept() {
    let frame = Frame {
        header: &[0; BULK_HEADER],
        payload: &[7; 256 << 10],
        class: Class::Bulk,
    };
    let mut stream = encode(&frame, true);
    let (record, _) = decode(&stream, true, || 1000);
    assert_eq!(record.reports, stream.len().div_ceil(1000));
    stream[BULK_HEAD + 100_000] = 8;
    let (record, outcome) = decode(&stream, true, || usize::MAX);
    assert!(outcome.is_err());
    assert_eq!(record.frames[0].len(), BULK_HEADER + (96 << 10));
}

#[test]
fn the_fuzzers_entry_takes_mangled_streams() {
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        let checked = random.bool();
        let (_, mut stream) = traffic(&mut random, 40, checked);
        for _ in 0..random.usize(..20) {
            let at = random.usize(..stream.len());
            stream[at] = random.u8(..);
        }
        fuzz::run(&stream);
    }
}
