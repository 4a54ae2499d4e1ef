//! Decides when to ask the members that receives wait for whether they have dropped their group.
//!
//! A member says so when it drops one, but only to those that are connected, and not while it still has
//! sends queued there. It keeps no list of the others, so they must ask.

use std::collections::BTreeSet;

use crate::settings::Settings;
use crate::space::ContextKey;
use crate::time::Time;

/// A peer, and a group that it is waited for in.
pub(crate) type Awaited = (u32, ContextKey);

#[derive(Default)]
pub(crate) struct Enquiries {
    due: Option<Time>,
    /// The waits since the last round that have left no posted receive.
    unposted: BTreeSet<Awaited>,
}

impl Enquiries {
    /// Whether a receive that is posted now will be seen by the next round.
    #[inline(always)]
    pub fn is_scheduled(&self) -> bool {
        self.due.is_some()
    }

    pub fn schedule(&mut self, now: Time, settings: &Settings) {
        self.due.get_or_insert(now + settings.look_period());
    }

    pub fn note(&mut self, awaited: Awaited) {
        self.unposted.insert(awaited);
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.due
    }

    /// Begins a round if one is due, with the waits that were noted.
    pub fn poll_round(&mut self, now: Time) -> Option<BTreeSet<Awaited>> {
        self.due.take_if(|due| *due <= now)?;
        Some(std::mem::take(&mut self.unposted))
    }
}
