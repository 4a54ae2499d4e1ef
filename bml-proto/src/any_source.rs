//! Decides whom to watch for a receive from any source, or a peek.
//!
//! Such a caller names no peer that it waits on, so it could wait through their deaths. While there
//! is one, every peer in use is therefore *monitored*, by a rare probe. In a job, if none of those
//! lives, other ranks are dialled until one answers.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::time::{Time, earliest};

/// Monitoring outlasts a pause of this many periods between two calls.
const IDLE_PERIODS: u32 = 8;

/// What to do at a periodic look.
pub(crate) struct Look {
    /// Start or stop monitoring every peer in use.
    pub monitor_all: Option<bool>,
    /// Connect to these, and monitor them.
    pub peeked: Vec<u32>,
    /// Someone waits for a message from anyone.
    pub wanted: bool,
    /// Someone did at an earlier look too.
    pub is_lasting: bool,
}

#[derive(Default)]
pub(crate) struct AnySource {
    /// A call has waited on anyone since the last look, so the next one is scheduled.
    asked: bool,
    /// One has given up since then, with nothing.
    unmet: bool,
    /// The peers that have been peeked at, with nothing there, since the last look.
    peeked: FxHashSet<u32>,
    next_look: Option<Time>,
    /// For how many more looks all peers stay monitored, and those that were peeked at.
    looks_left: u32,
    peek_looks_left: u32,
    /// How many ranks are being dialled to find one that lives.
    sought: u32,
    /// The ranks that this search has dialled.
    dialled: BTreeSet<u32>,
    next_search: Time,
    /// Endpoints outside the job may know this one.
    card_is_out: bool,
    /// Why no message can come from anyone.
    orphaned: Option<Error>,
}

impl AnySource {
    pub fn is_monitoring(&self) -> bool {
        self.looks_left > 0
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.next_look
    }

    /// Whether another wait on anyone needs no [`expect`](Self::expect).
    #[inline(always)]
    pub fn is_expecting(&self) -> bool {
        self.asked
    }

    /// A call waits on anyone. Fails if no message can come.
    pub fn expect(&mut self, now: Time, settings: &Settings) -> Result<()> {
        if let Some(error) = &self.orphaned {
            return Err(error.clone());
        }
        self.asked = true;
        self.look_by(now + settings.look_period());
        Ok(())
    }

    /// A peek, or a receive that was cancelled, has found nothing from anyone.
    pub fn note_unmet(&mut self) {
        self.unmet = true;
    }

    pub fn has_peeked_at(&self, peer: u32) -> bool {
        self.peeked.contains(&peer)
    }

    /// The same, from this peer.
    pub fn note_peek(&mut self, peer: u32, now: Time, settings: &Settings) {
        self.peeked.insert(peer);
        self.look_by(now + settings.look_period());
    }

    /// Anyone may send from now on.
    pub fn note_card_is_out(&mut self) {
        (self.card_is_out, self.orphaned) = (true, None);
    }

    pub fn is_card_out(&self) -> bool {
        self.card_is_out
    }

    /// A peer has been added, or has come back.
    pub fn note_new_sender(&mut self) {
        self.orphaned = None;
    }

    /// A peer has ended, or a receive from anyone is `posted` again.
    pub fn review(&mut self, posted: bool, now: Time, settings: &Settings) {
        self.asked |= posted;
        if self.asked || self.is_monitoring() {
            self.look_by(now + settings.tick());
        }
    }

    fn look_by(&mut self, due: Time) {
        self.next_look = earliest([self.next_look, Some(due)]);
    }

    pub fn take_due(&mut self, now: Time) -> bool {
        self.next_look.take_if(|due| *due <= now).is_some()
    }

    /// `posted` says that a receive from anyone is.
    pub fn look(&mut self, posted: bool, now: Time, settings: &Settings) -> Look {
        self.asked = false;
        let wanted = std::mem::take(&mut self.unmet) || posted;
        let is_lasting = self.is_monitoring();
        if !is_lasting {
            // Most waits are short, and need no new connection.
            (self.next_search, self.sought) = (now + settings.look_period(), 0);
        }
        let mut peeked: Vec<_> = self.peeked.drain().collect();
        peeked.sort_unstable();
        let renew = |left: &mut u32, renewed: bool| {
            let was = *left > 0;
            *left = match renewed {
                true => IDLE_PERIODS,
                false => left.saturating_sub(1),
            };
            was != (*left > 0)
        };
        let changed = renew(&mut self.looks_left, wanted)
            | renew(&mut self.peek_looks_left, !peeked.is_empty());
        let (all, some) = (self.looks_left > 0, self.peek_looks_left > 0);
        if all || some {
            self.next_look = Some(now + settings.look_period());
        }
        Look {
            monitor_all: (changed && (all || !some)).then_some(all),
            peeked,
            wanted,
            is_lasting,
        }
    }

    /// A live rank is connected, so none need be sought. Returns those that were.
    pub fn end_search(&mut self) -> BTreeSet<u32> {
        self.sought = 0;
        std::mem::take(&mut self.dialled)
    }

    pub fn note_sought(&mut self, rank: u32) {
        self.dialled.insert(rank);
    }

    /// How many ranks to dial now. One is usually enough, but each death takes a while to be sure
    /// of, so the search widens.
    pub fn widen_search(&mut self, size: u32, now: Time, settings: &Settings) -> u32 {
        if now < self.next_search {
            return 0;
        }
        self.next_search = now + settings.look_period();
        self.sought = (2 * self.sought).clamp(1, size);
        self.sought
    }

    /// Every other rank has ended, one of them by failing.
    pub fn orphan(&mut self, error: Error) {
        self.orphaned = Some(error);
    }
}
