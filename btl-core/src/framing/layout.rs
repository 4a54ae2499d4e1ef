//! What goes before a frame's bytes. Numbers are little-endian.
//!
//! ```text
//! any frame:  prefix, frame
//! bulk frame: prefix, bulk header, a checksum for each segment of the payload, payload
//! ```
//!
//! On a stream that is not checked, every checksum is zero.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

use crate::{BULK_HEADER, Class, Fault, Frame, checksum};

const BULK: u32 = 1 << 31;
/// A payload is checked in segments, so that a link which often fails still gets on with it.
const SEGMENTS: usize = 8;
const SHORTEST_SEGMENT: usize = 16 << 10;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Prefix {
    /// Of the length and what follows the prefix, up to the frame's end or a bulk payload's start.
    sum: U32,
    /// The frame's length, with the top bit for bulk.
    length: [u8; 4],
    /// Of the length alone. Without it a receiver could wait for bytes that will never come.
    length_sum: U32,
}

/// The bytes before each frame.
pub const PREFIX: usize = size_of::<Prefix>();

impl Prefix {
    /// One without checksums.
    #[inline]
    fn new(length: u32) -> Self {
        Self {
            length: length.to_le_bytes(),
            ..Self::new_zeroed()
        }
    }

    /// The same, with the checksums that are right for these bytes.
    #[inline]
    fn covering(self, bytes: &[u8]) -> Self {
        let (length_sum, sum) = checksum::of_word_and(self.length, bytes);
        Self {
            sum: sum.into(),
            length: self.length,
            length_sum: length_sum.into(),
        }
    }

    /// The frame's length and whether it is bulk, neither of them verified.
    #[inline]
    pub(super) fn announces(self) -> (usize, bool) {
        let word = u32::from_le_bytes(self.length);
        ((word & !BULK) as usize, word & BULK != 0)
    }

    pub(super) fn verify(self, max_frame: usize, checked: bool) -> Result<(usize, bool), Fault> {
        if checked && checksum::of(&self.length) != self.length_sum.get() {
            return Err(checksum::mismatch("a frame's length"));
        }
        let (len, bulk) = self.announces();
        let least = if bulk { BULK_HEADER + 1 } else { 1 };
        if (least..=max_frame).contains(&len) {
            return Ok((len, bulk));
        }
        Err(Fault::failed(format_args!(
            "the peer announced a frame of {len} bytes, outside {least} to {max_frame}"
        )))
    }
}

/// The prefix of a frame that is not received in place. [`seal`] adds the checksums.
#[inline]
pub fn prefix(frame: &Frame<'_>) -> [u8; PREFIX] {
    let len = frame.header.len() + frame.payload.len();
    transmute!(Prefix::new(len as u32))
}

/// Fills in the checksums of a prefix and the frame that follows it.
#[inline]
pub fn seal(bytes: &mut [u8]) {
    if let Some((prefix, rest)) = bytes.split_first_chunk_mut::<PREFIX>() {
        *prefix = transmute!(Prefix::covering(transmute!(*prefix), rest));
    }
}

#[inline]
pub(super) fn is_intact(bytes: &[u8]) -> bool {
    (bytes.split_first_chunk::<PREFIX>()).is_some_and(|(prefix, rest)| {
        let prefix: Prefix = transmute!(*prefix);
        let right = prefix.covering(rest);
        (right.sum, right.length_sum) == (prefix.sum, prefix.length_sum)
    })
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct BulkLayout {
    prefix: Prefix,
    pub(super) header: [u8; BULK_HEADER],
    pub(super) sums: [U32; SEGMENTS],
}

pub(super) const BULK_HEAD: usize = size_of::<BulkLayout>();

/// The length of every segment of a payload but the last.
pub(super) fn segment_len(payload: usize) -> usize {
    payload
        .div_ceil(SEGMENTS)
        .next_multiple_of(SHORTEST_SEGMENT)
}

/// All that goes before the payload of a [bulk](Class::Bulk) frame.
#[derive(Clone, Copy)]
pub struct BulkHead {
    bytes: [u8; BULK_HEAD],
    len: usize,
}

impl BulkHead {
    /// No bytes, to fill an array with.
    pub const EMPTY: Self = Self {
        bytes: [0; BULK_HEAD],
        len: 0,
    };

    /// # Panics
    /// If the frame's header is not of [`BULK_HEADER`] bytes.
    pub fn new(frame: &Frame<'_>, checked: bool) -> Self {
        let payload = frame.payload;
        // Without a payload there is nothing to receive in place, and it goes as any other frame.
        let (flag, len) = match payload {
            [] => (0, PREFIX + BULK_HEADER),
            _ => (BULK, BULK_HEAD),
        };
        let mut layout = BulkLayout::new_zeroed();
        layout.prefix = Prefix::new((BULK_HEADER + payload.len()) as u32 | flag);
        layout.header.copy_from_slice(frame.header);
        if checked {
            let segments = payload.chunks(segment_len(payload.len()).max(1));
            for (sum, segment) in layout.sums.iter_mut().zip(segments) {
                sum.set(checksum::of(segment));
            }
            seal(&mut layout.as_mut_bytes()[..len]);
        }
        let bytes = transmute!(layout);
        Self { bytes, len }
    }

    /// What to send.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// A frame's bytes on the stream, for a sender that can afford the copy.
pub fn encode(frame: &Frame<'_>, checked: bool) -> Vec<u8> {
    if frame.class == Class::Bulk {
        return [BulkHead::new(frame, checked).bytes(), frame.payload].concat();
    }
    let mut bytes = [&prefix(frame), frame.header, frame.payload].concat();
    if checked {
        seal(&mut bytes);
    }
    bytes
}
