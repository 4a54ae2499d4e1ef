//! Turns a stream back into frames, and passes on nothing that it has not verified.

use zerocopy::transmute;

use super::layout::{BULK_HEAD, BulkLayout, PREFIX, Prefix, is_intact, segment_len};
use super::pool::Pool;
use crate::{BULK_HEADER, Conn, Event, Fault, Sink, checksum};

/// How far a stream has come in its current frame.
enum Progress {
    Between,
    /// This far into a prefix, or into all that comes before a bulk payload.
    Head([u8; BULK_HEAD], usize),
    /// The bytes and both counts include the prefix.
    Frame {
        bytes: Box<[u8]>,
        filled: usize,
        len: usize,
    },
    Bulk(Payload),
}

/// A bulk payload. Its bytes are written where they belong, and count only once they are verified.
struct Payload {
    head: BulkLayout,
    len: usize,
    filled: usize,
    verified: usize,
    /// Of the bytes from `verified` to `filled`.
    sum: u32,
}

impl Payload {
    /// Takes account of the next bytes.
    fn absorb(&mut self, mut bytes: &[u8], checked: bool) -> Result<(), Fault> {
        if !checked {
            self.filled += bytes.len();
            self.verified = self.filled;
            return Ok(());
        }
        let segment = segment_len(self.len);
        while !bytes.is_empty() {
            let end = self.len.min(self.verified + segment);
            let (part, rest) = bytes.split_at(bytes.len().min(end - self.filled));
            self.sum = checksum::append(self.sum, part);
            self.filled += part.len();
            if self.filled == end {
                if self.sum != self.head.sums[self.verified / segment].get() {
                    return Err(checksum::mismatch("part of a large message"));
                }
                (self.verified, self.sum) = (end, 0);
            }
            bytes = rest;
        }
        Ok(())
    }
}

/// The receiving side of one connection. After an error it must be given no more.
pub struct Decoder {
    conn: Conn,
    max_frame: usize,
    checked: bool,
    progress: Progress,
}

impl Decoder {
    /// One that reports under this number, and verifies checksums if `checked`.
    pub fn new(conn: Conn, max_frame: usize, checked: bool) -> Self {
        Self {
            conn,
            max_frame,
            checked,
            progress: Progress::Between,
        }
    }

    /// Whether the next bytes have a place of their own, for [`fill`](Self::fill).
    #[inline]
    pub fn is_mid_frame(&self) -> bool {
        matches!(self.progress, Progress::Frame { .. } | Progress::Bulk(_))
    }

    /// Whether they are part of a bulk payload.
    pub fn is_mid_payload(&self) -> bool {
        matches!(self.progress, Progress::Bulk(_))
    }

    /// Calls `read` with the place for the next bytes, which is empty if they have none. It says
    /// how many it wrote there.
    pub fn fill(
        &mut self,
        pool: &mut Pool,
        sink: &mut dyn Sink,
        read: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<usize, Fault> {
        match &mut self.progress {
            Progress::Between | Progress::Head(..) => Ok(read(&mut [])),
            Progress::Frame { bytes, filled, len } => {
                let count = read(&mut bytes[*filled..*len]);
                *filled += count;
                if filled == len {
                    let (bytes, len) = (std::mem::take(bytes), *len);
                    self.progress = Progress::Between;
                    self.deliver(&bytes[..len], sink)?;
                    pool.give(bytes);
                } else if count > 0 {
                    sink.event(Event::Arriving(self.conn));
                }
                Ok(count)
            }
            Progress::Bulk(payload) => {
                let place = sink.bulk_buffer(self.conn, &payload.head.header, payload.filled);
                let place = place.unwrap_or_default();
                let wanted = place.len().min(payload.len - payload.filled);
                let (count, before) = (read(&mut place[..wanted]), payload.verified);
                if count > 0 {
                    let verdict = payload.absorb(&place[..count], self.checked);
                    self.report_payload(before, verdict, sink)?;
                }
                Ok(count)
            }
        }
    }

    /// Tells the sink what has been verified beyond `before`.
    fn report_payload(
        &mut self,
        before: usize,
        verdict: Result<(), Fault>,
        sink: &mut dyn Sink,
    ) -> Result<(), Fault> {
        if let Progress::Bulk(payload) = &self.progress {
            match payload.verified - before {
                0 if verdict.is_ok() => sink.event(Event::Arriving(self.conn)),
                0 => {}
                len => sink.bulk_filled(self.conn, &payload.head.header, before, len),
            }
            if payload.verified == payload.len {
                self.progress = Progress::Between;
            }
        }
        verdict
    }

    /// Takes the next bytes of the stream.
    #[inline]
    pub fn consume(
        &mut self,
        mut input: &[u8],
        pool: &mut Pool,
        sink: &mut dyn Sink,
    ) -> Result<(), Fault> {
        loop {
            if matches!(self.progress, Progress::Between) {
                input = self.deliver_whole_frames(input, sink)?;
            }
            if input.is_empty() {
                return Ok(());
            }
            input = &input[self.consume_part(input, pool, sink)?..];
        }
    }

    /// Returns the rest. A whole frame's checksum covers its length too.
    #[inline]
    fn deliver_whole_frames<'a>(
        &self,
        mut input: &'a [u8],
        sink: &mut dyn Sink,
    ) -> Result<&'a [u8], Fault> {
        while let Some(prefix) = input.first_chunk::<PREFIX>()
            && let (len @ 1.., false) = Prefix::announces(transmute!(*prefix))
            && len <= self.max_frame
            && let Some((frame, rest)) = input.split_at_checked(PREFIX + len)
        {
            self.deliver(frame, sink)?;
            input = rest;
        }
        Ok(input)
    }

    #[inline]
    fn deliver(&self, with_prefix: &[u8], sink: &mut dyn Sink) -> Result<(), Fault> {
        if self.checked && !is_intact(with_prefix) {
            return Err(checksum::mismatch("a frame"));
        }
        sink.frame(self.conn, &with_prefix[PREFIX..]);
        Ok(())
    }

    /// Takes some of `input`, which is not empty, towards one frame. Says how much.
    #[inline(never)]
    fn consume_part(
        &mut self,
        input: &[u8],
        pool: &mut Pool,
        sink: &mut dyn Sink,
    ) -> Result<usize, Fault> {
        let placed = self.fill(pool, sink, |place| copy(input, place))?;
        match &mut self.progress {
            _ if placed > 0 => Ok(placed),
            Progress::Bulk(payload) => {
                let unwanted = &input[..input.len().min(payload.len - payload.filled)];
                let before = payload.verified;
                let verdict = payload.absorb(unwanted, self.checked);
                self.report_payload(before, verdict, sink)?;
                Ok(unwanted.len())
            }
            &mut Progress::Head(head, have) => self.extend_head(head, have, input, pool),
            _ => self.extend_head([0; BULK_HEAD], 0, input, pool),
        }
    }

    fn extend_head(
        &mut self,
        mut head: [u8; BULK_HEAD],
        have: usize,
        input: &[u8],
        pool: &mut Pool,
    ) -> Result<usize, Fault> {
        let end = if have < PREFIX { PREFIX } else { BULK_HEAD };
        let count = copy(input, &mut head[have..end]);
        self.progress = Progress::Head(head, have + count);
        let Some(prefix) = head.first_chunk::<PREFIX>().filter(|_| have + count == end) else {
            return Ok(count);
        };
        let (len, bulk) = Prefix::verify(transmute!(*prefix), self.max_frame, self.checked)?;
        if !bulk {
            let mut bytes = pool.take(PREFIX + len);
            self.progress = Progress::Frame {
                filled: copy(prefix, &mut bytes),
                bytes,
                len: PREFIX + len,
            };
        } else if end == BULK_HEAD {
            if self.checked && !is_intact(&head) {
                return Err(checksum::mismatch("the header of a large message"));
            }
            self.progress = Progress::Bulk(Payload {
                head: transmute!(head),
                len: len - BULK_HEADER,
                filled: 0,
                verified: 0,
                sum: 0,
            });
        }
        Ok(count)
    }
}

fn copy(from: &[u8], to: &mut [u8]) -> usize {
    let count = from.len().min(to.len());
    to[..count].copy_from_slice(&from[..count]);
    count
}
