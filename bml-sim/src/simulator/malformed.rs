//! Frames that no correct peer could send.

use fastrand::Rng;

use bml_proto::Credit;
use bml_proto::channel::frame::{self, Data, FIRST_SEQ, Signal, Status};

pub(super) fn frame(rng: &mut Rng) -> Vec<u8> {
    let unsent = FIRST_SEQ.wrapping_add(1 << 30);
    match rng.u32(..5) {
        0 => vec![0x77; 40],
        1 => frame::more()[..7].to_vec(),
        2 => Status {
            ack: unsent,
            grant: Credit::INITIAL,
            signal: Signal::Plain,
        }
        .encode()
        .to_vec(),
        3 => Data {
            ticket: 0,
            offset: 0,
            len: 9,
        }
        .encode()
        .to_vec(),
        _ => {
            let mut beyond_the_window = frame::more();
            frame::stamp(&mut beyond_the_window, unsent, FIRST_SEQ, false);
            beyond_the_window.to_vec()
        }
    }
}
