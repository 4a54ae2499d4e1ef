//! Reads a socket for its decoder.
//!
//! Reads go to a buffer that all the module's connections share, and whole frames are delivered
//! from there. A connection holds memory of its own only while a frame is half-way in.

use std::io::IoSliceMut;
use std::os::fd::BorrowedFd;

use btl_core::framing::{Decoder, Pool};
use btl_core::{Conn, Fault, Sink};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use crate::socket::{closed, stream_fault};

const SHARED_BUFFER: usize = 256 << 10;
/// How far to read past a bulk payload. Another is likely to follow, and whatever part of it lands
/// in the shared buffer must be copied.
const WINDOW_AFTER_BULK: usize = 512;
/// One connection's share of a poll.
const READS_EACH_POLL: usize = 8;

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

pub(crate) struct Receiver {
    decoder: Decoder,
    /// How much of the shared buffer the next read may fill.
    window: usize,
}

impl Receiver {
    pub(crate) fn new(conn: Conn, buffer: &ReceiveBuffer, checked: bool) -> Self {
        Self {
            decoder: Decoder::new(conn, buffer.max_frame, checked),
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
            let (result, room_in_place) = if self.decoder.is_mid_frame() {
                self.read_in_place(socket, buffer, pool, sink)?
            } else {
                let result = recv(socket, &mut buffer.bytes[..self.window], RecvFlags::empty());
                (result.map(|(count, _)| count), 0)
            };
            let count = match result {
                Ok(0) => return Err(closed()),
                Ok(count) => count,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(round > 0),
                Err(error) => return Err(stream_fault("recv", error)),
            };
            let spilt = count.saturating_sub(room_in_place);
            (self.decoder).consume(&buffer.bytes[..spilt], pool, sink)?;
            // A short read emptied the socket; asking again would only cost a system call.
            if spilt < self.window {
                break;
            }
            self.window = SHARED_BUFFER.min(self.window * 8);
        }
        Ok(true)
    }

    /// Reads the rest of a frame to where it belongs, and what follows to the shared buffer. Gives
    /// the outcome, and how long the first of those places was.
    fn read_in_place(
        &mut self,
        socket: BorrowedFd<'_>,
        buffer: &mut ReceiveBuffer,
        pool: &mut Pool,
        sink: &mut dyn Sink,
    ) -> Result<(rustix::io::Result<usize>, usize), Fault> {
        let (is_bulk, mut outcome) = (self.decoder.is_mid_payload(), (Err(Errno::AGAIN), 0));
        self.decoder.fill(pool, sink, |place| {
            let room = place.len();
            if is_bulk {
                self.window = match room {
                    0 => SHARED_BUFFER,
                    _ => WINDOW_AFTER_BULK,
                };
            }
            let parts = [place, &mut buffer.bytes[..self.window]];
            let result = rustix::io::readv(socket, &mut parts.map(IoSliceMut::new));
            outcome = (result, room);
            result.map_or(0, |count| count.min(room))
        })?;
        Ok(outcome)
    }
}
