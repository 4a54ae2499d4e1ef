//! A dissemination barrier, which has each rank talk to about 2 log2(size) others.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bml_proto::Members;
use event_listener::{Event, Listener};
use parking_lot::Mutex;

use crate::{Endpoint, Envelope, Error, ErrorKind, Match, Peer, Received, Result};

/// Who takes part.
#[derive(Clone)]
pub(super) enum Party {
    /// A whole job, as this rank and its size.
    Job(u32, u32),
    Group(Members),
}

pub(super) struct Barrier {
    party: Party,
    /// Taken by the one caller that is in the barrier. Two would take each other's signals.
    progress: Mutex<Option<Progress>>,
    vacated: Event,
}

/// How far this rank has come. A barrier that is given up is continued by the next call, so that the
/// ranks stay in step.
///
/// A rank that loses a partner still goes through every round, and passes on who was lost. That ends
/// the wait of the ranks that hear from the lost one only through others.
#[derive(Default)]
struct Progress {
    round: u32,
    signalled: bool,
    failure: Option<(Peer, Error)>,
}

/// In each round a rank signals the one some distance above it, and hears from the one as far below.
struct Round {
    above: Peer,
    below: Peer,
    /// `None` if it has been sent.
    signal: Option<Envelope>,
    expected: Match,
}

/// One caller's stay in the barrier.
struct Turn<'a> {
    barrier: &'a Barrier,
    progress: Progress,
}

impl Barrier {
    pub fn new(party: Party) -> Arc<Self> {
        Arc::new(Self {
            party,
            progress: Mutex::new(Some(Progress::default())),
            vacated: Event::new(),
        })
    }

    fn try_enter(&self) -> Option<Turn<'_>> {
        let (barrier, progress) = (self, self.progress.lock().take()?);
        Some(Turn { barrier, progress })
    }

    fn enter(&self, deadline: Option<Instant>) -> Result<Turn<'_>> {
        let mut listener = None;
        loop {
            if let Some(turn) = self.try_enter() {
                return Ok(turn);
            }
            match (listener.take(), deadline) {
                (None, _) => listener = Some(self.vacated.listen()),
                (Some(listener), None) => listener.wait(),
                (Some(listener), Some(deadline)) => {
                    let text = "another thread was still in the barrier";
                    (listener.wait_deadline(deadline))
                        .ok_or_else(|| Error::new(ErrorKind::TimedOut, text))?;
                }
            }
        }
    }

    pub fn run(&self, endpoint: &Endpoint, deadline: Option<Instant>) -> Result<()> {
        endpoint.runtime().check_process()?;
        let left = || {
            deadline.map_or(Duration::MAX, |at| {
                at.saturating_duration_since(Instant::now())
            })
        };
        let mut turn = self.enter(deadline)?;
        while let Some(round) = turn.next_round() {
            if let Some(signal) = round.signal
                && !endpoint.try_send(round.above, signal, &[])
            {
                turn.note_sent(
                    &round,
                    endpoint.send_within(round.above, signal, &[], left()),
                )?;
            }
            let heard = match deadline {
                None => endpoint.recv(round.below, round.expected, &mut []),
                Some(_) => endpoint.recv_timeout(round.below, round.expected, &mut [], left()),
            };
            turn.note_heard(&round, heard)?;
        }
        turn.finish()
    }

    pub async fn run_async(self: Arc<Self>, endpoint: Endpoint) -> Result<()> {
        endpoint.runtime().check_process()?;
        let mut turn = loop {
            let vacated = self.vacated.listen();
            match self.try_enter() {
                Some(turn) => break turn,
                None => vacated.await,
            }
        };
        while let Some(round) = turn.next_round() {
            if let Some(signal) = round.signal {
                turn.note_sent(&round, endpoint.send_async(round.above, signal, ()).await.0)?;
            }
            let heard = endpoint.recv_async(round.below, round.expected, Vec::new());
            turn.note_heard(&round, heard.await.0)?;
        }
        turn.finish()
    }
}

impl Turn<'_> {
    /// The signal counts as sent from now on, since a send that is dropped goes on.
    fn next_round(&mut self) -> Option<Round> {
        let party = &self.barrier.party;
        let (rank, size) = match party {
            Party::Job(rank, size) => (*rank, *size),
            Party::Group(members) => (members.own_rank(), members.peers().len() as u32),
        };
        let peer = |rank: u32| match party {
            Party::Job(..) => Peer::from_index(rank % size),
            Party::Group(members) => Peer::from_index(members.peers()[(rank % size) as usize]),
        };
        let distance = Some(1_u32 << self.progress.round).filter(|distance| *distance < size)?;
        // A channel keeps order, so successive barriers can share their tags.
        let tag = u64::from(distance);
        let mut signal = Envelope::internal(tag);
        if let Some((lost, _)) = &self.progress.failure {
            signal = signal.with_data(lost.index().into());
        }
        let was_sent = std::mem::replace(&mut self.progress.signalled, true);
        Some(Round {
            above: peer(rank + distance),
            below: peer(rank + size - distance),
            signal: (!was_sent).then_some(signal),
            expected: Match::internal(tag),
        })
    }

    fn note_sent(&mut self, round: &Round, result: Result<()>) -> Result<()> {
        let noted = self.note(round.above, result);
        self.progress.signalled = noted.is_ok();
        noted.map(drop)
    }

    fn note_heard(&mut self, round: &Round, result: Result<Received>) -> Result<()> {
        if let Some(lost) = self.note(round.below, result)?.and_then(|it| it.data) {
            (self.progress.failure).get_or_insert_with(|| hearsay(round.below, lost));
        }
        (self.progress.round, self.progress.signalled) = (self.progress.round + 1, false);
        Ok(())
    }

    /// Remembers a partner's loss. Any other error leaves the step to be made again.
    fn note<T>(&mut self, partner: Peer, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                let text = format!(
                    "the barrier was still waiting for rank {} at the deadline; call it again to go on",
                    partner.index()
                );
                Err(Error::about(partner, ErrorKind::TimedOut, text))
            }
            Err(error) if matches!(error.kind(), ErrorKind::Exhausted | ErrorKind::Revoked) => {
                Err(error)
            }
            Err(error) => {
                self.progress.failure.get_or_insert((partner, error));
                Ok(None)
            }
        }
    }

    fn finish(mut self) -> Result<()> {
        (std::mem::take(&mut self.progress).failure).map_or(Ok(()), |(_, error)| Err(error))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.barrier.progress.lock() = Some(std::mem::take(&mut self.progress));
        self.barrier.vacated.notify(usize::MAX);
    }
}

fn hearsay(teller: Peer, lost: u64) -> (Peer, Error) {
    let lost = u32::try_from(lost).map_or(teller, Peer::from_index);
    let text = format!(
        "the barrier cannot complete: rank {} reports that rank {} has failed or left the job",
        teller.index(),
        lost.index()
    );
    (lost, Error::about(lost, ErrorKind::PeerFailed, text))
}
