//! What the end of a peer, or of this endpoint, means to the application.
//!
//! In MPI a rank may finish while others still listen for it, so a receive outlives a peer that has
//! finished. A message that was reported sent and is then lost has no operation left to fail, so the
//! next read of the queue fails, or else `fi_close` does.

use std::collections::HashSet;

use bml::{Error, ErrorKind, EventKind, Peer};

use super::Port;
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::outlets::{Entry, Outlets};

/// As many as bml keeps posted by default.
const MOST_PARKED: usize = 1 << 22;

#[derive(Default)]
pub(super) struct Endings {
    /// Peers that have closed, or are taken to have.
    finished: HashSet<Peer>,
    /// Peers that wait for nothing that is lost: those that said goodbye, and this endpoint itself.
    excused: HashSet<Peer>,
    /// Peers whose end the application has had as an error.
    reported: HashSet<Peer>,
    /// Receives that name a finished peer. Only `fi_cancel` ends them.
    parked: Vec<Entry>,
}

impl Endings {
    pub fn excuse(&mut self, peer: Peer) {
        self.excused.insert(peer);
    }
}

impl Port {
    /// Whether the error says only that the peer has finished. One that never connected may be
    /// alive behind a firewall, and then gets the error itself once it sends.
    #[cold]
    pub(super) fn has_finished(&mut self, error: &Error) -> bool {
        let Some(peer) = error.peer() else {
            return false;
        };
        if error.peer_has_finished() {
            self.endings.finished.insert(peer);
            return true;
        }
        // Inserting its address again starts a new channel, which can only be refused.
        error.kind() == ErrorKind::PeerFailed && self.endings.finished.contains(&peer)
    }

    /// Converts an error that the application is about to get.
    #[cold]
    pub(super) fn report(&mut self, error: Error) -> Errno {
        if let ErrorKind::PeerFailed | ErrorKind::Unreachable | ErrorKind::Unconfirmed =
            error.kind()
        {
            self.endings.reported.extend(error.peer());
        }
        error.into()
    }

    /// Takes a receive that bml refused.
    #[cold]
    pub(super) fn park_or_refuse(&mut self, entry: Entry, error: Error) -> Result<()> {
        if !self.has_finished(&error) {
            return Err(self.report(error));
        }
        require(self.endings.parked.len() < MOST_PARKED, FI_EAGAIN)?;
        self.park(entry);
        Ok(())
    }

    pub(super) fn park(&mut self, entry: Entry) {
        self.endings.parked.push(entry);
    }

    /// False if no parked receive has this context.
    pub(super) fn cancel_parked(&mut self, outlets: &mut Outlets, context: Context) -> bool {
        let parked = &mut self.endings.parked;
        let Some(at) = parked.iter().position(|entry| entry.context == context) else {
            return false;
        };
        let entry = parked.swap_remove(at).failed(Errno(FI_ECANCELED));
        outlets.complete(&self.rx.binding, entry, true);
        true
    }

    /// Looks at what no completion shows. It is for a caller that has nothing else to do.
    pub fn tend(&mut self, outlets: &mut Outlets) {
        self.reap_injects();
        while let Some(peer) = self.next_failed_peer() {
            // Its operations fail first, and those say more.
            self.progress(outlets);
            if self.has_unreported_loss(peer) && outlets.lose(&self.tx.binding) {
                self.endings.reported.insert(peer);
            }
        }
    }

    fn next_failed_peer(&mut self) -> Option<Peer> {
        loop {
            let event = self.endpoint.next_event()?;
            match event.kind {
                EventKind::PeerFailed => return Some(event.peer),
                EventKind::PeerClosed => self.endings.excuse(event.peer),
                _ => {}
            }
        }
    }

    fn has_unreported_loss(&self, peer: Peer) -> bool {
        let lost = |mut asked| matches!(self.endpoint.poll_confirm(&mut asked), Some(Err(_)));
        !self.endings.reported.contains(&peer)
            && !self.endings.excused.contains(&peer)
            && self.endpoint.begin_confirm(peer).map_or(true, lost)
    }

    /// Delivers what was sent, and closes. Fails if a peer may still be waiting for a message that
    /// is now lost, so that the runtime ends the job.
    pub fn close(mut self) -> Result<()> {
        self.injects.abandon();
        match self.endpoint.close() {
            Ok(()) => return Ok(()),
            Err(error) => bml_host::log!(WARN, "{error}"),
        }
        while self.next_failed_peer().is_some() {}
        let mut peers = self.endpoint.peers_in_use().into_iter();
        require(!peers.any(|peer| self.has_unreported_loss(peer)), FI_EIO)
    }
}
