use std::time::Duration;

use btl_core::{EndpointId, Fault, FaultKind};

use super::{PathContext, PathEvent, Paths, Plan, Waiting};
use crate::error::ErrorKind;
use crate::route::{fixtures, pairing};
use crate::settings::Settings;
use crate::status::{EventKind, PeerState, RailState};
use crate::testing::{Pair, Script, Side, carry, link, ms};

fn states(side: &mut Side) -> Vec<RailState> {
    side.status().rails.iter().map(|rail| rail.state).collect()
}

#[test]
fn a_silent_path_is_bypassed_at_once_and_demoted_later_and_returns_once_proven() {
    let mut pair = Pair::new();
    assert_eq!(states(&mut pair.a), [RailState::Active, RailState::Standby]);
    pair.stall(0, true);
    pair.a.send(1, b"x");
    pair.run_for(ms(10));
    assert_eq!(pair.b.status().messages_received, 1);
    pair.run_for(ms(340));
    assert_eq!(pair.a.events(), []);
    pair.run_for(ms(50));
    for side in [&mut pair.a, &mut pair.b] {
        assert_eq!(side.events(), [EventKind::Failover]);
        assert_eq!(states(side), [RailState::Proving, RailState::Active]);
    }
    assert_eq!(pair.b.take(1).0, 1);

    pair.stall(0, false);
    pair.run_for(ms(50));
    assert_eq!(pair.a.events(), []);
    pair.run_for(ms(100));
    assert_eq!(pair.a.events(), [EventKind::Failback]);
    assert_eq!(pair.b.status().duplicates_dropped, 1);
}

#[test]
fn a_path_that_fails_in_one_direction_is_left_too() {
    let mut pair = Pair::new();
    pair.b.wire(0).stalled = true;
    pair.a.send(1, b"x");
    pair.run_for(ms(450));
    assert_eq!(pair.a.events(), [EventKind::Failover]);
    assert_eq!(pair.a.status().replay_bytes, 0);
}

#[test]
fn a_peer_that_is_silent_everywhere_moves_nothing_and_is_dialled_afresh() {
    let mut pair = Pair::new();
    (0..2).for_each(|path| pair.stall(path, true));
    pair.a.send(1, b"x");
    pair.run_for(ms(900));
    assert_eq!(pair.a.dials, []);
    pair.run_for(ms(300));
    assert_eq!(pair.a.dials, [0, 1]);
    (0..2).for_each(|path| pair.stall(path, false));
    pair.run_for(ms(100));
    assert_eq!((pair.a.events(), pair.b.events()), (vec![], vec![]));
    assert_eq!(pair.b.take(1).0, 1);
}

#[test]
fn only_the_peer_timeout_gives_a_silent_peer_up() {
    let mut pair = Pair::new();
    (0..2).for_each(|path| pair.stall(path, true));
    let receive = pair.a.receive(1, 0);
    pair.run_for(Duration::from_secs(295));
    assert!(pair.a.outcome(receive.0).is_none());
    pair.run_for(Duration::from_secs(10));
    let error = pair.a.outcome(receive.0).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
    assert_eq!(pair.a.status().state, PeerState::Failed);
}

#[test]
fn notices_are_probed_for_but_only_work_starts_the_peer_timeout() {
    for introduces in [false, true] {
        let mut pair = Pair::new();
        pair.a.send(1, b"x");
        pair.run_for(ms(100));
        (0..2).for_each(|path| pair.stall(path, true));
        pair.a.call(|channel, shared| match introduces {
            true => channel.introduce(Vec::new()),
            false => channel.announce_modules(shared),
        });
        pair.run_for(Duration::from_secs(1000));
        assert_eq!(pair.a.dials, [0, 1]);
        assert_eq!(pair.a.status().state, PeerState::Connected);
        pair.a.send(1, b"x");
        pair.run_for(Duration::from_secs(295));
        assert_eq!(pair.a.status().state, PeerState::Connected);
        pair.run_for(Duration::from_secs(10));
        assert_eq!(pair.a.status().state, PeerState::Failed);
    }
}

/// B has A's message and closes. Both connections break before A has heard of either.
fn close_with_an_acknowledgement_owed() -> Pair {
    let mut pair = Pair::new();
    pair.a.send(1, b"x");
    carry(&mut pair.a, &mut pair.b);
    for side in [&mut pair.a, &mut pair.b] {
        for path in 0..2 {
            let fault = Fault::failed("reset");
            side.call(|it, shared| {
                it.with_paths(shared, |paths, cx| paths.lose(path, fault.into(), cx));
            });
        }
        (0..2).for_each(|path| side.wire(path).frames.clear());
    }
    (pair.b).call(|channel, shared| channel.begin_close(ms(10_000), shared));
    assert!(pair.a.channel.connection().has_unconfirmed_messages());
    pair
}

fn fail_dials(side: &mut Side, kinds: [FaultKind; 2]) {
    for (path, kind) in kinds.into_iter().enumerate() {
        let cause = Fault::new(kind, "scripted").into();
        side.call(|it, shared| {
            it.with_paths(shared, |paths, cx| {
                paths.handle_dial_failed(path, cause, cx)
            });
        });
    }
}

#[test]
fn a_closing_end_outlasts_handshakes_that_are_broken_off() {
    use FaultKind::{Interrupted, NoListener, Rejected};
    for kinds in [
        [Rejected; 2],
        [NoListener, Rejected],
        [NoListener, Interrupted],
    ] {
        let mut pair = close_with_an_acknowledgement_owed();
        (0..3).for_each(|_| fail_dials(&mut pair.b, kinds));
        assert!(!pair.b.channel.has_ended(), "{kinds:?}");
        for side in [&mut pair.a, &mut pair.b] {
            side.call(|channel, shared| channel.attach(1, link(1), shared));
        }
        pair.run_for(ms(100));
        assert!(pair.b.channel.has_ended());
        assert!(!pair.a.channel.connection().has_unconfirmed_messages());
        assert_eq!(pair.a.status().state, PeerState::Closed);
    }
}

#[test]
fn a_closing_end_stops_dialling_a_peer_that_has_gone() {
    for (kind, dials) in [(FaultKind::NoListener, 1), (FaultKind::Rejected, 8)] {
        let mut pair = close_with_an_acknowledgement_owed();
        (0..dials).for_each(|_| fail_dials(&mut pair.b, [kind; 2]));
        assert!(pair.b.channel.has_ended(), "{kind:?}");
    }
}

#[test]
fn a_live_peer_with_nothing_to_say_is_waited_for() {
    let mut pair = Pair::new();
    let receive = pair.a.receive(1, 0);
    pair.run_for(Duration::from_secs(1000));
    assert!(pair.a.outcome(receive.0).is_none() && pair.a.events().is_empty());
}

#[test]
fn a_bad_frame_fails_its_own_path_and_the_peer_is_told() {
    let mut pair = Pair::new();
    pair.a.handle(1, &[0x77; 40]);
    pair.exchange();
    assert_eq!(states(&mut pair.a), [RailState::Active, RailState::Down]);
    assert_eq!(pair.b.events(), [EventKind::RailDown]);
    let fault = pair.b.status().rails[1].last_fault.clone();
    assert_eq!(fault.as_deref(), Some("the peer found it broken"));
}

/// The milliseconds at which a peer that is silent on shared memory asks for its resting standby.
fn doubts(ring_is_connected: bool) -> Vec<u64> {
    let mut local = fixtures::module_list(0, [fixtures::sm(), fixtures::lo()]);
    local.modules[0].info.limits.polls_memory = true;
    let settings = Settings::new(&mca_params::Params::default());
    let at = |millis| PathContext {
        now: ms(millis),
        settings: &settings,
        local: &local,
        reading: 0,
        drained: false,
        parting: false,
        stopped: false,
    };
    let plans = pairing::plan((EndpointId::new(1), &local), (EndpointId::new(2), &local));
    let mut paths = Paths::default();
    paths.plan(Plan::new(plans, &local, local.clone()), &local);
    paths.engage(true, &at(0));
    paths.rest(1, ms(0));
    if ring_is_connected {
        paths.handle_connected(0, link(0), &at(0));
    }
    let waiting = Waiting {
        acks: true,
        ..Waiting::default()
    };
    let (mut now, mut doubts) = (0, Vec::new());
    while now < 3500 {
        paths.handle_timeout(waiting, &Script::default(), &at(now));
        let events = std::iter::from_fn(|| paths.poll_event());
        doubts.extend(events.filter(|it| *it == PathEvent::Doubt).map(|_| now));
        now = paths.poll_timeout(&at(now)).unwrap().as_millis() as u64;
    }
    doubts
}

#[test]
fn a_silent_ring_asks_for_its_standby_once_a_probe_is_overdue() {
    assert_eq!(doubts(true), [100]);
}

#[test]
fn a_ring_that_does_not_connect_asks_for_its_standby_after_the_connect_timeout() {
    assert_eq!(doubts(false), [3050]);
}
