//! Acts on the health of a peer's rails: probing, moving traffic, moving it back, giving up.

use std::time::Duration;

use btl_core::{Fault, FaultKind};

use super::Engine;
use super::death::SEE_ITS_OUTPUT;
use super::peers::{Life, Remote};
use super::rails::Rail;
use crate::channel::frame::Signal;
use crate::health::{Echoed, Finding, Standing, Time, Waiting, bits, earliest, slow_patience};
use crate::route::listing::{Listing, ModuleState};
use crate::route::pairing;
use crate::{ErrorKind, EventKind};

/// Reads are allowed the time that they would take at this fraction of the port's speed.
const PORT_SHARERS: u64 = 128;
/// A receiver reads no more than this many at a time.
const MOST_OFFERS_COUNTED: usize = super::fetch::MOST_CHUNKS;

pub(super) const SILENT: &str = "no answer to probes, while another rail answered";
pub(super) const SILENT_THERE: &str = "no answer to the peer's probes, while another rail answered";
pub(super) const TOLD: &str = "the peer found it broken";

/// Why the route is being chosen again.
pub(super) enum Change {
    /// A rail has its first connection.
    Connected(usize),
    /// A rail that had failed is trusted again.
    Proven(usize),
    /// A rail that was up has failed.
    Lost(usize, Fault),
}

impl Remote {
    /// The longest that the reads over any rail could take, if many peers share its port.
    fn time_for_reads(&self, ours: &Listing) -> Duration {
        let offered = self.channel.offers.values().take(MOST_OFFERS_COUNTED);
        let offered: usize = offered.map(|offer| offer.buffer.bytes().len()).sum();
        let time = |index: usize| {
            let rail = &self.route.rails[index];
            let info = &ours.modules[usize::from(rail.plan.local)].info;
            if info.host_only || rail.limits.read_lasting_from.is_none() {
                return Duration::ZERO;
            }
            let fetching: usize = rail.chunks.iter().map(|chunk| chunk.len).sum();
            let bits = 8 * (fetching + offered.min(rail.pace.alone().0)) as u64;
            Duration::from_micros(bits * PORT_SHARERS / u64::from(info.ranking.bandwidth.max(1)))
        };
        bits(self.route.active).map(time).max().unwrap_or_default()
    }

    fn waiting(&self, ours: &Listing) -> Waiting {
        let channel = &self.channel;
        Waiting {
            acks: !channel.outbound.is_confirmed(),
            fetches: !channel.fetches.is_empty(),
            chunks: self.route.mask(|rail| !rail.chunks.is_empty()),
            monitored: self.monitored,
            peer: self.is_awaited()
                || !channel.offers.is_empty()
                || !channel.queue.is_empty()
                || !channel.notices.is_empty()
                || channel.assembly.is_some(),
            behind_reads: self.time_for_reads(ours),
        }
    }

    /// Whether either end has said goodbye, after which rails come and go unremarked.
    fn is_parting(&self) -> bool {
        self.channel.said_goodbye || matches!(self.life, Life::Leaving { .. })
    }

    pub(super) fn far_module_is_suspended(&self, rail: &Rail) -> bool {
        let state = self
            .listing
            .as_ref()
            .map(|listing| &listing.modules[usize::from(rail.plan.remote)].state);
        state == Some(&ModuleState::Suspended)
    }

    /// No first message waits for a rail whose far module is known to be away, whatever has
    /// answered on its port since.
    fn note_suspensions(&mut self) {
        let away =
            (self.route).mask(|rail| !rail.health.ever_up && self.far_module_is_suspended(rail));
        for rail in bits(away) {
            self.route.rails[rail].health.fault = Some(super::restart::suspended());
        }
    }
}

impl Engine {
    /// Starts keeping a peer's rails connected. The best transport is dialled at once if we are
    /// `eager` to use it. Otherwise the peer is dialling, and we only make up for what it misses.
    pub(super) fn engage(&mut self, peer: u32, eager: bool) {
        let remote = &self.peers[peer];
        let pressed = eager && remote.route.lane.is_none();
        if remote.is_self || remote.refusal().is_some() || (remote.channel.engaged && !pressed) {
            return;
        }
        if remote.route.rails.is_empty() {
            let why = match &remote.listing {
                Some(listing) => pairing::why_unreachable(&self.listing, listing),
                None => self.why_no_contact(),
            };
            return self.give_up(
                peer,
                ErrorKind::Unreachable,
                format_args!("cannot be reached: {why}"),
            );
        }
        let now = self.now();
        let remote = &mut self.peers[peer];
        let pressed = eager || !remote.channel.is_drained();
        let pause = self.settings.suspect_timeout;
        remote.channel.engaged = true;
        for rail in remote
            .route
            .rails
            .iter_mut()
            .filter(|rail| rail.link.is_none() && !rail.health.ever_up)
        {
            let pauses = u32::from(rail.class > 0) + if pressed { 0 } else { 2 };
            rail.health.want_dial(now + pause * pauses);
        }
        self.wake(peer);
    }

    fn why_no_contact(&self) -> String {
        let failures = self.listing.modules.iter().filter_map(|listed| {
            Some(format!(
                "; {} failed here: {}",
                listed.label(),
                listed.failure()?
            ))
        });
        let failures: String = failures.collect();
        format!(
            "its card has no address that a transport here can dial{failures}; check the `btl` parameter at both ends"
        )
    }

    /// Looks at a peer that has had traffic, or whose deadline has come.
    pub(super) fn tend(&mut self, peer: u32, now: Time) {
        self.peers.mark_dirty(peer);
        let remote = &mut self.peers[peer];
        // After a quiet spell this runs as soon as a message arrives, before any reply is made.
        let patience = match remote.life {
            Life::Open => self.settings.tick(),
            _ => Duration::ZERO,
        };
        let ack = remote.channel.inbound.ack_deadline(now, patience);
        remote.channel.status_due |=
            ack.is_some_and(|due| due <= now) || remote.channel.inbound.owes_grant();
        if let Some(pong) = remote.channel.watchdog.poll_pong(now, &self.settings) {
            (remote.route.rails.iter_mut()).for_each(|rail| rail.signal(pong));
        }
        let farewell = self.tend_goodbye(peer, now);
        if !self.peers[peer].is_self && self.peers[peer].refusal().is_none() {
            self.note_arrivals(peer, now);
            self.consult_watchdog(peer, now);
            self.tend_rails(peer, now);
            if self.peers[peer].channel.watchdog.needs_full_poll() {
                self.wake_after_full_poll(peer);
            }
        }
        let remote = &mut self.peers[peer];
        let needed = remote.route.lane.is_none();
        let timers = earliest([
            earliest(
                remote
                    .route
                    .rails
                    .iter()
                    .map(|rail| rail.health.poll_timeout(needed)),
            ),
            remote.channel.watchdog.poll_timeout(&self.settings),
            remote.route.head_start_ends,
        ]);
        remote.due = earliest([
            remote.due,
            farewell,
            ack.filter(|due| *due > now),
            timers.filter(|_| remote.refusal().is_none()),
        ]);
    }

    fn consult_watchdog(&mut self, peer: u32, now: Time) {
        self.allow_for_slowness(peer, now);
        let remote = &mut self.peers[peer];
        let (waiting, connected) = (remote.waiting(&self.listing), remote.route.connected());
        match remote
            .channel
            .watchdog
            .poll(now, waiting, connected, &self.settings)
        {
            None => {}
            Some(Finding::Probe(probe)) => self.probe(peer, probe, 0, now),
            Some(Finding::Reconnect { probe, rails }) => {
                // Silence within a host means a busy peer, and dials would only make it busier.
                // The same goes for a slow path.
                let silence = remote.channel.watchdog.unanswered_for(now);
                let patient = silence < self.settings.patience_within_host();
                let spared = remote.route.mask(|rail| {
                    let module = &self.listing.modules[usize::from(rail.plan.local)];
                    let slowness = rail.link.map(|link| self.modules.slowness(link));
                    (patient && module.info.host_only)
                        || silence < slow_patience(slowness.unwrap_or_default(), &self.settings)
                });
                if rails & !spared != 0 || connected == 0 {
                    (remote.route.rails.iter_mut()).for_each(|rail| rail.health.rouse(now));
                }
                self.probe(peer, probe, rails & !spared, now);
            }
            Some(Finding::Silent(rails)) => {
                let fault = Fault::failed(SILENT);
                bits(rails).for_each(|rail| self.lose_rail(peer, rail, fault.clone(), false));
            }
            Some(Finding::Dead) => {
                let (timeout, tried) = (self.settings.peer_timeout, self.describe_rails(peer));
                let what = format_args!(
                    "made no progress for {timeout:?} (bml_peer_timeout); tried {tried}; \
                     check that it runs and that no firewall blocks these, or raise the timeout"
                );
                self.give_up(peer, ErrorKind::PeerFailed, what);
            }
        }
    }

    /// Pings the connected rails, and dials the others and those in `doubted`.
    fn probe(&mut self, peer: u32, probe: u32, doubted: u16, now: Time) {
        for (index, rail) in self.peers[peer].route.rails.iter_mut().enumerate() {
            rail.signal(Signal::Ping(probe));
            if rail.link.is_none() {
                rail.health.want_dial(now);
            } else if rail.is_up() && doubted & 1 << index != 0 {
                rail.health.dial_by(now);
            }
        }
        self.engage(peer, false);
    }

    fn tend_rails(&mut self, peer: u32, now: Time) {
        if self.peers[peer]
            .route
            .head_start_ends
            .is_some_and(|end| end <= now)
        {
            self.reroute(peer, None);
        }
        for index in 0..self.peers[peer].route.rails.len() {
            let route = &mut self.peers[peer].route;
            let (needed, spared) = (route.lane.is_none(), route.can_spare(index));
            let rail = &mut route.rails[index];
            if !spared {
                rail.health.rouse(now);
            }
            let slow = || {
                rail.link
                    .is_some_and(|link| !self.modules.slowness(link).is_zero())
            };
            if let Some(stamp) = rail.health.poll_trial(now, needed, slow) {
                rail.signal(Signal::Trial(stamp));
            }
            if rail.health.poll_dial(now) && self.admit_dial(peer, index, now) {
                self.dial(peer, index, now);
            }
        }
    }

    pub(super) fn handle_signal(&mut self, peer: u32, index: usize, signal: Signal) {
        let remote = &mut self.peers[peer];
        let rail = &mut remote.route.rails[index];
        match signal {
            Signal::Plain => {}
            Signal::AckRequest => remote.channel.status_due = true,
            Signal::Trial(stamp) => rail.signal(Signal::Echo(stamp)),
            Signal::Ping(probe) => {
                if remote.channel.watchdog.handle_ping(probe, index) {
                    self.wake(peer);
                } else if let Some(pong) = remote.channel.watchdog.repeat_pong(probe) {
                    rail.signal(pong);
                }
            }
            Signal::Pong { probe, heard } => {
                if rail.is_up() && rail.health.keep_connection() {
                    self.wireup.cancel_dial(rail.id(remote.id));
                }
                let lag = bits(remote.route.connected() & !(1 << index))
                    .map(|other| remote.route.rails[other].health.round_trip)
                    .max()
                    .unwrap_or_default();
                let now = self.now();
                self.peers[peer].channel.watchdog.handle_pong(
                    now,
                    probe,
                    heard,
                    lag,
                    &self.settings,
                );
                self.follow_wireup();
                self.wake(peer);
            }
            Signal::Demoted { rails, broken } => {
                for rail in bits(rails & remote.route.mask(Rail::is_up) & !(1 << index)) {
                    let cause = if broken & 1 << rail != 0 {
                        TOLD
                    } else {
                        SILENT_THERE
                    };
                    self.demote(peer, rail, Fault::failed(cause), false);
                }
            }
            Signal::Echo(stamp) => self.handle_echo(peer, index, stamp),
            Signal::Receiving => rail.receipted = true,
            Signal::GivingWay => self.give_way(peer, index),
        }
    }

    fn handle_echo(&mut self, peer: u32, index: usize, stamp: u32) {
        let now = self.now();
        let remote = &mut self.peers[peer];
        let rail = &mut remote.route.rails[index];
        let echoed = rail.health.handle_echo(now, stamp);
        if echoed != Echoed::Stale && rail.health.keep_connection() {
            self.wireup.cancel_dial(rail.id(remote.id));
        }
        match echoed {
            Echoed::Stale => {}
            Echoed::Again(stamp) => rail.signal(Signal::Trial(stamp)),
            Echoed::Proven => {
                remote.channel.watchdog.excuse(index);
                self.reroute(peer, Some(Change::Proven(index)));
            }
        }
        self.follow_wireup();
    }

    /// Takes a rail out of use, and tells the peer, which may not have noticed. A rail that is not
    /// `broken` keeps its connection if it can, so that a false suspicion costs only duplicates.
    pub(super) fn lose_rail(&mut self, peer: u32, index: usize, fault: Fault, broken: bool) {
        self.demote(peer, index, fault, broken);
        let route = &mut self.peers[peer].route;
        for (_, rail) in route
            .rails
            .iter_mut()
            .enumerate()
            .filter(|(other, _)| *other != index)
        {
            let unsent = rail.signals.iter().find_map(|signal| match *signal {
                Signal::Demoted { rails, broken } => Some((rails, broken)),
                _ => None,
            });
            let (rails, seen) = unsent.unwrap_or_default();
            rail.signal(Signal::Demoted {
                rails: rails | 1 << index,
                broken: seen | u16::from(broken) << index,
            });
        }
    }

    fn demote(&mut self, peer: u32, index: usize, fault: Fault, broken: bool) {
        let now = self.now();
        let remote = &mut self.peers[peer];
        let rail = &remote.route.rails[index];
        let Some(link) = rail.link else { return };
        let planned = remote.far_module_is_suspended(rail)
            || self.listing.modules[usize::from(rail.plan.local)].state == ModuleState::Suspended;
        let exited = fault.kind() == FaultKind::ProcessExited;
        let fault = if planned {
            super::restart::suspended()
        } else {
            fault
        };
        // A listener may close a handshake that the dialler already takes for a rail.
        if fault.kind() == FaultKind::Closed && remote.channel.watchdog.is_confirmed(index) {
            remote.route.death.handle_orderly_close(now);
        }
        let rail = &mut remote.route.rails[index];
        let was_up = rail.is_up();
        // A read can be stopped only by closing the connection that makes it.
        let closes = broken || rail.chunks.iter().any(|chunk| chunk.is_read);
        if was_up || closes {
            rail.health
                .handle_lost(now, fault.clone(), !closes, &self.settings);
        }
        if planned {
            rail.health.forgive();
        }
        if closes {
            self.disconnect(peer, index);
        } else {
            remote.channel.fetches.reclaim(rail);
            (rail.keeps, rail.blocked.kept) = (false, false);
            self.chores.push_back(super::Chore::Salvage(link));
        }
        let remote = &self.peers[peer];
        let parting = remote.is_parting();
        if exited && !parting {
            let module = usize::from(remote.route.rails[index].plan.local);
            let seen_on = self.listing.modules[module].label();
            let what =
                format_args!("has exited without a goodbye, as {seen_on} saw; {SEE_ITS_OUTPUT}");
            return self.give_up(peer, ErrorKind::PeerFailed, what);
        }
        self.reroute(
            peer,
            (was_up && !parting).then_some(Change::Lost(index, fault)),
        );
    }

    pub(super) fn handle_dial_failed(&mut self, peer: u32, index: usize, fault: Fault) {
        let now = self.now();
        let remote = &self.peers[peer];
        if remote.refusal().is_some() || !remote.channel.engaged {
            return;
        }
        if fault.kind() == FaultKind::Exhausted && self.handle_shortage(peer, index, &fault, now) {
            return;
        }
        let remote = &mut self.peers[peer];
        let spare = remote.route.lane.is_some();
        let rail = &mut remote.route.rails[index];
        let class = rail.class;
        rail.health.handle_dial_failed(now, fault.clone(), spare);
        if !spare && !rail.health.is_hopeful() {
            let standbys = remote
                .route
                .rails
                .iter_mut()
                .filter(|rail| rail.class > class && rail.link.is_none());
            standbys.for_each(|rail| rail.health.want_dial(now));
        }
        if !self.judge_death(peer, index, &fault, now) {
            self.reroute(peer, None);
        }
    }

    /// Chooses the active rails again, and reports what changed.
    pub(super) fn reroute(&mut self, peer: u32, change: Option<Change>) {
        let now = self.now();
        let head_start = self
            .settings
            .connect_timeout
            .min(self.settings.peer_timeout / 2);
        let remote = &mut self.peers[peer];
        remote.note_suspensions();
        let route = &mut remote.route;
        let (was_lane, was_active, was_settled) = (
            route.lane.map(|lane| usize::from(lane.rail)),
            route.active,
            route.settled,
        );
        route.choose(now, head_start, remote.channel.outbound.window);
        let lane = route.lane.map(|lane| usize::from(lane.rail));
        // An acknowledgement or a grant may have been lost with the old rail.
        remote.channel.status_due |= lane != was_lane;
        let orphaned = lane
            .and_then(|_| route.orphaned.take())
            .map(|(rail, fault)| (usize::from(rail), fault));
        let class = |rail: usize| route.rails[rail].class;
        let is_active = |rail: usize| route.active & 1 << rail != 0;
        let report = match (change, lane, orphaned) {
            (Some(Change::Lost(rail, fault)), _, _) => {
                let carried = was_active & 1 << rail != 0;
                if carried && lane.is_none() {
                    route.orphaned = Some((rail as u8, fault.clone()));
                }
                let to = lane.filter(|_| carried);
                Some((
                    if to.is_some() {
                        EventKind::Failover
                    } else {
                        EventKind::RailDown
                    },
                    Some(rail),
                    to,
                    Some(fault),
                ))
            }
            (_, Some(lane), Some((rail, fault))) if lane != rail => {
                Some((EventKind::Failover, Some(rail), Some(lane), Some(fault)))
            }
            (Some(Change::Proven(rail)), ..) if is_active(rail) => {
                Some((EventKind::Failback, was_lane, Some(rail), None))
            }
            (Some(Change::Proven(rail)), ..) => Some((EventKind::RailUp, None, Some(rail), None)),
            (_, Some(lane), _) if !was_settled && class(lane) > 0 => {
                let fault = route.rails[0].health.fault.clone();
                Some((
                    EventKind::Failover,
                    Some(0),
                    Some(lane),
                    fault.or_else(|| Some(Fault::failed("no answer to the connect"))),
                ))
            }
            (Some(Change::Connected(rail)), ..)
                if was_lane.is_some_and(|was| class(rail) < class(was)) =>
            {
                Some((EventKind::Failback, was_lane, Some(rail), None))
            }
            _ => None,
        };
        remote.follow_eager_limit();
        if let Some((kind, from, to, fault)) = report.filter(|_| !remote.is_parting()) {
            self.report_change(
                peer,
                kind,
                from,
                to,
                fault.map_or("it passed its probes".to_owned(), |fault| fault.to_string()),
            );
        }
        self.peers.mark_dirty(peer);
        self.wake(peer);
    }

    /// Each rail with what became of it.
    pub(super) fn describe_rails(&self, peer: u32) -> String {
        let remote = &self.peers[peer];
        let describe = |rail: &Rail| {
            let local = &self.listing.modules[usize::from(rail.plan.local)];
            let theirs = remote
                .listing
                .as_ref()
                .map(|listing| &listing.modules[usize::from(rail.plan.remote)].info);
            let address = theirs
                .and_then(|theirs| pairing::dial_address(&local.info, theirs, 0))
                .or(rail.contact.as_ref());
            let address = address
                .map(|address| address.to_string())
                .filter(|text| !text.is_empty());
            let outcome = match (rail.health.standing, &rail.health.fault) {
                (Standing::Down, Some(fault)) => fault.to_string(),
                (Standing::Down, None) => "no answer to the connect".to_owned(),
                _ => "connected, but silent".to_owned(),
            };
            format!(
                "{}{} ({outcome})",
                local.label(),
                address.map_or(String::new(), |address| format!(" to {address}"))
            )
        };
        remote
            .route
            .rails
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ")
    }
}
