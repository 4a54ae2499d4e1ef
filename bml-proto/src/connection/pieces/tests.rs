use btl_core::Limits;

use super::*;
use crate::testing::{Script, link, pattern};
use crate::wire;

#[test]
fn pieces_make_the_frame_in_any_order_and_with_repeats() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (frame, mut io) = (pattern(rng.usize(1..40_000)), Script::default());
        let mut splitter = Splitter::default();
        for path in [0, 0, 1] {
            assert!(splitter.send(link(path), 7, &frame, &mut io));
        }
        let once = io.wire(0).frames.len();
        let mut pieces = Vec::from_iter((0..2).flat_map(|path| io.wire(path).frames.clone()));
        assert_eq!(pieces.len(), 2 * once, "each link has each piece once");
        rng.shuffle(&mut pieces);
        let mut assembly = None;
        let whole = pieces.iter().find_map(|bytes| {
            assert!(bytes.len() <= Limits::MIN_FRAME as usize);
            let Ok(wire::Frame::Piece(piece, bytes)) = wire::Frame::parse(bytes) else {
                panic!("seed {seed}: not a piece");
            };
            assemble(&mut assembly, piece, bytes).unwrap()
        });
        assert_eq!(whole, Some(frame), "seed {seed}");
    }
}

#[test]
fn a_piece_must_lie_within_its_frame() {
    for (len, index, bytes) in [(10, 0, 11), (10, 1, 0), (9000, 0, 10), (u32::MAX, 0, 4080)] {
        let frame = [
            &Piece { seq: 0, len, index }.to_bytes()[..],
            &vec![0; bytes],
        ]
        .concat();
        assert_eq!(wire::Frame::parse(&frame), Err(Malformed::Length));
    }
}
