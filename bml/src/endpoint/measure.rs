//! Measures the rails to some peers, and waits for the results.

use bml_proto::{Effort, Measurement};

use crate::runtime::{Interest, Runtime, wait};
use crate::{Peer, Result};

/// The worker bounds each step, so the wait needs no deadline of its own.
pub(super) fn run(runtime: &Runtime, peers: &[(Peer, Effort)]) -> Result<Vec<Vec<Measurement>>> {
    let mut worker = runtime.enter()?;
    for (peer, effort) in peers {
        worker.begin_measuring(peer.index(), *effort)?;
    }
    worker.follow_up();
    let mut results = Vec::with_capacity(peers.len());
    wait(&mut worker, Interest::News, None, |worker| {
        while let Some((peer, _)) = peers.get(results.len()) {
            results.push(worker.take_measurements(peer.index())?);
        }
        Some(())
    });
    results.into_iter().collect()
}
