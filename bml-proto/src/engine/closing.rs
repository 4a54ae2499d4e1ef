//! Leaving a channel in good order, as `remove_peer`, `close` and the end of the process do.
//!
//! An end with nothing left to deliver says *goodbye*. One whose sends still wait for the peer's
//! receives first says that it is *closing*, so that the peer does not wait for it in turn: the
//! peer's sends fail, and so do its receives once no further message can come.

use std::time::Duration;

use super::lifecycle::closed;
use super::peers::{Life, Remote};
use super::send::Notice;
use super::{Engine, Tenure};
use crate::channel::frame::Closing;
use crate::health::{RailHealth, Time, bits, earliest};
use crate::{Error, ErrorKind, EventKind, Result};

/// How long rails stay open after a peer's goodbye, in case our acknowledgement was lost.
const LINGER: Duration = Duration::from_secs(1);
/// How long a program that has failed waits for its peers.
const BRIEFLY: Duration = Duration::from_secs(1);

/// The wait for a channel to drain.
#[derive(Debug, Clone, Copy)]
pub(super) struct Drain {
    began: Time,
    deadline: Time,
    /// Present while the deadline follows the peer's progress, of which it is the latest reading.
    progress: Option<u64>,
}

impl Remote {
    /// Rises as messages get through, and not with probes.
    fn progress(&self) -> u64 {
        let bytes = self.route.rails.iter();
        let bytes = bytes.map(|rail| rail.bytes_sent.wrapping_add(rail.bytes_received));
        bytes.fold(self.channel.outbound.acked(), u64::wrapping_add)
    }
}

impl Engine {
    /// Starts to drain the channel and say goodbye. Returns the epoch that is ending.
    pub fn begin_goodbye(&mut self, peer: u32) -> Result<u32> {
        let deadline = self.now() + self.settings.close_timeout;
        let epoch = self.enliven(peer)?.epoch;
        self.drain_by(peer, deadline);
        self.finish();
        Ok(epoch)
    }

    /// A live peer that is owed messages gets longer, unless the user has set the deadline.
    pub(super) fn drain_by(&mut self, peer: u32, mut deadline: Time) {
        if !matches!(self.peers[peer].life, Life::Open | Life::HalfClosed) {
            return;
        }
        let (began, remote) = (self.now(), &mut self.peers[peer]);
        let patient = !(self.settings.close_timeout_binds || self.failed);
        let progress = (patient && !remote.channel.is_delivered()).then(|| remote.progress());
        if progress.is_some() {
            deadline = began + self.settings.peer_timeout;
        }
        remote.life = Life::Closing(Drain {
            began,
            deadline,
            progress,
        });
        self.request_ack(peer);
        self.wake(peer);
    }

    /// Whether that epoch is over. The peer may have begun another since.
    pub fn has_left(&self, peer: u32, epoch: u32) -> bool {
        self.has_ended(peer) || self.peers[peer].epoch != epoch
    }

    /// The program has failed. Closing will tell the peers so, and wait only briefly.
    pub fn note_failure(&mut self) {
        self.failed = true;
        let limit = self.now() + BRIEFLY;
        self.close_deadline = self.close_deadline.min(limit);
        for peer in self.live_peers() {
            if let Life::Closing(drain) = &mut self.peers[peer].life {
                (drain.deadline, drain.progress) = (drain.deadline.min(limit), None);
                self.wake(peer);
            }
        }
    }

    /// Refuses new operations, and says goodbye to every peer. Returns the peers to wait for.
    /// Others may connect meanwhile, so it is called again until it returns none.
    pub fn begin_close(&mut self) -> Vec<u32> {
        let now = self.now();
        if !std::mem::replace(&mut self.closed, true) {
            self.close_deadline = now + self.close_timeout();
        }
        if now < self.close_deadline {
            for rail in self.wireup.welcomed().collect::<Vec<_>>() {
                let peer = self.peer_by_id(rail.peer);
                if self.has_ended(peer) {
                    self.reopen(peer);
                }
            }
        }
        let mut peers = self.live_peers();
        (peers.iter()).for_each(|peer| self.drain_by(*peer, self.close_deadline));
        self.finish();
        peers.retain(|peer| !self.has_ended(*peer));
        peers
    }

    /// Closes, and says whether every peer is done with. `open` is the caller's to keep, from empty.
    pub fn poll_close(&mut self, open: &mut Vec<u32>) -> bool {
        if self.is_shut() {
            return true;
        }
        while open.pop_if(|peer| self.has_ended(*peer)).is_some() {}
        if open.is_empty() {
            *open = self.begin_close();
        }
        open.is_empty()
    }

    fn close_timeout(&self) -> Duration {
        match self.failed {
            true => self.settings.close_timeout.min(BRIEFLY),
            false => self.settings.close_timeout,
        }
    }

    /// The process is exiting, so its buffers may be gone. Only what bml owns is still sent.
    pub fn let_go_of_buffers(&mut self) {
        let text = "the process exited while their sends were unfinished; wait for those first";
        let error = Error::new(ErrorKind::Closed, text);
        for peer in self.ops.untaken_errors().filter_map(Error::peer) {
            self.peers[peer.0].losses.note_untold();
        }
        self.fail_posted(|_| true, &error);
        for peer in self.live_peers() {
            let remote = &self.peers[peer];
            for rail in bits(
                remote
                    .route
                    .mask(|rail| rail.chunks.iter().any(|it| it.is_read)),
            ) {
                self.stop_reads(peer, rail);
            }
            self.fail_fetches(peer, &error);
            let channel = &self.peers[peer].channel;
            let queued = channel.queue.iter().map(|it| it.buffer);
            let mut buffers = queued.chain(channel.offers.values().map(|it| it.buffer));
            // All of them go, since a later one would be received in place of the missing one.
            if buffers.any(|buffer| buffer.tenure() != Tenure::Owned) {
                let what = "will not get them, as this process exited while their sends were \
                            unfinished; wait for sends before exiting";
                let error = self.peer_error(peer, ErrorKind::Closed, what);
                self.fail_queued(peer, &error);
                self.fail_offers(peer, &error);
                self.record_loss(peer, &error, false);
            }
            self.peers.mark_dirty(peer);
        }
        self.finish();
    }

    /// Ends whatever is left, and releases the modules. No buffer is touched afterwards.
    pub fn finish_close(&mut self) {
        self.closed = true;
        for peer in self.live_peers() {
            if !self.has_ended(peer) {
                self.end_epoch(peer, closed(), false);
            }
        }
        self.finish();
        (0..self.listing.modules.len()).for_each(|index| drop(self.modules.remove(index as u8)));
        self.doomed.clear();
        self.fail_posted(|_| true, &closed());
        self.make_news();
    }

    /// Takes the next step of a goodbye, if the channel is ready for it.
    pub(super) fn advance_goodbye(&mut self, peer: u32) {
        let remote = &mut self.peers[peer];
        if matches!(remote.life, Life::Open | Life::HalfClosed | Life::Ended(_)) {
            return;
        }
        let (channel, connected) = (&mut remote.channel, remote.route.connected() != 0);
        let acknowledged = channel.said_goodbye && channel.owes_nothing();
        // A peer that has been welcomed takes its connection for a rail, and is owed a goodbye.
        let alone = !connected && self.wireup.welcomed().all(|rail| rail.peer != remote.id);
        let waits_for_receives = !(channel.queue.is_empty() && channel.offers.is_empty());
        match &remote.life {
            Life::Leaving { error, .. } if acknowledged || !connected => {
                let error = error.clone();
                self.end_epoch(peer, error, false);
            }
            Life::Closing(_)
                if acknowledged || (alone && (channel.said_goodbye || channel.is_drained())) =>
            {
                self.end_removed(peer);
            }
            // It waits for the drain, so that a goodbye that is lost leaves no message in doubt.
            Life::Closing(_) if connected && channel.is_drained() => self.say_goodbye(peer),
            Life::Closing(_) if connected && waits_for_receives => self.say_closing(peer),
            _ => {}
        }
    }

    /// It waits for our fetches to end, since the peer fails its offers when it hears this.
    fn say_closing(&mut self, peer: u32) {
        let channel = &mut self.peers[peer].channel;
        let closing = Closing {
            finished: channel.queue.is_empty(),
            failed: self.failed,
        };
        let due = channel.fetches.is_empty() && !channel.said_goodbye;
        if due && channel.said_closing.replace(closing) != Some(closing) {
            self.notify(peer, Notice::Closing(closing));
        }
    }

    fn say_goodbye(&mut self, peer: u32) {
        if self.failed {
            self.say_closing(peer);
        }
        if !std::mem::replace(&mut self.peers[peer].channel.said_goodbye, true) {
            self.notify(peer, Notice::Goodbye);
        }
    }

    pub(super) fn notify(&mut self, peer: u32, notice: Notice) {
        self.peers[peer].channel.notices.push_back(notice);
        self.peers.stir(peer);
        self.peers.mark_dirty(peer);
    }

    /// Ends a goodbye that is out of time, or says when to look again.
    pub(super) fn tend_goodbye(&mut self, peer: u32, now: Time) -> Option<Time> {
        match self.peers[peer].life.clone() {
            Life::Closing(drain) => return self.tend_drain(peer, drain, now),
            Life::Leaving { until, .. } if now < until => return Some(until),
            Life::Leaving { error, .. } => self.end_epoch(peer, error, false),
            Life::Open | Life::HalfClosed | Life::Ended(_) => {}
        }
        None
    }

    fn tend_drain(&mut self, peer: u32, mut drain: Drain, now: Time) -> Option<Time> {
        let (usual, longest) = (self.close_timeout(), self.settings.peer_timeout);
        let remote = &mut self.peers[peer];
        if let Some(progress) = &mut drain.progress {
            // Peers that connect meanwhile are owed a goodbye too.
            self.close_deadline = now + usual;
            let moved = std::mem::replace(progress, remote.progress()) != *progress;
            if remote.channel.is_delivered() {
                (drain.deadline, drain.progress) = (now + usual, None);
            } else if moved && !remote.channel.said_goodbye {
                drain.deadline = now + longest;
            }
        }
        remote.life = Life::Closing(drain);
        if now >= drain.deadline {
            self.end_removed(peer);
            return None;
        }
        let warn_at = (drain.progress).map(|_| drain.began + usual.min(longest) / 2);
        if warn_at.is_some_and(|at| at <= now) {
            self.report_lingering(peer);
        }
        // A peer that never takes its messages must still not mistake our going for a fault.
        let span = drain.progress.map_or(usual, |_| longest);
        let last_call = drain.deadline.saturating_sub(LINGER.min(span / 8));
        if now >= last_call && self.peers[peer].route.connected() != 0 {
            self.say_goodbye(peer);
        }
        let times = [warn_at, Some(last_call), Some(drain.deadline)];
        earliest(times.map(|time| time.filter(|time| *time > now)))
    }

    fn report_lingering(&mut self, peer: u32) {
        if !std::mem::replace(&mut self.warned_of_lingering, true) {
            bml_host::log_later!(
                WARN,
                "{}: closing waits for it to take the messages that it was sent, for up to {:?} \
                 (bml_peer_timeout); set bml_close_timeout to wait less",
                self.peers.pair_name(peer),
                self.settings.peer_timeout
            );
        }
    }

    pub(super) fn end_removed(&mut self, peer: u32) {
        let error = if !self.peers[peer].channel.is_delivered() {
            let (close, longest) = (self.close_timeout(), self.settings.peer_timeout);
            let limit = match (self.failed, self.settings.close_timeout_binds) {
                (true, _) => format!("{close:?}, which is all that a failed program waits"),
                (false, true) => format!("{close:?} (bml_close_timeout)"),
                (false, false) => format!("{longest:?} (bml_peer_timeout)"),
            };
            let what = format_args!(
                "had not taken everything after {limit}; tried {}; \
                 have it receive all that it is sent, or raise the timeout",
                self.describe_rails(peer)
            );
            self.peer_error(peer, ErrorKind::PeerClosed, what)
        } else if self.closed {
            closed()
        } else {
            self.peer_error(
                peer,
                ErrorKind::PeerClosed,
                "was removed; add its card again to reach it",
            )
        };
        self.end_epoch(peer, error, false);
    }

    fn parting_error(&self, peer: u32, failed: bool) -> Error {
        let (kind, what) = match failed {
            true => (
                ErrorKind::PeerFailed,
                "has panicked, or exited with a failure; its own output should say why",
            ),
            false => (
                ErrorKind::PeerClosed,
                "has said goodbye; it should close only after the last message to it",
            ),
        };
        (self.peer_error(peer, kind, what)).with_peer_finished(!failed)
    }

    pub(super) fn handle_closing(&mut self, peer: u32, closing: Closing) {
        if self.peers[peer].refusal().is_some() {
            return;
        }
        let error = self.parting_error(peer, closing.failed);
        if closing.failed && !self.has_announced_failure(peer) {
            self.report_peer(peer, EventKind::PeerFailed, &error);
        }
        self.fail_queued(peer, &error);
        self.fail_offers(peer, &error);
        if closing.finished {
            self.fail_receives_from(peer, &error);
        }
        let remote = &mut self.peers[peer];
        remote.channel.heard_closing = Some((closing, error));
        if matches!(remote.life, Life::Open) {
            remote.life = Life::HalfClosed;
        }
        self.peers.mark_dirty(peer);
        self.ops.news += 1;
    }

    fn has_announced_failure(&self, peer: u32) -> bool {
        let heard = self.peers[peer].channel.heard_closing.as_ref();
        heard.is_some_and(|(closing, _)| closing.failed)
    }

    pub(super) fn handle_goodbye(&mut self, peer: u32) {
        if self.peers[peer].refusal().is_some() {
            return;
        }
        let failed = self.has_announced_failure(peer);
        let error = self.parting_error(peer, failed);
        let until = self.now() + LINGER;
        // A failed receive hands its buffer back, so any read into it must be stopped.
        let route = &self.peers[peer].route;
        for rail in bits(route.mask(|rail| rail.chunks.iter().any(|chunk| chunk.is_read))) {
            self.peers[peer].route.rails[rail].health = RailHealth::default();
            self.disconnect(peer, rail);
        }
        // Offered messages stay until the connections close, since the peer may be reading one.
        self.fail_queued(peer, &error);
        self.fail_fetches(peer, &error);
        self.fail_receives_from(peer, &error);
        self.peers[peer].channel.assembly = None;
        if !failed {
            self.report_peer(peer, EventKind::PeerClosed, &error);
        }
        self.peers[peer].life = Life::Leaving { until, error };
        self.reroute(peer, None);
    }
}
