//! What a drain of either of its modules means for one path.

use std::time::Duration;

use crate::route::module_list::Service;
use crate::time::Time;

/// The peer may close a path that we had vacated before it hears that the drain is over.
const LATE_CLOSE: Duration = Duration::from_secs(5);
/// Marks the challenges that vet a path. Those of a proof count up from zero.
const VETTING: u32 = 1 << 31;

#[derive(Debug, Default)]
pub(crate) struct Leave {
    /// The furthest of those of the modules that it depends on, at either end.
    service: Service,
    /// Our modules besides its own whose ports it may cross, as bits.
    detours: u32,
    /// The last vetting challenge on this connection, and whether it was answered.
    vetted: Option<(u32, bool)>,
    /// The peer's, which is answered only once this end trusts the path too.
    owed: Option<u32>,
    /// The peer has been told that it may close the path.
    vacated: bool,
    excused_until: Time,
    /// It was drained, and has not been up since.
    returning: bool,
}

pub(super) fn is_vetting(number: u32) -> bool {
    number & VETTING != 0
}

/// The challenge for one revision of our modules. It is one of the padded ones.
fn challenge(revision: u32) -> u32 {
    VETTING | revision << 2
}

impl Leave {
    pub(super) fn new(service: Service) -> Self {
        Self {
            service,
            ..Self::default()
        }
    }

    pub fn service(&self) -> Service {
        self.service
    }

    /// The path also depends on a module with this service.
    pub(super) fn depend_on(&mut self, service: Service) {
        self.service = self.service.max(service);
    }

    pub(super) fn add_detour(&mut self, module: u8) {
        self.detours |= 1 << module;
    }

    pub(super) fn detours(&self) -> u32 {
        self.detours
    }

    pub(super) fn follow(&mut self, planned: &Self) {
        (self.service, self.detours) = (planned.service, planned.detours);
    }

    /// Whether it has answered a challenge since our modules got this revision.
    pub fn is_vetted(&self, revision: u32) -> bool {
        self.vetted == Some((challenge(revision), true))
    }

    /// The challenge to send, once for each revision and connection.
    pub(super) fn poll_challenge(&mut self, revision: u32) -> Option<u32> {
        let number = challenge(revision);
        let is_new = self.vetted.is_none_or(|(sent, _)| sent != number);
        is_new.then(|| self.vetted.insert((number, false)).0)
    }

    pub(super) fn handle_challenge(&mut self, number: u32) {
        self.owed = Some(number);
    }

    pub(super) fn poll_response(&mut self) -> Option<u32> {
        self.owed.take()
    }

    pub(super) fn handle_response(&mut self, number: u32) {
        if self.vetted == Some((number, false)) {
            self.vetted = Some((number, true));
        }
    }

    pub(super) fn handle_disconnected(&mut self) {
        (self.vetted, self.owed) = (None, None);
    }

    pub(super) fn note_vacated(&mut self) {
        self.vacated = true;
    }

    pub(super) fn handle_undrained(&mut self, now: Time, is_up: bool) {
        if std::mem::take(&mut self.vacated) {
            self.excused_until = now + LATE_CLOSE;
        }
        self.returning = !is_up;
    }

    /// Whether the peer may still close it for a drain that is over.
    pub(super) fn is_excused(&self, now: Time) -> bool {
        now < self.excused_until
    }

    /// It did, so the path has yet to return.
    pub(super) fn handle_late_close(&mut self) {
        self.returning = true;
    }

    pub fn is_returning(&self) -> bool {
        self.returning
    }

    /// The path is up. True if that ends its absence for a drain, which is no news.
    pub(super) fn handle_up(&mut self) -> bool {
        std::mem::take(&mut self.returning)
    }
}
