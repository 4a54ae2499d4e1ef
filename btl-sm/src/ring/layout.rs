//! Where things lie in a ring's region, and what a record's header says.

/// Regions are multiples of this, which every page size in use divides.
pub(crate) const REGION_UNIT: usize = 64 << 10;
pub(crate) const MAX_REGION: usize = 256 << 20;

// Control words are two lines apart, because processors fetch lines in pairs.
/// The consumer's [`Position`]. Everything before it has been delivered.
pub(super) const TAIL: usize = 0;
/// Whether the consumer wants to be told of frames.
pub(super) const WANTS_FRAMES: usize = 128;
/// Whether the producer wants to be told of room.
pub(super) const WANTS_ROOM: usize = 256;
/// Non-zero once the producer has closed the connection on purpose.
pub(super) const CLOSED: usize = 384;
/// Where records start.
pub(crate) const DATA: usize = 512;

pub(super) const WORD: usize = 8;
pub(super) const LINE: usize = 64;
pub(super) const HALF_LINE: usize = LINE / 2;
/// The longest frame whose record is half a line.
pub(super) const TINY_FRAME: usize = HALF_LINE - WORD;

/// The peer wrote something that the protocol does not allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Corrupt;

/// The most that a frame can take up, with the header word that follows it.
pub(crate) const fn room_for(frame: usize) -> usize {
    WORD + frame + LINE + WORD
}

/// The length of the record at `offset` that holds a frame of `len` bytes.
///
/// The smallest take half a line, which halves the lines that a burst of them moves between cores.
/// The others run to the end of a line, so that the next one does not straddle two.
#[inline(always)]
pub(super) fn record_len(offset: usize, len: usize) -> usize {
    if len <= TINY_FRAME {
        HALF_LINE
    } else {
        let lead = offset / HALF_LINE % 2;
        let lines = (lead * HALF_LINE + WORD + len).div_ceil(LINE);
        (2 * lines - lead) * HALF_LINE
    }
}

/// The consumer looks for a waiting producer after this many bytes, and after each wrap. In
/// return the producer never waits unless that much, or a wrap, lies ahead of the consumer.
pub(super) fn stride(capacity: usize) -> usize {
    (capacity / 8).min(2048)
}

/// A place in a ring: the lap in the upper half, and the offset from [`DATA`] in the lower.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Position(pub(super) u64);

impl Position {
    #[inline(always)]
    pub(super) fn lap(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Records start on half lines. Rounding shows the compiler that, and saves checks later.
    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        self.0 as u32 as usize & !(HALF_LINE - 1)
    }

    #[inline(always)]
    pub(super) fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }

    pub(super) fn next_lap(self) -> Self {
        Self(u64::from(self.lap().wrapping_add(1)) << 32)
    }

    /// What marks the headers of this lap. It is never zero, as untouched memory is.
    pub(super) fn mark(self) -> u8 {
        self.lap() as u8 | 0x80
    }

    /// Orders positions that are not behind `origin`.
    pub(super) fn since(self, origin: Self) -> (u32, usize) {
        (self.lap().wrapping_sub(origin.lap()), self.offset())
    }
}

/// From the top: 32 bits of sequence number, 23 of length, 1 for a kept frame, and the 8 of the
/// lap's mark. A wrap record has only the mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RecordHeader(pub(super) u64);

impl RecordHeader {
    pub(super) const MAX_LEN: usize = (1 << 23) - 1;
    const KEPT: u64 = 1 << 8;

    #[inline(always)]
    pub(super) fn frame(mark: u8, len: usize, kept: Option<u32>) -> Self {
        let kept = kept.map_or(0, |number| u64::from(number) << 32 | Self::KEPT);
        Self(kept | (len as u64) << 9 | u64::from(mark))
    }

    pub(super) fn wrap(mark: u8) -> Self {
        Self(mark.into())
    }

    #[inline(always)]
    pub(super) fn bears(self, mark: u8) -> bool {
        self.0 as u8 == mark
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        (self.0 as u32 >> 9) as usize
    }

    #[inline(always)]
    pub(super) fn stamp(self) -> Stamp {
        Stamp(self.0 as u32)
    }

    pub(super) fn kept(self) -> Option<u32> {
        (self.0 & Self::KEPT != 0).then_some((self.0 >> 32) as u32)
    }

    /// Checks a ready header, and gives the position after its record.
    #[inline]
    pub(super) fn skip(self, at: Position, capacity: usize) -> Result<Position, Corrupt> {
        if self.len() == 0 {
            let valid = self == Self::wrap(at.mark()) && at.offset() > 0;
            return valid.then(|| at.next_lap()).ok_or(Corrupt);
        }
        let next = at.plus(record_len(at.offset(), self.len()));
        (next.offset() < capacity).then_some(next).ok_or(Corrupt)
    }
}

/// A record's header without its sequence number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp(u32);

impl Stamp {
    /// That of a kept frame of [`TINY_FRAME`] bytes on this lap.
    pub(super) fn tiny(at: Position) -> Self {
        RecordHeader::frame(at.mark(), TINY_FRAME, Some(0)).stamp()
    }

    #[inline(always)]
    pub(super) fn mark(self) -> u8 {
        self.0 as u8
    }
}
