//! Frames whose every byte is known.

use std::sync::LazyLock;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{BULK_HEADER, Class, Frame, Limits};

const SHIFTS: usize = 4093;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    // A prime period, so that no misplacement by a buffer's size goes unseen.
    let period: Vec<u8> = (0..65_521u32)
        .map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 24) as u8)
        .collect();
    period.repeat((Limits::MAX_FRAME as usize + SHIFTS).div_ceil(period.len()))
});

/// Up to [`Limits::MAX_FRAME`] bytes that differ with `seed`.
pub(super) fn noise(seed: u32, len: usize) -> &'static [u8] {
    &NOISE[seed as usize % SHIFTS..][..len]
}

/// The first byte of a frame, which tells the receiver what to do with it.
pub(super) mod tag {
    pub(crate) const PLAIN: u8 = 0;
    pub(crate) const PLACE: u8 = 1;
    pub(crate) const DISCARD: u8 = 2;
    /// The buffer is taken away after the first piece.
    pub(crate) const ABANDON: u8 = 3;
}

/// How a sample's header starts, if it is long enough.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Label {
    tag: u8,
    id: U32,
    payload_len: U32,
}

#[derive(Clone)]
pub(super) struct Sample {
    header: Vec<u8>,
    payload: &'static [u8],
    class: Class,
}

impl Sample {
    /// A frame of `len` bytes in all, at least [`BULK_HEADER`] if it is bulk.
    pub(super) fn new(class: Class, id: u32, len: usize) -> Self {
        match class {
            Class::Bulk => Self::tagged(class, tag::PLACE, id, BULK_HEADER, len),
            _ => Self::tagged(
                class,
                tag::PLAIN,
                id,
                len.min(size_of::<Label>() + id as usize % 40),
                len,
            ),
        }
    }

    pub(super) fn control(id: u32) -> Self {
        Self::new(Class::Control, id, 40)
    }

    pub(super) fn kept(number: u32, len: usize) -> Self {
        Self::new(Class::Kept(number), number, len)
    }

    pub(super) fn tagged(class: Class, tag: u8, id: u32, header_len: usize, len: usize) -> Self {
        let payload = noise(id, len - header_len);
        let label = Label {
            tag,
            id: id.into(),
            payload_len: (payload.len() as u32).into(),
        };
        let mut header = label.as_bytes().to_vec();
        header.resize(header_len, 0xee);
        Self {
            header,
            payload,
            class,
        }
    }

    pub(super) fn class(&self) -> Class {
        self.class
    }

    pub(super) fn frame(&self) -> Frame<'_> {
        Frame {
            header: &self.header,
            payload: self.payload,
            class: self.class,
        }
    }

    /// What the receiver should end up with.
    pub(super) fn bytes(&self) -> Vec<u8> {
        as_recorded(&[&self.header, self.payload].concat()).to_vec()
    }
}

/// A frame whose payload is unwanted counts as its header, however the transport delivers it.
pub(super) fn as_recorded(frame: &[u8]) -> &[u8] {
    match frame.first() {
        Some(&(tag::DISCARD | tag::ABANDON)) => frame.get(..BULK_HEADER).unwrap_or(frame),
        _ => frame,
    }
}

pub(super) fn payload_len(header: &[u8; BULK_HEADER]) -> usize {
    let (label, _) = Label::read_from_prefix(header).expect("a bulk header holds a label");
    label.payload_len.get() as usize
}
