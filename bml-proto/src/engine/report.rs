//! Events, log lines, and snapshots of state.

use btl_core::Fault;

use super::Engine;
use super::ops::Stage;
use super::peers::Life;
use super::rails::Rail;
use crate::health::Standing;
use crate::{
    Error, ErrorKind, Event, EventKind, Operation, Peer, PeerState, PeerStatus, RailState,
    RailStatus, Result,
};

/// Beyond this many unread events, the oldest are dropped.
const MOST_EVENTS: usize = 4096;

impl Engine {
    pub(super) fn report_change(
        &mut self,
        peer: u32,
        kind: EventKind,
        from: Option<usize>,
        to: Option<usize>,
        cause: String,
    ) {
        let remote = &mut self.peers[peer];
        remote.counters.failovers += u64::from(kind == EventKind::Failover);
        let label = |rail: usize| {
            self.listing.modules[usize::from(remote.route.rails[rail].plan.local)].label()
        };
        let module_of = |rail: usize| remote.route.rails[rail].plan.local;
        if let (EventKind::Failback | EventKind::RailUp, Some(rail)) = (kind, to) {
            self.warned.forget(module_of(rail), peer);
        }
        let module = from.map(module_of);
        let (from, to) = (from.map(label), to.map(label));
        let planned = cause == super::restart::suspended().to_string();
        let event = Event {
            at: self.modules.environment.now(),
            peer: Peer(peer),
            kind,
            from,
            to,
            cause,
        };
        let pair = self.peers.pair_name(peer);
        let failed = matches!(kind, EventKind::Failover | EventKind::RailDown) && !planned;
        match module.filter(|module| failed && self.warns_of_rail(*module, &event)) {
            Some(module) if self.listing.modules[usize::from(module)].info.host_only => {
                bml_host::log_later!(WARN, "{pair}: {event}")
            }
            Some(_) => {
                bml_host::log_later!(WARN, "{pair}: {event}; check that link and its firewall")
            }
            None => bml_host::log_later!(INFO, "{pair}: {event}"),
        }
        self.push_event(event);
    }

    /// A dial that this process has no means to make is retried like any other, but only the user
    /// can mend it, and should not have to wait for the peer timeout to hear.
    pub(super) fn report_shortage(&mut self, peer: u32, rail: usize, fault: &Fault) {
        if !std::mem::replace(&mut self.warned.shortage, true) {
            let module = self.peers[peer].route.rails[rail].plan.local;
            bml_host::log_later!(
                WARN,
                "{}: {} cannot connect, and will keep trying: {fault}",
                self.peers.pair_name(peer),
                self.listing.modules[usize::from(module)].label()
            );
        }
    }

    pub(super) fn report_peer(&mut self, peer: u32, kind: EventKind, error: &Error) {
        let remote = &self.peers[peer];
        // A rank prints the error that its call returns. A host runtime may reduce it to a code.
        let returned = (self.closed || self.peers.is_ranked(peer)) && remote.has_operations();
        // It may well have closed, with no way to tell a rank that it never met.
        let unasked = remote.sought && !remote.route.settled && !remote.has_operations();
        let finished = error.peer_has_finished() && remote.channel.queue.is_empty();
        let own = self.peers.own_prefix();
        match error.kind() {
            ErrorKind::PeerClosed => bml_host::log_later!(DEBUG, "{own}{error}"),
            _ if returned || unasked || finished || !self.warns_of_peer() => {
                bml_host::log_later!(INFO, "{own}{error}")
            }
            _ => bml_host::log_later!(WARN, "{own}{error}"),
        }
        let at = self.modules.environment.now();
        self.push_event(Event {
            at,
            peer: Peer(peer),
            kind,
            from: None,
            to: None,
            cause: error.to_string(),
        });
    }

    fn push_event(&mut self, event: Event) {
        if self.events.len() == MOST_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
        self.ops.news += 1;
    }

    /// Has log lines begin with `name`, and leaves out the warnings that another process of `job`
    /// on this host has given. A roster replaces both.
    pub fn share_log(&mut self, name: String, job: String) {
        (self.peers.own_name, self.peers.neighbours) = (Some(name), Some(job));
    }

    /// A peer that has been used, as log lines call it.
    pub fn peer_name(&self, peer: u32) -> String {
        self.peers.name(peer)
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub fn status(&mut self, peer: u32) -> Result<PeerStatus> {
        self.enliven(peer)?;
        let remote = &self.peers[peer];
        let rail = |(index, rail): (usize, &Rail)| {
            let local = &self.listing.modules[usize::from(rail.plan.local)];
            RailStatus {
                component: local.component.clone(),
                local: local.label(),
                remote: remote
                    .listing
                    .as_ref()
                    .map(|listing| listing.modules[usize::from(rail.plan.remote)].label()),
                state: match rail.health.standing {
                    Standing::Up if remote.route.active & 1 << index != 0 => RailState::Active,
                    Standing::Up => RailState::Standby,
                    Standing::Proving => RailState::Proving,
                    Standing::Down if rail.health.fault.is_none() => RailState::Idle,
                    Standing::Down => RailState::Down,
                },
                bytes_sent: rail.bytes_sent,
                bytes_received: rail.bytes_received,
                bytes_read: rail.bytes_read,
                last_fault: rail.health.fault.as_ref().map(ToString::to_string),
            }
        };
        Ok(PeerStatus {
            state: match &remote.life {
                Life::Open if remote.is_self || remote.route.lane.is_some() => PeerState::Connected,
                Life::Open if remote.channel.engaged => PeerState::Connecting,
                Life::Open => PeerState::Idle,
                Life::Ended(error)
                    if matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::Unreachable) =>
                {
                    PeerState::Failed
                }
                _ => PeerState::Closed,
            },
            rails: remote.route.rails.iter().enumerate().map(rail).collect(),
            messages_sent: remote.counters.messages_sent,
            messages_received: remote.counters.messages_received,
            frames_replayed: remote.counters.frames_replayed,
            duplicates_dropped: remote.counters.duplicates,
            replay_bytes: remote.channel.outbound.in_flight().into(),
            unexpected_bytes: remote.channel.inbound.unexpected_bytes(),
            failovers: remote.counters.failovers,
        })
    }

    /// Warns, once, of a send whose caller is blocked while the peer posts no receive for it. That
    /// is usually a deadlock if a send to this process is stuck as well, and may be one if it is
    /// `very_late`.
    pub fn report_blocked_send(&mut self, operation: Operation, very_late: bool) {
        let Some(&Stage::Sending { peer, tag, len }) = self.ops.stage(operation) else {
            return;
        };
        let remote = &self.peers[peer];
        let acked = remote.channel.outbound.acked();
        let mut offers = remote.channel.offers.iter();
        let unmatched = remote.is_self
            || offers.any(|(seq, it)| it.op == operation.slot && *seq < acked && !it.pulled);
        let holds_one = || self.unexpected.search(|it| it.body.holds_up_its_sender());
        if !self.warned_of_blocking && unmatched && (very_late || holds_one().is_some()) {
            self.warned_of_blocking = true;
            bml_host::log_later!(
                WARN,
                "{}: a send of {len} bytes with tag {tag} still waits for its receive; if that \
                 process is sending too, neither can go on: post the receive first, or use isend",
                self.peers.pair_name(peer)
            );
        }
    }

    /// A line for each operation that has not ended.
    pub fn describe_unfinished(&self) -> Vec<String> {
        let posted = self.posted.all();
        let describe =
            |(op, stage): (u32, &Stage)| match (stage, posted.iter().find(|(slot, _)| *slot == op))
            {
                (Stage::Sending { peer, len, .. }, _) => {
                    format!("a send of {len} bytes to {}", self.peers.name(*peer))
                }
                (_, Some((_, filter))) => {
                    let source = filter
                        .source
                        .map_or("any peer".to_owned(), |peer| self.peers.name(peer));
                    format!(
                        "a receive of up to {} bytes from {source} with tag {}",
                        self.ops.buffer(op).len(),
                        filter.wanted.tag
                    )
                }
                _ => format!(
                    "a receive of up to {} bytes that has met its message",
                    self.ops.buffer(op).len()
                ),
            };
        self.ops.unfinished().map(describe).collect()
    }
}
