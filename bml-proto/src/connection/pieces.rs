//! Replays a frame over a path that is too narrow for it.
//!
//! Frames are cut to fit every path, but a later path may have a lower limit. An older frame then
//! crosses in pieces. That is rare, so one frame goes at a time, once all before it are acknowledged,
//! and it stays in the replay queue until it is too.

#[cfg(test)]
mod tests;

use btl_core::wireup::Link;
use btl_core::{Class, Frame};

use crate::io::Io;
use crate::wire::{Malformed, Piece};

#[derive(Default)]
pub(super) struct Splitter {
    /// The next piece, and the link that took those before it.
    next: Option<(Link, Piece)>,
}

impl Splitter {
    /// Sends the pieces of a frame that the link has not had. False if it is busy.
    pub fn send(&mut self, link: Link, seq: u64, bytes: &[u8], io: &mut dyn Io) -> bool {
        let (len, index) = (bytes.len() as u32, 0);
        self.next
            .take_if(|(on, piece)| (*on, piece.seq) != (link, seq));
        let (_, piece) = self.next.get_or_insert((link, Piece { seq, len, index }));
        while !piece.range().is_empty() {
            let frame = Frame {
                header: &piece.to_bytes(),
                payload: &bytes[piece.range()],
                class: Class::Control,
            };
            if !io.send(link, frame) {
                return false;
            }
            piece.index += 1;
        }
        true
    }
}

/// Pieces may come in any order, and more than once.
pub(super) struct Assembly {
    seq: u64,
    bytes: Vec<u8>,
    arrived: Vec<bool>,
}

/// Adds a piece of the next frame, and gives the frame if that was its last.
pub(super) fn assemble(
    assembly: &mut Option<Box<Assembly>>,
    piece: Piece,
    bytes: &[u8],
) -> Result<Option<Vec<u8>>, Malformed> {
    assembly.take_if(|it| it.seq != piece.seq);
    let whole = assembly.get_or_insert_with(|| {
        Box::new(Assembly {
            seq: piece.seq,
            bytes: vec![0; piece.len as usize],
            arrived: vec![false; piece.count()],
        })
    });
    if whole.bytes.len() != piece.len as usize {
        *assembly = None;
        return Err(Malformed::Length);
    }
    whole.bytes[piece.range()].copy_from_slice(bytes);
    whole.arrived[usize::from(piece.index)] = true;
    let done = assembly.take_if(|it| it.arrived.iter().all(|it| *it));
    Ok(done.map(|it| it.bytes))
}
