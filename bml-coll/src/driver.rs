//! Runs a [`Machine`] on a real group, on whichever thread calls it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bml::{Completion, Error, ErrorKind, Group, Match, Result};

use crate::collective::Kind;
use crate::layout::Layout;
use crate::machine::Machine;
use crate::port::GroupPort;
use crate::schedule::Tuning;

/// How long a wait goes without asking whether it is interrupted.
pub(crate) const SLICE: Duration = Duration::from_millis(50);

/// What may end a blocking call early. Either revokes the communicator.
///
/// The call returns once bml has let go of its buffers. If a long message is under way with a peer
/// that has stopped answering, that can take until `bml_peer_timeout`.
#[derive(Default)]
pub struct Limits<'a> {
    /// In place of the communicator's own. The call then fails with [`ErrorKind::TimedOut`].
    pub timeout: Option<Duration>,
    /// Called every 50 ms of waiting. If it gives true, the call fails with [`ErrorKind::Cancelled`].
    pub interrupt: Option<&'a mut dyn FnMut() -> bool>,
}

pub(crate) struct Driver {
    pub machine: Machine,
    port: GroupPort,
    completions: Vec<Completion>,
    timeout: Option<Duration>,
    /// When the call first had to wait. One that never does reads no clock.
    since: Option<Instant>,
    /// The kind of the last call that had to wait, as `bml status` shows it.
    shown: Option<Kind>,
}

impl Driver {
    pub fn new(group: Group, layout: Layout, tuning: Tuning) -> Self {
        Self {
            machine: Machine::new(Arc::new(layout), group.rank(), tuning),
            port: GroupPort::new(group),
            completions: Vec::new(),
            timeout: None,
            since: None,
            shown: None,
        }
    }

    /// For the call that has just begun.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        (self.timeout, self.since) = (timeout, None);
    }

    /// Runs the call to its end, or gives `None` at `pause`. It can then be run further.
    #[inline]
    pub fn run(&mut self, pause: Option<Instant>) -> Option<Result<()>> {
        let mut has_time = true;
        loop {
            match self.machine.advance(&mut self.port) {
                Poll::Ready(result) => return Some(result),
                Poll::Pending if has_time => has_time = self.wait(pause),
                Poll::Pending => return None,
            }
        }
    }

    /// Runs the call to its end, unless `interrupt` gives true.
    #[inline]
    pub fn run_unless(&mut self, interrupt: &mut dyn FnMut() -> bool) -> Result<()> {
        let mut pause = None;
        let panic = loop {
            if let Poll::Ready(result) = self.machine.advance(&mut self.port) {
                return result;
            }
            let until = *pause.get_or_insert_with(|| Instant::now() + SLICE);
            if !self.wait(Some(until)) {
                pause = None;
                match catch_unwind(AssertUnwindSafe(&mut *interrupt)) {
                    Ok(false) => {}
                    Ok(true) => break None,
                    Err(panic) => break Some(panic),
                }
            }
        };
        // Not even a panic leaves while bml has the buffers.
        self.machine.fail(interrupted());
        self.run(None);
        panic.map_or_else(|| Err(interrupted()), |panic| resume_unwind(panic))
    }

    /// Gives the machine some completions, or its timeout. False if `pause` had come.
    #[inline]
    fn wait(&mut self, pause: Option<Instant>) -> bool {
        let kind = self.machine.kind();
        if self.shown != Some(kind) {
            self.shown = Some(kind);
            self.port.group.note_collective(kind.name());
        }
        let mut longest = None;
        if pause.is_some() || self.timeout.is_some() {
            let now = Instant::now();
            longest = pause.map(|pause| pause.saturating_duration_since(now));
            if let Some(timeout) = self.timeout {
                let left = timeout.saturating_sub(now - *self.since.get_or_insert(now));
                if left.is_zero() {
                    self.time_out(timeout);
                    return true;
                }
                longest = Some(longest.map_or(left, |longest| longest.min(left)));
            }
        }
        if self.machine.awaits_send() {
            longest = Some(longest.map_or(SLICE, |longest| longest.min(SLICE)));
        }
        if self.port.group.wait(&mut self.completions, longest) == 0 {
            self.notice_endings();
        }
        for completion in self.completions.drain(..) {
            self.machine.complete(completion.token, completion.result);
        }
        longest != Some(Duration::ZERO)
    }

    #[cold]
    fn time_out(&mut self, timeout: Duration) {
        let awaited = self.machine.awaited().unwrap_or(self.port.group.rank());
        let text = format!(
            "{} was still waiting for rank {awaited} after {timeout:?}; check that every rank makes the call, or allow longer",
            self.machine.name()
        );
        let peer = self.port.group.peer(awaited);
        (self.machine).fail(Error::about(peer, ErrorKind::TimedOut, text));
        self.timeout = None;
    }

    /// A closed endpoint may give no completion, and a revocation gives none to a send.
    #[cold]
    fn notice_endings(&mut self) {
        let group = &self.port.group;
        // While it is only closing, it still uses the buffers.
        let is_closed = group.is_closed();
        if let Err(error) = group.peek(group.peer(group.rank()), Match::any_tag()) {
            self.machine.fail(error);
            if is_closed {
                self.machine.forget_operations();
            }
        }
    }
}

pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "a collective call was interrupted")
}
