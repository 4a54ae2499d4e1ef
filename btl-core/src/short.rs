//! The header of a small message, which goes to and from a module in registers.

use std::num::NonZeroU32;

/// The first 16 bytes of a frame for [`send_short`](crate::Module::send_short) or
/// [`receive_short`](crate::Module::receive_short).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShortHeader {
    /// Bytes 0 to 7, little-endian. Byte 2 is a count of frames that it acknowledges, and the upper
    /// half is its own sequence number.
    pub first: u64,
    /// Bytes 8 to 15, little-endian.
    pub second: u64,
}

/// A frame that [`ShortHeader::take`] has copied out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Taken {
    /// With its header. Never being zero lets an `Option` of this come back in two registers.
    frame_len: NonZeroU32,
    shortfall: u8,
}

impl ShortHeader {
    /// Its length in a frame.
    pub const LEN: usize = 16;
    const COUNT_SHIFT: u32 = 16;

    /// The number under which the frame is [kept](crate::Class::Kept).
    #[inline]
    pub const fn number(self) -> u32 {
        (self.first >> 32) as u32
    }

    /// The bytes that the frame starts with.
    #[inline]
    pub const fn to_bytes(self) -> [u8; Self::LEN] {
        ((self.second as u128) << 64 | self.first as u128).to_le_bytes()
    }

    /// The header that a frame starts with, and the rest.
    #[inline(always)]
    pub fn split(frame: &[u8]) -> Option<(Self, &[u8])> {
        let (first, rest) = frame.split_first_chunk()?;
        let (second, payload) = rest.split_first_chunk()?;
        let (first, second) = (u64::from_le_bytes(*first), u64::from_le_bytes(*second));
        Some((Self { first, second }, payload))
    }

    /// Copies a frame's payload to the start of `room`, if it fits and the frame has this header. The
    /// frame may acknowledge fewer frames than this header does. With `None`, `room` is untouched.
    #[inline(always)]
    pub fn take(self, frame: &[u8], room: &mut [u8]) -> Option<Taken> {
        let (header, payload) = Self::split(frame)?;
        // Any other difference ends up above the count's byte.
        let shortfall = (self.first.wrapping_sub(header.first)).rotate_right(Self::COUNT_SHIFT);
        if shortfall > self.first >> Self::COUNT_SHIFT & 0xff || header.second != self.second {
            return None;
        }
        let frame_len = NonZeroU32::new(frame.len().try_into().ok()?)?;
        crate::copy(room.get_mut(..payload.len())?, payload);
        Some(Taken {
            frame_len,
            shortfall: shortfall as u8,
        })
    }
}

impl Taken {
    /// How many bytes were copied.
    #[inline(always)]
    pub fn payload_len(self) -> usize {
        self.frame_len.get() as usize - ShortHeader::LEN
    }

    /// How many fewer frames it acknowledges than the expected header does.
    #[inline(always)]
    pub fn shortfall(self) -> u8 {
        self.shortfall
    }
}

#[test]
fn only_a_lower_count_may_differ_from_the_expected_header() {
    let expected = ShortHeader {
        first: 0x1122_3344_5505_7788,
        second: 9,
    };
    for (at, value) in (0..ShortHeader::LEN).flat_map(|at| (0..=u8::MAX).map(move |it| (at, it))) {
        let mut frame = [&expected.to_bytes()[..], b"abc"].concat();
        let allowed = std::mem::replace(&mut frame[at], value) == value || at == 2 && value < 5;
        let mut room = *b"....";
        let taken = expected.take(&frame, &mut room);
        let taken = taken.map(|it| (it.payload_len(), it.shortfall()));
        assert_eq!(taken, allowed.then(|| (3, 5 - frame[2])));
        assert_eq!(&room, if allowed { b"abc." } else { b"...." });
        assert_eq!(expected.take(&frame, &mut room[..2]), None);
    }
    assert_eq!(expected.take(&expected.to_bytes()[..15], &mut []), None);
}
