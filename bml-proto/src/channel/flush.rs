//! Confirms that sends have arrived, or says that they may not have.

use super::channel::Channel;
use crate::error::Result;
use crate::losses::Ledger;

/// The sends that a flush of one peer waits for.
#[derive(Debug)]
pub struct FlushMark {
    peer: u32,
    epoch: u32,
    losses: u64,
    sends: u64,
    /// The one-sided operations before this must have ended, if `taken`.
    accesses: u64,
    /// The frame after the last of those sends, once they are all in frames.
    end: Option<u64>,
    /// Large messages that are announced before `end` must have been taken too.
    taken: bool,
}

impl FlushMark {
    /// Marks every send so far, or with `complete_only` those that no receive can hold up.
    pub(crate) fn new(channel: &Channel, complete_only: bool, losses: &mut Ledger) -> Self {
        Self {
            peer: channel.peer(),
            epoch: channel.epoch(),
            losses: losses.with(channel.peer(), |losses| losses.mark()),
            sends: if complete_only {
                0
            } else {
                channel.protocols().mark()
            },
            accesses: channel.protocols().access_mark(),
            end: None,
            taken: !complete_only,
        }
    }

    pub(crate) fn peer(&self) -> u32 {
        self.peer
    }

    /// True once, when the marked sends are all in frames and the peer is to be asked to confirm.
    pub(crate) fn poll_framed(&mut self, channel: &Channel) -> bool {
        let due = self.end.is_none()
            && channel.epoch() == self.epoch
            && channel.protocols().has_framed(self.sends);
        if due {
            self.end = Some(channel.connection().next());
        }
        due
    }

    /// `None` until the peer has confirmed the marked sends, or never will.
    pub(crate) fn poll(&self, channel: &Channel, losses: &mut Ledger) -> Option<Result<()>> {
        let result = losses.with(self.peer, |losses| losses.report_since(self.losses));
        if result.is_err() || channel.epoch() != self.epoch {
            return Some(result);
        }
        let (connection, end) = (channel.connection(), self.end?);
        let acked = !connection.has_unconfirmed_messages() || connection.acked() >= end;
        if !self.taken {
            return acked.then_some(Ok(()));
        }
        let protocols = channel.protocols();
        (acked && !protocols.has_offer_before(end) && protocols.has_accessed(self.accesses))
            .then(|| losses.with(self.peer, |losses| losses.report_refusal()))
    }
}
