//! A dissemination barrier, which has each rank talk to about 2 log2(size) others.

use std::time::{Duration, Instant};

use crate::{Endpoint, Envelope, Error, ErrorKind, Match, Peer, Result};

/// How far this rank has come. A barrier that runs out of time is continued by the next call, so
/// that the ranks stay in step.
#[derive(Default)]
pub(super) struct Barrier {
    round: u32,
    signalled: bool,
    failure: Option<(Peer, Error)>,
}

impl Barrier {
    /// In each round a rank signals the one `distance` above it, and hears from the one as far below.
    ///
    /// A rank that loses a partner still goes through every round, and passes on who was lost. That
    /// ends the wait of the ranks that hear from the lost one only through others.
    pub fn run(
        &mut self,
        endpoint: &Endpoint,
        (rank, size): (u32, u32),
        deadline: Option<Instant>,
    ) -> Result<()> {
        let left = || {
            deadline.map_or(Duration::MAX, |at| {
                at.saturating_duration_since(Instant::now())
            })
        };
        while let Some(distance) = Some(1_u32 << self.round).filter(|distance| *distance < size) {
            let above = Peer::from_index((rank + distance) % size);
            let below = Peer::from_index((rank + size - distance) % size);
            // A channel keeps order, so successive barriers can share their tags.
            let tag = u64::from(distance);

            if !self.signalled {
                let mut signal = Envelope::internal(tag);
                if let Some((lost, _)) = &self.failure {
                    signal = signal.with_data(lost.index().into());
                }
                if !endpoint.try_send(above, signal, &[]) {
                    self.note(above, endpoint.send_within(above, signal, &[], left()))?;
                }
                self.signalled = true;
            }
            let heard = match deadline {
                None => endpoint.recv(below, Match::internal(tag), &mut []),
                Some(_) => endpoint.recv_timeout(below, Match::internal(tag), &mut [], left()),
            };
            if let Some(lost) = self.note(below, heard)?.and_then(|signal| signal.data) {
                self.failure.get_or_insert_with(|| hearsay(below, lost));
            }
            (self.round, self.signalled) = (self.round + 1, false);
        }
        (std::mem::take(self).failure).map_or(Ok(()), |(_, error)| Err(error))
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
            Err(error) if error.kind() == ErrorKind::Exhausted => Err(error),
            Err(error) => {
                self.failure.get_or_insert((partner, error));
                Ok(None)
            }
        }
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
