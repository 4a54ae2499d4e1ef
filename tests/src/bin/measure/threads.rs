//! The message rate of several threads at once. Each has a partner in the other rank.

use std::panic::resume_unwind;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bml::{Card, Endpoint, Job, Peer};

/// As in `bml bench`.
const WINDOW: usize = 64;
/// Many time slices, so that threads which share a core all get their turns.
const TIMED: Duration = Duration::from_millis(400);
const WARM_UP: Duration = Duration::from_millis(40);

/// One thread's way to its partner.
struct Lane<'a> {
    endpoint: &'a Endpoint,
    partner: Peer,
    tag: u64,
}

/// What one thread sent, and when.
struct Sent {
    messages: usize,
    start: Instant,
    end: Instant,
}

/// Millions of messages a second, from the first thread's start to the last one's end.
pub fn rate(job: &Job, count: u64, endpoint_each: bool) -> Result<Option<(&'static str, f64)>> {
    let other = job.peer(job.rank() ^ 1);
    let own = (0..count).filter(|_| endpoint_each);
    let own: Vec<_> = own.map(|_| open_pair(job, other)).collect::<Result<_>>()?;
    let lanes = (0..count).map(|tag| {
        let (endpoint, partner) = match own.get(tag as usize) {
            Some((endpoint, partner)) => (endpoint, *partner),
            None => (job.endpoint(), other),
        };
        Lane {
            endpoint,
            partner,
            tag,
        }
    });

    let warm = &Barrier::new(count as usize);
    let run = |lane: Lane<'_>| -> bml::Result<Option<Sent>> {
        if job.rank() == 1 {
            return lane.receive().and_then(|()| lane.receive()).map(|()| None);
        }
        let warm_up = lane.send(WARM_UP);
        warm.wait();
        warm_up.and_then(|_| lane.send(TIMED)).map(Some)
    };
    let sent: bml::Result<Vec<_>> = std::thread::scope(|scope| {
        let threads = Vec::from_iter(lanes.map(|lane| scope.spawn(move || run(lane))));
        let ended = threads.into_iter().map(|thread| thread.join());
        (ended.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic)))).collect()
    });
    let sent = Vec::from_iter(sent?.into_iter().flatten());
    job.barrier()?;
    if job.rank() == 1 {
        return Ok(None);
    }

    let start = sent.iter().map(|sent| sent.start).min();
    let end = sent.iter().map(|sent| sent.end).max();
    let (start, end) = start.zip(end).context("there are no threads")?;
    let messages: usize = sent.iter().map(|sent| sent.messages).sum();
    let rate = messages as f64 / (end - start).as_secs_f64();
    Ok(Some(("rate_mps", rate / 1e6)))
}

/// A new endpoint, with the one that the other rank opens at the same time as its peer.
fn open_pair(job: &Job, other: Peer) -> Result<(Endpoint, Peer)> {
    let endpoint = Endpoint::open()?;
    let mut card = endpoint.card().to_bytes();
    job.send(other, 0, &card)?;
    job.recv(other, 0, &mut card)?;
    let partner = endpoint.add_peer(&Card::from_bytes(&card)?)?;
    Ok((endpoint, partner))
}

impl Lane<'_> {
    /// Windows of sends, each closed by a 1-byte reply. The last window's messages say that it is.
    fn send(&self, time: Duration) -> bml::Result<Sent> {
        let mut sends = Vec::with_capacity(WINDOW);
        let (start, mut messages) = (Instant::now(), 0);
        loop {
            let last = start.elapsed() >= time;
            let message: &'static [u8] = if last { &[1; 8] } else { &[0; 8] };
            let send = |_| self.endpoint.isend(self.partner, self.tag, message);
            sends.extend((0..WINDOW).map(send));
            sends.drain(..).try_for_each(|send| send.wait().0)?;
            self.endpoint.recv(self.partner, self.tag, &mut [0])?;
            messages += WINDOW;
            if last {
                return Ok(Sent {
                    messages,
                    start,
                    end: Instant::now(),
                });
            }
        }
    }

    fn receive(&self) -> bml::Result<()> {
        let mut rooms = vec![vec![0; 8]; WINDOW];
        let mut receives = Vec::with_capacity(WINDOW);
        while rooms[0][0] == 0 {
            let post = |room| self.endpoint.irecv(self.partner, self.tag, room);
            receives.extend(rooms.drain(..).map(post));
            for receive in receives.drain(..) {
                let (result, room) = receive.wait();
                result?;
                rooms.push(room);
            }
            self.endpoint.send(self.partner, self.tag, &[0])?;
        }
        Ok(())
    }
}
