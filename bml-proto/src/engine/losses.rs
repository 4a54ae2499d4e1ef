//! The record of sends to one peer that were never confirmed. No I/O, and no clock.

use crate::{Error, ErrorKind, Result};

/// A loss fails every flush, and the close, until the application acknowledges it.
#[derive(Default)]
pub(super) struct Losses {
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
}

impl Losses {
    pub fn record(&mut self, error: Error, reported: bool) {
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

    #[inline]
    pub fn has_gap(&self) -> bool {
        self.gap
    }

    pub fn report_gap(&mut self) -> Result<()> {
        if self.gap { self.report() } else { Ok(()) }
    }

    /// The peer is being removed, by a call that returns this.
    pub fn acknowledge(&mut self) -> Result<()> {
        let result = self.report();
        self.unacknowledged = false;
        result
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
        assert!(!losses.has_gap() && losses.report().is_err() && losses.report().is_err());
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
