//! One connection: a ring each way, and the socket beside them.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use bml_host::Descriptor;
use btl_core::{Fault, Greeting, RemoteKey};

use crate::bell::Bell;
use crate::message::{Introduction, Message};
use crate::reader::Reader;
use crate::regions::PAGE_LEN;
use crate::ring::{Consumer, MAX_REGION, Producer, REGION_UNIT};
use crate::socket;
use crate::sys::{Process, Shared};
use crate::tuner::Tuner;

pub(crate) enum Stage {
    /// Dialled, with the hello still to send. It holds the segment's file.
    Greeting(Greeting, Descriptor),
    /// Waiting for the welcome.
    Dialled,
    /// Reported as incoming.
    Offered,
    /// Accepted, with the welcome still to send.
    Welcoming,
    Open,
    /// The socket closed unannounced. A dying process loses its descriptors a moment before the
    /// kernel calls it dead, so its pidfd is watched until the deadline.
    Vanished(Descriptor, Instant),
    /// To be reported as broken once the incoming ring is empty.
    Draining(Fault),
    Broken,
}

/// The far endpoint's page.
pub(crate) struct Peer {
    bell: Bell<Shared>,
    pub(crate) introduction: Introduction,
}

impl Peer {
    pub(crate) fn attach(page: &Descriptor, introduction: Introduction) -> Result<Self, Fault> {
        let bell = Bell(Shared::map(page.as_fd(), |len| len == PAGE_LEN)?);
        Ok(Self { bell, introduction })
    }

    pub(crate) fn page(&self) -> &Shared {
        &self.bell.0
    }
}

/// Maps a segment as the ring from the dialler and the ring to it.
pub(crate) fn attach_segment(file: BorrowedFd<'_>) -> Result<(Shared, Shared), Fault> {
    let acceptable =
        |len: usize| len.is_multiple_of(2 * REGION_UNIT) && (1..=2 * MAX_REGION).contains(&len);
    Shared::map(file, acceptable).map(Shared::halves)
}

pub(crate) struct Link {
    pub(crate) stage: Stage,
    pub(crate) outgoing: Producer<Shared>,
    pub(crate) incoming: Consumer<Shared>,
    /// A send was refused, and `Writable` is owed.
    pub(crate) blocked: bool,
    /// It is on the module's list of links that every poll looks at.
    watched: bool,
    /// It is on the module's list of links to flush.
    pub(crate) gathering: bool,
    pub(crate) idle_polls: u32,
    /// We have sent since we last received.
    pub(crate) spoke_last: bool,
    pub(crate) socket: Descriptor,
    pub(crate) process: Process,
    pub(crate) peer: Option<Peer>,
    pub(crate) reader: Reader,
    /// The loans that the peer has asked for, whose answers wait for room in the socket.
    pub(crate) owed: Vec<RemoteKey>,
    pub(crate) tuner: Tuner,
}

impl Link {
    pub(crate) fn new(
        stage: Stage,
        socket: Descriptor,
        process: Process,
        outgoing: Shared,
        incoming: Shared,
    ) -> Self {
        Self {
            stage,
            outgoing: Producer::new(outgoing),
            incoming: Consumer::new(incoming),
            blocked: false,
            watched: false,
            gathering: false,
            idle_polls: 0,
            spoke_last: false,
            socket,
            process,
            peer: None,
            reader: Reader::default(),
            owed: Vec::new(),
            tuner: Tuner::new(),
        }
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open)
    }

    /// Whether frames in the incoming ring are to be delivered.
    #[inline]
    pub(crate) fn delivers(&self) -> bool {
        matches!(
            self.stage,
            Stage::Open | Stage::Vanished(..) | Stage::Draining(_)
        )
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.incoming.is_ready()
            || self.blocked && self.outgoing.has_moved()
            || matches!(self.stage, Stage::Draining(_))
    }

    /// True if the link was not being watched.
    pub(crate) fn start_watching(&mut self) -> bool {
        self.idle_polls = 0;
        !std::mem::replace(&mut self.watched, true)
    }

    /// Asks the peer to ring for any further work. False if there is some already.
    pub(crate) fn stop_watching(&mut self) -> bool {
        let quiet = !self.delivers()
            || !self.has_work()
                && self.incoming.stop_watching()
                && (!self.blocked || self.outgoing.stop_watching());
        self.watched = !quiet;
        quiet
    }

    #[inline]
    pub(crate) fn publish(&mut self) {
        if self.outgoing.publish() {
            self.alert();
        }
    }

    /// Draws the peer's attention to this connection.
    #[cold]
    pub(crate) fn alert(&self) {
        let ring = |peer: &Peer| peer.bell.ring(peer.introduction.conn);
        if self.peer.as_ref().is_some_and(ring) {
            self.knock();
        }
    }

    pub(crate) fn knock(&self) {
        // A full socket is readable at the far end already, and a closed one is found by polling.
        let _ = socket::send(&self.socket, Message::Knock, &[]);
    }
}
