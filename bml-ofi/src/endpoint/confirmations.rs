//! Sends that have left, and complete once their peer confirms them.
//!
//! Nobody can see a completion before the next read, so the peer is asked only then. One question
//! covers a whole window of sends, and none is sent if the peer has acknowledged them anyway.

use bml::Peer;
use bml::locked::{ConfirmMark, Core};

use super::reporter::Reporter;
use super::request::Request;

/// A send, with the number after its last frame.
type Sent = (Request, u64);

#[derive(Default)]
pub struct Confirmations {
    unasked: Vec<(Peer, Sent)>,
    asked: Vec<(Peer, ConfirmMark, Vec<Sent>)>,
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

    /// Asks about the new sends, and completes each that its peer has confirmed.
    pub fn collect(&mut self, core: &mut Core<'_>, reporter: &mut Reporter) {
        self.unasked.sort_by_key(|(peer, _)| *peer);
        for window in self.unasked.chunk_by(|a, b| a.0 == b.0) {
            let (peer, sends) = (window[0].0, Vec::from_iter(window.iter().map(|it| it.1)));
            match core.begin_confirm(peer) {
                Ok(mark) => self.asked.push((peer, mark, sends)),
                Err(error) => report(core, reporter, &sends, Err(error)),
            }
        }
        self.unasked.clear();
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
