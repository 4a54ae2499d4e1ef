//! Where a data frame for exposed memory waits until its transport has verified it.
//!
//! Written in place, its bytes could be seen before they were found to be wrong. They could also be
//! changed by their owner before they were summed, and the path would get the blame.

use crate::wire::Data;

pub(super) struct Staging {
    bytes: Box<[u8]>,
    /// The frame that it holds, as its ticket and its end in the chunk.
    frame: Option<(u64, u64)>,
    /// Where in the chunk the bytes start.
    start: u32,
}

impl Staging {
    pub fn new(bytes: Box<[u8]>) -> Self {
        Self {
            bytes,
            frame: None,
            start: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn into_bytes(self) -> Box<[u8]> {
        self.bytes
    }

    /// Room for the rest of a frame.
    pub fn room(&mut self, rest: Data) -> Option<&mut [u8]> {
        let frame = Some((rest.ticket, u64::from(rest.offset) + u64::from(rest.len)));
        if self.frame != frame {
            (self.frame, self.start) = (frame, rest.offset);
        }
        self.part(rest)
    }

    /// Part of the frame that last asked for room.
    pub fn part(&mut self, part: Data) -> Option<&mut [u8]> {
        self.frame.filter(|(ticket, _)| *ticket == part.ticket)?;
        let from = part.offset.checked_sub(self.start)? as usize;
        self.bytes.get_mut(from..from + part.len as usize)
    }
}
