//! Sends that have left, and complete once their peer confirms them.
//!
//! Nobody can see a completion before the next read, so the peer is asked only then. One question
//! covers a whole window of sends, and none is sent if the peer has acknowledged them anyway.
//! An active message is usually answered, which confirms it, so a caller that spins gives that a moment.

use std::time::{Duration, Instant};

use bml::Peer;
use bml::locked::{ConfirmMark, Core};

use super::reporter::Reporter;
use super::request::Request;
use crate::abi::FI_TAGGED;

/// About two round trips over TCP.
const WAIT_FOR_ANSWER: Duration = Duration::from_micros(50);
/// The most questions that are asked at once, after a wait in vain.
const LONGEST_PAUSE: u32 = 255;

/// A send, with the number after its last frame.
type Sent = (Request, u64);

#[derive(Default)]
pub struct Confirmations {
    unasked: Vec<(Peer, Sent)>,
    asked: Vec<(Peer, ConfirmMark, Vec<Sent>)>,
    /// The reader will look again at once.
    is_spinning: bool,
    waiting_since: Option<Instant>,
    /// How many questions were to be asked at once after the last wait, and how many still are.
    pause: u32,
    pause_left: u32,
}

impl Confirmations {
    pub fn is_empty(&self) -> bool {
        self.unasked.is_empty() && self.asked.is_empty()
    }

    pub fn add(&mut self, core: &mut Core<'_>, peer: Peer, request: Request) {
        let end = core.unconfirmed(peer).end;
        self.unasked.push((peer, (request, end)));
        // A thread that is blocked in a read must now ask, and watch for the answer.
        core.wake();
    }

    pub fn set_spinning(&mut self, is_spinning: bool) {
        self.is_spinning = is_spinning;
    }

    /// Whether to leave the new send unasked about for now, as its answer may be on the way.
    fn should_wait(&mut self, core: &mut Core<'_>) -> bool {
        let since = self.waiting_since.take();
        let [(peer, (request, end))] = self.unasked[..] else {
            return false;
        };
        if core.unconfirmed(peer).start >= end {
            self.pause = if since.is_some() { 0 } else { self.pause };
            return false;
        }
        if !self.is_spinning || request.flags & FI_TAGGED != 0 {
            return false;
        }
        match since {
            Some(since) if since.elapsed() < WAIT_FOR_ANSWER => self.waiting_since = Some(since),
            Some(_) => {
                self.pause = LONGEST_PAUSE.min(2 * self.pause + 1);
                self.pause_left = self.pause;
            }
            None if self.pause_left > 0 => self.pause_left -= 1,
            None => self.waiting_since = Some(Instant::now()),
        }
        self.waiting_since.is_some()
    }

    fn ask(&mut self, core: &mut Core<'_>, reporter: &mut Reporter) {
        self.unasked.sort_by_key(|(peer, _)| *peer);
        for window in self.unasked.chunk_by(|a, b| a.0 == b.0) {
            let (peer, sends) = (window[0].0, Vec::from_iter(window.iter().map(|it| it.1)));
            match core.begin_confirm(peer) {
                Ok(mark) => self.asked.push((peer, mark, sends)),
                Err(error) => report(core, reporter, &sends, Err(error)),
            }
        }
        self.unasked.clear();
    }

    /// Asks about the new sends, and completes each that its peer has confirmed.
    pub fn collect(&mut self, core: &mut Core<'_>, reporter: &mut Reporter) {
        if !self.should_wait(core) {
            self.ask(core, reporter);
        }
        self.asked.retain_mut(|(peer, mark, sends)| {
            let answer = core.poll_confirm(mark);
            let ended = match answer {
                Some(_) => sends.len(),
                None => {
                    let confirmed = core.unconfirmed(*peer).start;
                    sends.partition_point(|(_, end)| *end <= confirmed)
                }
            };
            report(core, reporter, &sends[..ended], answer.unwrap_or(Ok(())));
            sends.drain(..ended);
            !sends.is_empty()
        });
    }
}

fn report(core: &mut Core<'_>, reporter: &mut Reporter, sends: &[Sent], answer: bml::Result<()>) {
    let answer = answer.map_err(|error| reporter.departures().report(error));
    for &(request, _) in sends {
        match answer {
            Ok(()) => reporter.succeed(core, request),
            Err(errno) => reporter.fail(core, request, errno),
        }
    }
}
