//! Frames that no correct peer could send.

use bml_proto::wire::{Credit, Data, FIRST_SEQ, Handler, LongHeader, Signal, Status};
use fastrand::Rng;

pub(super) fn frame(rng: &mut Rng) -> Vec<u8> {
    let unsent = FIRST_SEQ.wrapping_add(1 << 30);
    let beyond_the_window = LongHeader::new(Handler::More, 0, unsent, FIRST_SEQ, false).to_bytes();
    let acknowledges_too_much = Status {
        ack: unsent,
        grant: Credit::INITIAL,
        signal: Signal::Plain,
        view: Default::default(),
        peers: 1,
    };
    let lacks_its_payload = Data {
        ticket: 0,
        offset: 0,
        len: 9,
    };
    match rng.u32(..5) {
        0 => vec![0x77; 40],
        1 => beyond_the_window[..7].to_vec(),
        2 => acknowledges_too_much.to_bytes().to_vec(),
        3 => lacks_its_payload.to_bytes().to_vec(),
        _ => beyond_the_window.to_vec(),
    }
}
