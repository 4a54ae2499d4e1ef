//! The record of sends that were never confirmed. It outlives the epoch.

use rustc_hash::FxHashMap;

use crate::error::{Error, ErrorKind, Result};

/// The losses to each peer that has had any.
#[derive(Default)]
pub(crate) struct Ledger(FxHashMap<u32, Losses>);

impl Ledger {
    /// The peer has refused a one-sided operation that nobody waits for. Nothing is lost with it, so
    /// one flush says so, and no send is held up.
    pub fn note_refusal(&mut self, peer: u32, error: &Error) {
        let refusal = &mut self.0.entry(peer).or_default().refusal;
        refusal.get_or_insert_with(|| error.clone());
    }

    pub fn record(&mut self, peer: u32, error: Error, reported: bool) {
        self.0.entry(peer).or_default().record(error, reported);
    }

    /// Runs a call on a peer's losses, which may be none.
    pub fn with<T>(&mut self, peer: u32, call: impl FnOnce(&mut Losses) -> T) -> T {
        call(self.0.get_mut(&peer).unwrap_or(&mut Losses::default()))
    }

    /// Whether the next send would follow a loss that nobody has heard of.
    pub fn has_gap(&self, peer: u32) -> bool {
        self.0.get(&peer).is_some_and(|losses| losses.gap)
    }

    /// Drops a peer's record, unless the application has yet to acknowledge it.
    pub fn forget(&mut self, peer: u32) -> bool {
        let settled = self.with(peer, |losses| {
            !losses.unacknowledged && losses.refusal.is_none()
        });
        if settled {
            self.0.remove(&peer);
        }
        settled
    }
}

/// A loss fails every flush, and the close, until the application acknowledges it.
#[derive(Default)]
pub(crate) struct Losses {
    latest: Option<Error>,
    /// How many there have been, so that a flush notices those that happen while it waits.
    count: u64,
    unacknowledged: bool,
    /// The application has been told, by a flush or by each of the sends that were lost.
    reported: bool,
    /// A call has returned the peer's failure, so a warning of the loss would add nothing.
    explained: bool,
    /// The next send would follow the loss with nobody having heard of it.
    gap: bool,
    /// The first that has not been reported.
    refusal: Option<Error>,
}

impl Losses {
    pub fn report_refusal(&mut self) -> Result<()> {
        self.refusal.take().map_or(Ok(()), Err)
    }

    fn record(&mut self, error: Error, reported: bool) {
        self.reported = reported && (self.reported || !self.unacknowledged);
        (self.unacknowledged, self.explained) = (true, false);
        self.gap |= !reported;
        self.count += 1;
        self.latest = Some(error);
    }

    /// A call is returning this error about the peer.
    pub fn explain(&mut self, error: &Error) {
        self.explained |= error.kind() == ErrorKind::PeerFailed;
    }

    /// The error that was to tell the application has never been looked at.
    pub fn note_untold(&mut self) {
        (self.reported, self.explained) = (false, false);
    }

    /// A point for [`report_since`](Self::report_since), before any unacknowledged loss.
    pub fn mark(&self) -> u64 {
        self.count - u64::from(self.unacknowledged)
    }

    pub fn has_any_since(&self, mark: u64) -> bool {
        self.count > mark
    }

    pub fn report_since(&mut self, mark: u64) -> Result<()> {
        let Some(error) = self.latest.as_ref().filter(|_| self.count > mark) else {
            return Ok(());
        };
        (self.reported, self.gap) = (true, false);
        Err(error.clone())
    }

    pub fn report(&mut self) -> Result<()> {
        self.report_since(self.mark())
    }

    /// The same, unless the application knows already. For when no call can return it.
    pub fn report_news(&mut self) -> Result<()> {
        match self.reported || self.explained {
            true => Ok(()),
            false => self.report(),
        }
    }

    pub fn report_gap(&mut self) -> Result<()> {
        if self.gap { self.report() } else { Ok(()) }
    }

    /// The peer is being removed, by a call that returns this.
    pub fn acknowledge(&mut self) -> Result<()> {
        let result = self.report();
        self.unacknowledged = false;
        result.and(self.report_refusal())
    }

    /// The peer is being added again, by a call that returns no loss.
    pub fn acknowledge_if_reported(&mut self) {
        self.unacknowledged &= !self.reported;
        self.gap = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lost(reported: bool) -> Losses {
        let mut losses = Losses::default();
        losses.record(Error::new(ErrorKind::Unconfirmed, "lost"), reported);
        losses
    }

    #[test]
    fn adding_a_peer_acknowledges_only_what_was_reported() {
        let mut losses = lost(false);
        losses.acknowledge_if_reported();
        assert!(!losses.gap && losses.report().is_err() && losses.report().is_err());
        losses.acknowledge_if_reported();
        assert!(losses.report().is_ok());
    }

    #[test]
    fn a_reported_loss_does_not_hide_an_earlier_one() {
        let mut losses = lost(false);
        losses.record(Error::new(ErrorKind::Unconfirmed, "later"), true);
        losses.acknowledge_if_reported();
        assert!(losses.report_news().is_err() && losses.report_news().is_ok());
    }

    #[test]
    fn a_flush_under_way_fails_although_another_call_acknowledges() {
        let (mut losses, mark) = (lost(true), Losses::default().mark());
        assert!(losses.acknowledge().is_err() && losses.report().is_ok());
        assert!(losses.report_since(mark).is_err());
    }
}
