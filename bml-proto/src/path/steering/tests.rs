use std::time::Duration;

use btl_core::EndpointId;

use super::context::{Load, SteeringContext};
use super::race::Race;
use crate::path::watchdog::Watchdog;
use crate::path::{Plan, Route};
use crate::route::{fixtures, pairing};
use crate::settings::Settings;
use crate::testing::{Script, link};
use crate::time::Time;

#[test]
fn an_echo_that_waited_for_an_older_one_gets_as_long_as_the_leader() {
    let local = fixtures::module_list(0, [fixtures::sm(), fixtures::lo()]);
    let plans = pairing::plan((EndpointId::new(1), &local), (EndpointId::new(2), &local));
    let mut route = Route::default();
    route.plan(Plan::new(plans, &local, local.clone()), &local);
    (0..2).for_each(|id| route[id].connect(link(id)));
    let at = Time::from_micros;

    route[0].send_echo(at(0), [false; 2]);
    let race = Race::new(at(1000), 0b11, 0);
    race.start(&mut route, at(1000));
    route[0].handle_echo(at(1400), 1, 0);
    race.start(&mut route, at(1400));
    route[1].handle_echo(at(2000), 1, 0);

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
    let cx = SteeringContext::new((at(2000), &settings), load, &watchdog, &io);
    assert_eq!(race.ends_at(&route, &cx), Some(at(1400 + 2300)));
}
