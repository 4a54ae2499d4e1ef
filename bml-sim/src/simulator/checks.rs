//! Checks of what a worker reports: its errors, its events and its use of memory.

use bml_proto::{Credit, Error, ErrorKind, EventKind};

use super::tally::Count;
use super::world::World;

/// How the cause of an event ends when a connect has timed out.
const CONNECT_TIMEOUTS: [&str; 3] = [
    "no answer to the connect",
    "no answer to the handshake",
    "dial back, and it has not",
];

/// An error must have a cause. One that says that messages may be lost is noted in the ledger.
pub fn error(world: &mut World, n: usize, error: &Error) {
    trace!(world.clock, "n{n} is told: {error:?}");
    let other = (error.peer()).and_then(|peer| world.nodes[n].node_of(peer.index()));
    let caused = world.excuses.any(n, other, |pair| pair.may_end);
    require!(NoFalseAlarm, caused, "n{n} was told {error:?}");
    if let (ErrorKind::Unconfirmed, Some(other)) = (error.kind(), other) {
        world.ledger.doubt(n, other);
    }
}

/// Takes the node's events, each of which must have a cause.
pub fn events(world: &mut World, n: usize) {
    let (node, excuses) = (&mut world.nodes[n], &mut world.excuses);
    for (a, b) in world.network.lock().take_split_handshakes() {
        excuses.mark(a, Some(b), |pair| pair.disturbed = true);
    }
    while let Some(event) = node.worker().next_event() {
        let other = node.node_of(event.peer.index());
        trace!(world.clock, "n{n} on {other:?}: {event}");
        // A peer that stops once its standby has connected looks like a failure of the best rail.
        let timed_out = CONNECT_TIMEOUTS.iter().any(|it| event.cause.ends_with(it));
        if timed_out && excuses.any(n, other, |pair| pair.may_miss_connect) {
            excuses.mark(n, other, |pair| pair.disturbed = true);
        }
        let caused = match event.kind {
            EventKind::PeerFailed | EventKind::PeerClosed => {
                excuses.any(n, other, |pair| pair.may_end)
            }
            _ => excuses.any(n, other, |pair| {
                pair.disturbed || (pair.may_miss_goodbye && pair.may_end)
            }),
        };
        require!(NoFalseAlarm, caused, "n{n} on {other:?}: {event}");
        match event.kind {
            EventKind::Failover => world.tally.note(Count::Failover),
            EventKind::Failback => world.tally.note(Count::Failback),
            EventKind::Degraded => world.tally.note(Count::Degraded),
            EventKind::Recovered => world.tally.note(Count::Recovered),
            EventKind::PeerFailed => world.tally.note(Count::PeerFailed),
            _ => {}
        }
    }
}

/// What a worker holds for replay and for unexpected messages must be within its limits.
pub fn bounds(world: &mut World, n: usize) {
    let own = world.nodes[n].peer_of(n);
    let worker = world.nodes[n].worker();
    let mut shared = 0;
    for peer in worker.live_peers() {
        let (status, limits) = (worker.status(peer).expect("it is live"), worker.settings());
        let within = status.replay_bytes <= limits.replay_limit.into()
            && status.unexpected_bytes <= limits.unexpected.bytes;
        require!(Bounded, within, "n{n} has {status:?}");
        if own != Some(peer) {
            shared += status
                .unexpected_bytes
                .saturating_sub(Credit::INITIAL.bytes);
        }
    }
    // Each peer has a reserve. Beyond that, they share a quarter of the memory.
    let budget = world.scenario.memory() / 4;
    require!(
        Bounded,
        shared <= budget,
        "n{n} holds {shared} bytes of a budget of {budget}"
    );
}
