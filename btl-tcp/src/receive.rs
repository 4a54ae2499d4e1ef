//! Turning a stream back into frames.
//!
//! Reads go to a buffer that all the module's connections share, and whole frames are delivered
//! from there. A connection holds memory of its own only while a frame is half-way in.

use std::io::IoSliceMut;
use std::os::fd::BorrowedFd;

use btl_core::{BULK_HEADER, Conn, Event, Fault, Sink};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use crate::pool::Pool;
use crate::socket::{closed, stream_fault};
use crate::wire::{PREFIX, parse_prefix};

const SHARED_BUFFER: usize = 256 << 10;
/// How far to read past a bulk payload. Another is likely to follow, and whatever part of it lands
/// in the shared buffer must be copied.
const WINDOW_AFTER_BULK: usize = 512;
/// One connection's share of a poll.
const READS_EACH_POLL: usize = 8;
/// Everything before a bulk payload.
const HEAD: usize = PREFIX + BULK_HEADER;

/// Where all the connections of a module read to.
pub(crate) struct ReceiveBuffer {
    bytes: Box<[u8]>,
    max_frame: usize,
}

impl ReceiveBuffer {
    pub(crate) fn new(max_frame: usize) -> Self {
        Self {
            bytes: vec![0; SHARED_BUFFER].into(),
            max_frame,
        }
    }
}

/// How far a stream has come in its current frame.
enum Progress {
    /// Between frames, or this far into the head of one.
    Head([u8; HEAD], usize),
    Frame {
        bytes: Box<[u8]>,
        filled: usize,
        len: usize,
    },
    Bulk {
        header: [u8; BULK_HEADER],
        filled: usize,
        len: usize,
    },
}

const BETWEEN_FRAMES: Progress = Progress::Head([0; HEAD], 0);

pub(crate) struct Receiver {
    conn: Conn,
    progress: Progress,
    /// How much of the shared buffer the next read may fill.
    window: usize,
}

impl Receiver {
    pub(crate) fn new(conn: Conn) -> Self {
        Self {
            conn,
            progress: BETWEEN_FRAMES,
            window: SHARED_BUFFER,
        }
    }

    /// Reads and delivers what the socket has, up to a bound. True if there was anything.
    pub(crate) fn receive(
        &mut self,
        socket: BorrowedFd<'_>,
        buffer: &mut ReceiveBuffer,
        pool: &mut Pool,
        sink: &mut dyn Sink,
    ) -> Result<bool, Fault> {
        for round in 0..READS_EACH_POLL {
            let (carried, place) = match &mut self.progress {
                Progress::Head(_, 0) => (0, &mut [][..]),
                Progress::Head(head, have) => {
                    buffer.bytes[..HEAD].copy_from_slice(head);
                    (*have, &mut [][..])
                }
                Progress::Frame { bytes, filled, len } => (0, &mut bytes[*filled..*len]),
                Progress::Bulk {
                    header,
                    filled,
                    len,
                } => {
                    let place = sink.bulk_buffer(self.conn, header, *filled);
                    let place = place.unwrap_or_default();
                    let wanted = place.len().min(*len - *filled);
                    self.window = match wanted {
                        0 => SHARED_BUFFER,
                        _ => WINDOW_AFTER_BULK,
                    };
                    (0, &mut place[..wanted])
                }
            };
            let spill = &mut buffer.bytes[carried..self.window];
            let (room_in_place, room) = (place.len(), place.len() + spill.len());
            let result = if place.is_empty() {
                recv(socket, spill, RecvFlags::empty()).map(|(count, _)| count)
            } else {
                rustix::io::readv(socket, &mut [place, spill].map(IoSliceMut::new))
            };
            let count = match result {
                Ok(0) => return Err(closed()),
                Ok(count) => count,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(round > 0),
                Err(error) => return Err(stream_fault("recv", error)),
            };
            if count == room {
                self.window = SHARED_BUFFER.min(self.window * 8);
            }
            let placed = count.min(room_in_place);
            if placed > 0 {
                self.filled(placed, pool, sink);
            }
            if carried > 0 {
                self.progress = BETWEEN_FRAMES;
            }
            let spilt = &buffer.bytes[..carried + count - placed];
            self.consume(spilt, buffer.max_frame, pool, sink)?;
            // A short read emptied the socket; asking again would only cost a system call.
            if count < room {
                break;
            }
        }
        Ok(true)
    }

    /// `count` more bytes of the unfinished frame are where they belong.
    fn filled(&mut self, count: usize, pool: &mut Pool, sink: &mut dyn Sink) {
        match &mut self.progress {
            Progress::Head(..) => {}
            Progress::Frame { bytes, filled, len } => {
                *filled += count;
                if filled == len {
                    sink.frame(self.conn, &bytes[..*len]);
                    pool.give(std::mem::take(bytes));
                    self.progress = BETWEEN_FRAMES;
                } else {
                    sink.event(Event::Arriving(self.conn));
                }
            }
            Progress::Bulk {
                header,
                filled,
                len,
            } => {
                sink.bulk_filled(self.conn, header, *filled, count);
                *filled += count;
                if filled == len {
                    self.progress = BETWEEN_FRAMES;
                }
            }
        }
    }

    fn consume(
        &mut self,
        mut input: &[u8],
        max_frame: usize,
        pool: &mut Pool,
        sink: &mut dyn Sink,
    ) -> Result<(), Fault> {
        while !input.is_empty() {
            let count = match &mut self.progress {
                Progress::Head(..) => {
                    input = self.begin(input, max_frame, pool, sink)?;
                    continue;
                }
                Progress::Frame { bytes, filled, len } => copy(input, &mut bytes[*filled..*len]),
                Progress::Bulk {
                    header,
                    filled,
                    len,
                } => {
                    let piece = &input[..input.len().min(*len - *filled)];
                    match sink.bulk_buffer(self.conn, header, *filled) {
                        Some(place) if !place.is_empty() => copy(piece, place),
                        _ => piece.len(),
                    }
                }
            };
            self.filled(count, pool, sink);
            input = &input[count..];
        }
        Ok(())
    }

    /// Delivers the whole frames at the start of `input` and begins the next. Returns the rest.
    fn begin<'a>(
        &mut self,
        mut input: &'a [u8],
        max_frame: usize,
        pool: &mut Pool,
        sink: &mut dyn Sink,
    ) -> Result<&'a [u8], Fault> {
        while let Some((prefix, body)) = input.split_first_chunk() {
            let (len, bulk) = parse_prefix(*prefix, max_frame)?;
            if bulk {
                let Some((header, payload)) = body.split_first_chunk() else {
                    break;
                };
                self.progress = Progress::Bulk {
                    header: *header,
                    filled: 0,
                    len: len - BULK_HEADER,
                };
                return Ok(payload);
            }
            let Some((frame, rest)) = body.split_at_checked(len) else {
                self.progress = Progress::Frame {
                    bytes: pool.take(len),
                    filled: 0,
                    len,
                };
                return Ok(body);
            };
            sink.frame(self.conn, frame);
            input = rest;
        }
        let mut head = [0; HEAD];
        let have = copy(input, &mut head);
        self.progress = Progress::Head(head, have);
        Ok(&[])
    }
}

fn copy(from: &[u8], to: &mut [u8]) -> usize {
    let count = from.len().min(to.len());
    to[..count].copy_from_slice(&from[..count]);
    count
}
