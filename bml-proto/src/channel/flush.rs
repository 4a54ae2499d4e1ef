//! Confirms that sends have arrived, or says that they may not have.

use super::channel::Channel;
use crate::error::Result;
use crate::losses::Ledger;
use crate::space::ContextKey;

/// Which sends a mark is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Covers {
    /// Those that are complete, which no receive can hold up.
    Complete,
    /// Also the large messages of this context, which must have been taken.
    All(ContextKey),
}

/// The sends that a flush of one peer waits for.
#[derive(Debug)]
pub struct FlushMark {
    peer: u32,
    epoch: u32,
    losses: u64,
    sends: u64,
    /// The one-sided operations before this must have ended, if it covers all.
    accesses: u64,
    /// The frame after the last of those sends, once they are all in frames.
    end: Option<u64>,
    covers: Covers,
}

impl FlushMark {
    pub(crate) fn new(channel: &Channel, covers: Covers, losses: &mut Ledger) -> Self {
        Self {
            peer: channel.peer(),
            epoch: channel.epoch(),
            losses: losses.with(channel.peer(), |losses| losses.mark()),
            sends: match covers {
                Covers::Complete => 0,
                Covers::All(context) => channel.protocols().mark(context),
            },
            accesses: channel.protocols().access_mark(),
            end: None,
            covers,
        }
    }

    /// The peer that must confirm them.
    pub fn peer(&self) -> u32 {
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

    /// Whether the peer has confirmed the marked sends, or never will. This reports nothing.
    pub(crate) fn is_settled(&self, channel: &Channel, losses: &mut Ledger) -> bool {
        let is_lost = losses.with(self.peer, |losses| losses.has_any_since(self.losses));
        let (connection, protocols) = (channel.connection(), channel.protocols());
        let is_confirmed = |end| {
            let acked = !connection.has_unconfirmed_messages() || connection.acked() >= end;
            let Covers::All(context) = self.covers else {
                return acked;
            };
            acked
                && !protocols.has_offer_before(end, context)
                && protocols.has_accessed(self.accesses)
        };
        is_lost || channel.epoch() != self.epoch || self.end.is_some_and(is_confirmed)
    }

    /// `None` until it is settled.
    pub(crate) fn poll(&self, channel: &Channel, losses: &mut Ledger) -> Option<Result<()>> {
        let takes_refusal = self.covers != Covers::Complete && channel.epoch() == self.epoch;
        self.is_settled(channel, losses).then(|| {
            losses.with(self.peer, |losses| {
                losses.report_since(self.losses)?;
                match takes_refusal {
                    true => losses.report_refusal(),
                    false => Ok(()),
                }
            })
        })
    }
}
