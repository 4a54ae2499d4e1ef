use std::time::Duration;

use btl_core::EndpointId;

use super::budget::ProbeBudget;
use super::context::{Load, SteeringContext};
use super::race::Race;
use super::steering::Steering;
use crate::path::diagnosis::Symptom;
use crate::path::watchdog::Watchdog;
use crate::path::{Plan, Route};
use crate::route::{fixtures, pairing};
use crate::settings::Settings;
use crate::testing::{Script, link};
use crate::time::Time;
use crate::wire::View;

fn two_paths() -> Route {
    let local = fixtures::module_list(0, [fixtures::sm(), fixtures::lo()]);
    let plans = pairing::plan((EndpointId::new(1), &local), (EndpointId::new(2), &local));
    let mut route = Route::default();
    route.plan(Plan::new(plans, &local, local.clone()), &local);
    (0..2).for_each(|id| route[id].connect(link(id)));
    route
}

/// Lends the context of a channel that nothing waits on.
fn when_idle<T>(now: Time, work: impl FnOnce(&SteeringContext<'_>) -> T) -> T {
    let settings = Settings::new(&mca_params::Params::default());
    let load = Load {
        holding: 0,
        unacknowledged: 0,
        acknowledged: 0,
        owed: &|_| 0,
        behind_reads: Duration::ZERO,
        defers: false,
    };
    let (watchdog, io) = (Watchdog::default(), Script::default());
    work(&SteeringContext::new(
        (now, &settings),
        load,
        &watchdog,
        &io,
    ))
}

#[test]
fn a_lagging_path_is_raced_with_padding_only_if_some_path_has_room() {
    for (lead, is_padded) in [(1, true), (200, true), (300, false)] {
        let (mut route, at) = (two_paths(), Time::from_millis);
        let race = Race::new(at(1), 0b11, 0);
        race.start(&mut route, at(1));
        route[0].handle_echo(at(1 + lead), 1, 0);
        route[1].handle_echo(at(1000), 1, 0);
        let next = when_idle(at(1000), |cx| {
            assert!(race.judge(0b11, &mut route, cx).is_empty());
            Race::follow_up(&route, cx)
        });
        assert_eq!(next.map(|(_, padded)| padded), Some(is_padded), "{lead} ms");
    }
}

#[test]
fn an_echo_that_waited_for_an_older_one_gets_as_long_as_the_leader() {
    let (mut route, at) = (two_paths(), Time::from_micros);

    route[0].send_echo(at(0), [false; 2]);
    let race = Race::new(at(1000), 0b11, 0);
    race.start(&mut route, at(1000));
    route[0].handle_echo(at(1400), 1, 0);
    race.start(&mut route, at(1400));
    route[1].handle_echo(at(2000), 1, 0);

    let ends_at = when_idle(at(2000), |cx| race.ends_at(&route, cx));
    assert_eq!(ends_at, Some(at(1400 + 2300)));
}

/// If it were lifted it would be chosen again at once, and each change would take back the chunks
/// that the primary had just been asked for.
#[test]
fn a_stalled_standby_stays_bypassed_while_the_peer_avoids_the_primary() {
    for (theirs, stays) in [(0b01, true), (0, false)] {
        let (mut route, now) = (two_paths(), Time::from_millis(1));
        route.set_far_view(View {
            bypassed: theirs,
            ..View::default()
        });
        route[1].record_mut().bypass(now, Symptom::Stalled, 0);
        route.review_view();
        route.reroute(now, Duration::ZERO, None);
        assert_eq!(route.primary().map(|(id, _)| id), Some(0));

        let (mut steering, mut budget) = (Steering::default(), ProbeBudget::default());
        when_idle(now, |cx| {
            steering.handle_timeout(&mut route, &mut budget, cx)
        });
        assert_eq!(route[1].record().is_bypassed(), stays);
    }
}
