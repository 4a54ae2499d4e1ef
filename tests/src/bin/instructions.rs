//! Passes 8-byte messages over one transport, for callgrind to count the instructions.
//!
//! One thread drives both endpoints: it sends a window, and only then receives it. So no call
//! ever waits for the other side. `tests/bench/instructions.sh` adds up what the functions in
//! [`sending`] and [`receiving`] cost, from [`measure`] on.
#![allow(unsafe_code)]

use std::hint::black_box;

use anyhow::{Result, ensure};
use bml::{Completion, Endpoint, Peer};
use clap::{Parser, ValueEnum};

/// As in `bml bench`.
const WINDOW: usize = 64;
const TAG: u64 = 0;

#[derive(Parser)]
struct Options {
    calls: Calls,
    /// How many windows to count, after a tenth as many of warm-up.
    windows: usize,
    /// The transport that must carry them.
    #[arg(default_value = "sm")]
    transport: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Calls {
    /// `send` and `recv`.
    Blocking,
    /// `send_raw`, `recv_raw` and `poll`.
    Raw,
}

/// Each call has a function of its own, so that the loops around them are not counted.
mod sending {
    use bml::{Completion, Endpoint, Envelope, Peer, Result};

    #[inline(never)]
    pub fn send(from: &Endpoint, to: Peer, tag: u64, bytes: &[u8]) -> Result<()> {
        from.send(to, tag, bytes)
    }

    /// True if a completion will follow.
    ///
    /// # Safety
    /// The bytes must stay as they are until then.
    #[inline(never)]
    pub unsafe fn send_raw(from: &Endpoint, to: Peer, tag: u64, bytes: &[u8]) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { from.send_raw(to, Envelope::tagged(tag), bytes.as_ptr(), bytes.len(), 0) }
            .map(|operation| operation.is_some())
    }

    /// Whatever sends put off, such as reading acknowledgements, is part of their cost.
    #[inline(never)]
    pub fn poll(from: &Endpoint, completions: &mut Vec<Completion>) -> usize {
        // This keeps the compiler from merging it with the receiver's.
        std::hint::black_box(from).poll(completions)
    }
}

mod receiving {
    use bml::{Completion, Endpoint, Match, Peer, Result};

    #[inline(never)]
    pub fn recv(at: &Endpoint, from: Peer, tag: u64, room: &mut [u8]) -> Result<()> {
        at.recv(from, tag, room).map(drop)
    }

    /// # Safety
    /// The room must not be touched until the receive has completed.
    #[inline(never)]
    pub unsafe fn recv_raw(at: &Endpoint, from: Peer, tag: u64, room: *mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { at.recv_raw(from.into(), Match::tag(tag), room.cast(), room.len(), 0) }.map(drop)
    }

    #[inline(never)]
    pub fn poll(at: &Endpoint, completions: &mut Vec<Completion>) -> usize {
        at.poll(completions)
    }
}

/// The endpoints come first, so that they close before the buffers go.
struct Pair {
    sender: Endpoint,
    receiver: Endpoint,
    to: Peer,
    from: Peer,
    outgoing: Vec<[u8; 8]>,
    incoming: Vec<[u8; 8]>,
    completions: Vec<Completion>,
}

impl Pair {
    fn connect() -> Result<Self> {
        let (sender, receiver) = (Endpoint::open()?, Endpoint::open()?);
        let to = sender.add_peer(&receiver.card())?;
        let from = receiver.add_peer(&sender.card())?;
        sender.send(to, TAG, &[])?;
        receiver.recv(from, TAG, &mut [])?;
        sender.flush()?;
        Ok(Self {
            sender,
            receiver,
            to,
            from,
            outgoing: vec![[0; 8]; WINDOW],
            incoming: vec![[0; 8]; WINDOW],
            completions: Vec::with_capacity(2 * WINDOW),
        })
    }

    fn pass(&mut self, calls: Calls, windows: usize) -> Result<()> {
        for window in 0..windows {
            for (number, bytes) in (window * WINDOW..).zip(&mut self.outgoing) {
                *bytes = (number as u64 + 1).to_le_bytes();
            }
            match calls {
                Calls::Blocking => self.blocking_window()?,
                Calls::Raw => self.raw_window()?,
            }
            ensure!(self.incoming == self.outgoing, "window {window} is wrong");
        }
        Ok(())
    }

    // `black_box` hides the tag and the length, which few programs know when they are compiled.
    fn blocking_window(&mut self) -> Result<()> {
        for bytes in &self.outgoing {
            sending::send(&self.sender, self.to, black_box(TAG), black_box(&bytes[..]))?;
        }
        sending::poll(&self.sender, &mut self.completions);
        for room in &mut self.incoming {
            receiving::recv(
                &self.receiver,
                self.from,
                black_box(TAG),
                black_box(&mut room[..]),
            )?;
        }
        Ok(())
    }

    fn raw_window(&mut self) -> Result<()> {
        let mut unfinished = 0;
        for bytes in &self.outgoing {
            // SAFETY: the bytes stay until the send has completed, or the endpoint has closed.
            let started = unsafe {
                sending::send_raw(&self.sender, self.to, black_box(TAG), black_box(&bytes[..]))
            }?;
            unfinished += usize::from(started);
        }
        unfinished -= sending::poll(&self.sender, &mut self.completions);

        for room in &mut self.incoming {
            let room: *mut [u8] = black_box(room.as_mut_slice());
            // SAFETY: the same, for the room.
            unsafe { receiving::recv_raw(&self.receiver, self.from, black_box(TAG), room) }?;
        }
        let mut awaited = WINDOW;
        while awaited + unfinished > 0 {
            awaited -= receiving::poll(&self.receiver, &mut self.completions);
            if unfinished > 0 {
                unfinished -= sending::poll(&self.sender, &mut self.completions);
            }
        }
        let mut ended = self.completions.drain(..);
        Ok(ended.try_for_each(|done| done.result.map(drop))?)
    }
}

/// callgrind forgets the warm-up when it enters this.
#[inline(never)]
fn measure(pair: &mut Pair, options: &Options) -> Result<()> {
    pair.pass(options.calls, options.windows)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut pair = Pair::connect()?;
    pair.pass(options.calls, options.windows / 10)?;
    measure(&mut pair, &options)?;

    let rails = pair.sender.status(pair.to)?.rails;
    let mut carriers = rails.iter().filter(|rail| rail.bytes_sent > 0);
    ensure!(
        carriers.all(|rail| rail.component == options.transport),
        "another transport carried some: {rails:?}"
    );
    println!("{}", options.windows * WINDOW);
    Ok(())
}
