//! Confirms that sends have arrived, or says that they may not have.

use super::Engine;
use crate::channel::frame::Signal;
use crate::{Error, ErrorKind, Peer, Result};

/// The sends that a flush of one peer waits for.
#[derive(Debug)]
pub struct FlushMark {
    peer: u32,
    epoch: u32,
    losses: u64,
    sends_queued: u64,
    /// The frame after the last of those sends, once they are all in frames.
    end: Option<u64>,
    /// Large messages that are offered before `end` must have been fetched too.
    fetched: bool,
}

impl Engine {
    pub fn begin_flush(&mut self, peer: u32) -> Result<FlushMark> {
        let mut mark = self.mark(peer)?;
        self.note_flush_end(&mut mark);
        Ok(mark)
    }

    /// Marks just the sends that are complete, which no receive at the peer can hold up.
    pub fn begin_confirm(&mut self, peer: u32) -> Result<FlushMark> {
        let mut mark = self.mark(peer)?;
        mark.end = Some(self.peers[peer].channel.outbound.next());
        mark.fetched = false;
        self.request_ack(peer);
        self.finish();
        Ok(mark)
    }

    fn mark(&mut self, peer: u32) -> Result<FlushMark> {
        let remote = self.enliven(peer)?;
        Ok(FlushMark {
            peer,
            epoch: remote.epoch,
            losses: remote.losses.mark(),
            sends_queued: remote.sends_queued,
            end: None,
            fetched: true,
        })
    }

    /// `None` until the peer has confirmed the marked sends, or never will.
    pub fn poll_flush(&mut self, mark: &mut FlushMark) -> Option<Result<()>> {
        let remote = &mut self.peers[mark.peer];
        let result = remote.losses.report_since(mark.losses);
        if result.is_err() || remote.epoch != mark.epoch {
            return Some(result);
        }
        self.note_flush_end(mark);
        let (channel, end) = (&self.peers[mark.peer].channel, mark.end?);
        let acked = !channel.outbound.has_unconfirmed_messages() || channel.outbound.acked() >= end;
        let offered = || channel.offers.keys().any(|offer| *offer < end);
        (acked && !(mark.fetched && offered())).then_some(Ok(()))
    }

    /// The error for a flush that is out of time.
    pub fn flush_timed_out(&self, mark: &FlushMark) -> Error {
        let what = "had not confirmed every message by the deadline; they are still on their way";
        self.peer_error(mark.peer, ErrorKind::TimedOut, what)
    }

    fn note_flush_end(&mut self, mark: &mut FlushMark) {
        let channel = &self.peers[mark.peer].channel;
        let framed = (channel.queue.front()).is_none_or(|next| next.number >= mark.sends_queued);
        if mark.end.is_none() && framed {
            mark.end = Some(channel.outbound.next());
            self.request_ack(mark.peer);
            self.finish();
        }
    }

    pub(super) fn request_ack(&mut self, peer: u32) {
        let remote = &mut self.peers[peer];
        if !remote.channel.outbound.is_confirmed()
            && let Some(rail) = remote.route.status_rail()
        {
            rail.signal(Signal::AckRequest);
        }
        self.peers.mark_dirty(peer);
    }

    /// `reported` says that each send which is lost has a caller to see it fail.
    pub(super) fn record_loss(&mut self, peer: u32, cause: &Error, reported: bool) {
        let text = format_args!("some messages were never confirmed: {cause}");
        let error = Error::about(Peer(peer), ErrorKind::Unconfirmed, text);
        self.peers[peer].losses.record(error, reported);
    }

    /// A send has failed, and its caller never looked. The next flush or close says so instead.
    pub fn note_unseen_failure(&mut self, peer: u32, error: &Error) {
        if error.kind() == ErrorKind::Cancelled {
            return;
        }
        let text = format_args!("some messages were never sent: {error}");
        let loss = Error::about(Peer(peer), ErrorKind::Unconfirmed, text);
        match self.enliven(peer) {
            Ok(remote) => remote.losses.record(loss, false),
            Err(_) => bml_host::log_later!(WARN, "{loss}"),
        }
    }

    /// The peer's loss, for the last time.
    pub fn acknowledge_loss(&mut self, peer: u32) -> Result<()> {
        self.enliven(peer)?.losses.acknowledge()
    }

    /// The losses to all peers as one error, with or without those that the application knows of.
    pub fn report_losses(&mut self, only_news: bool) -> Result<()> {
        let mut errors = self.live_peers().into_iter().filter_map(|peer| {
            let losses = &mut self.peers[peer].losses;
            match only_news {
                true => losses.report_news().err(),
                false => losses.report().err(),
            }
        });
        match (errors.next(), errors.count()) {
            (None, _) => Ok(()),
            (Some(only), 0) => Err(only),
            (Some(first), more) => Err(Error::new(
                first.kind(),
                format_args!("{first}; the same for {more} more peers"),
            )),
        }
    }
}
