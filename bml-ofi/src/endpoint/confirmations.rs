//! Sends that have left, and complete once their peer confirms them.
//!
//! Nobody can see a completion before the next read, so the peer is asked only then. One question
//! covers a whole window of sends, and none is sent if the peer has acknowledged them anyway.

use bml::Peer;
use bml::locked::{ConfirmMark, Core};

use super::reporter::Reporter;
use super::request::Request;

#[derive(Default)]
pub struct Confirmations {
    unasked: Vec<(Peer, Request)>,
    asked: Vec<(ConfirmMark, Vec<Request>)>,
}

impl Confirmations {
    pub fn is_empty(&self) -> bool {
        self.unasked.is_empty() && self.asked.is_empty()
    }

    pub fn add(&mut self, core: &mut Core<'_>, peer: Peer, request: Request) {
        self.unasked.push((peer, request));
        // A thread that is blocked in a read must now ask, and watch for the answer.
        core.wake();
    }

    /// Asks about the new sends, and completes those whose peers have answered.
    pub fn collect(&mut self, core: &mut Core<'_>, reporter: &mut Reporter) {
        self.unasked.sort_by_key(|(peer, _)| *peer);
        for window in self.unasked.chunk_by(|a, b| a.0 == b.0) {
            let requests: Vec<_> = window.iter().map(|(_, request)| *request).collect();
            match core.begin_confirm(window[0].0) {
                Ok(mark) => self.asked.push((mark, requests)),
                Err(error) => report(core, reporter, &requests, Err(error)),
            }
        }
        self.unasked.clear();
        self.asked.retain_mut(|(mark, requests)| {
            let answer = core.poll_confirm(mark);
            (answer.map(|answer| report(core, reporter, requests, answer))).is_none()
        });
    }
}

fn report(
    core: &mut Core<'_>,
    reporter: &mut Reporter,
    requests: &[Request],
    answer: bml::Result<()>,
) {
    let answer = answer.map_err(|error| reporter.departures().report(error));
    for &request in requests {
        match answer {
            Ok(()) => reporter.succeed(core, request),
            Err(errno) => reporter.fail(core, request, errno),
        }
    }
}
