//! Which peers have gone, and whether the application has been told.
//!
//! In MPI a rank may finish while others still listen for it, so that is no error for a receive.
//! But a message that was reported sent and is then lost must not go unnoticed.

use std::collections::HashSet;

use bml::locked::Core;
use bml::{Error, ErrorKind, EventKind, Peer};

use crate::errno::Errno;

#[derive(Default)]
pub struct Departures {
    /// Peers that have closed, or are taken to have.
    finished: HashSet<Peer>,
    /// Peers whose lost messages need no error: they said goodbye, or a call has already given
    /// their failure. This endpoint is one too.
    accounted_for: HashSet<Peer>,
}

impl Departures {
    pub fn ignore_losses_to(&mut self, peer: Peer) {
        self.accounted_for.insert(peer);
    }

    /// Whether the error says only that the peer has finished. One that never connected may be
    /// alive behind a firewall, and then gets the error itself once it sends.
    #[cold]
    pub fn has_finished(&mut self, error: &Error) -> bool {
        let Some(peer) = error.peer() else {
            return false;
        };
        if error.peer_has_finished() {
            self.finished.insert(peer);
            return true;
        }
        // Inserting its address again starts a new connection, which can only be refused.
        error.kind() == ErrorKind::PeerFailed && self.finished.contains(&peer)
    }

    /// Converts an error that the application is about to get.
    #[cold]
    pub fn report(&mut self, error: Error) -> Errno {
        if let ErrorKind::PeerFailed | ErrorKind::Unreachable | ErrorKind::Unconfirmed =
            error.kind()
        {
            self.accounted_for.extend(error.peer());
        }
        error.into()
    }

    /// Takes bml's events up to the next failure of a peer.
    #[inline]
    pub fn next_failure(&mut self, core: &mut Core<'_>) -> Option<Peer> {
        loop {
            let event = core.next_event()?;
            match event.kind {
                EventKind::PeerFailed => return Some(event.peer),
                EventKind::PeerClosed => self.ignore_losses_to(event.peer),
                _ => {}
            }
        }
    }

    /// Whether the peer may still be waiting for a lost message, with nobody here knowing.
    pub fn has_unreported_loss(&self, core: &mut Core<'_>, peer: Peer) -> bool {
        !self.accounted_for.contains(&peer)
            && core.begin_confirm(peer).map_or(true, |mut asked| {
                matches!(core.poll_confirm(&mut asked), Some(Err(_)))
            })
    }
}
