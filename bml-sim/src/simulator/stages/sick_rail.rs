//! One of two rails is slow, long or lossy. The job must run about as it does on the other alone, and
//! the rail must be back soon after its repair.

use bml_proto::RailState;

use crate::simulator::agenda::Action;
use crate::simulator::clock::{MILLISECOND, Micros, SECOND};
use crate::simulator::network::Shape;
use crate::simulator::random::pick;
use crate::simulator::scenario::Scenario;
use crate::simulator::sickness::{SHAPED, SPAN, Sickness};
use crate::simulator::simulation::Simulation;
use crate::simulator::tally::Count;

/// The job may take a quarter longer, and this much more while the sickness is being found.
const FINDING: Micros = 400 * MILLISECOND;
/// TCP's own back-off may add to the two seconds that bml takes.
const RETURN: Micros = 6 * SECOND;

/// `twin` is the same job with only the sound rail.
pub fn run(sim: &mut Simulation, mut twin: Simulation, sickness: Sickness) {
    sim.world.tally.note(Count::SickRun);
    sim.world.excuses.disturb(0, None);
    for sim in [&mut twin, &mut *sim] {
        (sim.world.network.lock()).slow_down(sickness.sound, sim.world.rng.fork());
        (0..2).for_each(|node| sim.act(node, Action::Drain));
    }
    let mut rounds = 0;
    while twin.world.now() < SPAN {
        assert!(round(&mut twin, sickness, rounds, 10 * SPAN));
        rounds += 1;
    }
    let alone = twin.world.now();
    let allowed = alone + alone / 4 + FINDING;
    for number in 0..rounds {
        if sim.world.now() >= sickness.onset {
            (sim.world.network.lock()).reshape(sickness.subnet, sickness.shape);
        }
        require!(
            OneMoreRail,
            round(sim, sickness, number, allowed),
            "{number} of {rounds} rounds are over after {} ms, and the sound rail needs {} ms for \
             all: {sickness:?}",
            allowed / MILLISECOND,
            alone / MILLISECOND
        );
    }
    trace!(sim.world.clock, "done, where {alone} is needed alone");
    // Sparse traffic gives the verdict time, at little cost.
    let light = Sickness {
        len: 3000,
        window: 1,
        ..sickness
    };
    let trickle = |sim: &mut Simulation| {
        sim.run_until(sim.world.now() + 50 * MILLISECOND);
        let deadline = sim.world.now() + 10 * SECOND;
        require!(
            Completion,
            round(sim, light, 0, deadline),
            "a message is stuck"
        );
    };
    if sim.world.rng.bool() {
        sim.app.accesses().plan(&mut sim.world, SECOND);
    }
    (0..pick(&mut sim.world.rng, &[0, 40])).for_each(|_| trickle(sim));
    (sim.world.network.lock()).reshape(sickness.subnet, sickness.sound);
    let deadline = sim.world.now() + RETURN;
    while !all_rails_are_active(sim) {
        require!(
            Completion,
            sim.world.now() < deadline,
            "the repaired rail is not back"
        );
        trickle(sim);
    }
    sim.world.network.lock().speed_up();
}

/// False if its messages have not arrived by the deadline.
fn round(sim: &mut Simulation, sickness: Sickness, number: usize, deadline: Micros) -> bool {
    let (from, to, len) = (number % 2, 1 - number % 2, sickness.len);
    (0..sickness.window).for_each(|_| sim.act(from, Action::Send { to, tag: 0, len }));
    while sim.world.missing_message().is_some() {
        if !sim.step(deadline) {
            return false;
        }
    }
    true
}

fn all_rails_are_active(sim: &mut Simulation) -> bool {
    let node = &mut sim.world.nodes[0];
    let peer = node.peer_of(1).expect("they have met");
    let status = node.worker().status(peer).expect("it is known");
    let states = status.rails.iter().map(|rail| rail.state);
    states.filter(|state| *state == RailState::Active).count() == 2
}

/// Two rails of this shape, and what sends one message over them.
fn two_rails(seed: u64, shape: Shape, len: usize) -> (Simulation, impl Fn(&mut Simulation)) {
    let mut sim = Simulation::new(seed, false, Scenario::make_two_rails);
    let sickness = Sickness {
        len,
        window: 1,
        ..sim.world.scenario.sick.expect("it has two rails")
    };
    sim.world.excuses.disturb(0, None);
    (sim.world.network.lock()).slow_down(shape, sim.world.rng.fork());
    (0..2).for_each(|node| sim.act(node, Action::Drain));
    let send = move |sim: &mut Simulation| {
        let deadline = sim.world.now() + 10 * SECOND;
        assert!(round(sim, sickness, 0, deadline), "a message is stuck");
    };
    send(&mut sim);
    sim.run_until(sim.world.now() + 50 * MILLISECOND);
    (sim, send)
}

/// Shapers of 4 to 200 Mbit/s, each with the length of messages and the pause between them.
fn shapers() -> impl Iterator<Item = (Shape, usize, Micros)> {
    let shapes = [500_000, 2_000_000, 10_000_000, 25_000_000].map(|bytes_a_second| Shape {
        bytes_a_second,
        ..SHAPED
    });
    let loads = [(3000, 0), (20_000, 0), (20_000, 10), (120_000, 30)];
    (shapes.into_iter()).flat_map(move |it| loads.map(|(len, ms)| (it, len, ms * MILLISECOND)))
}

/// How long 3 MB take in messages that go one at a time, and how often a rail was called degraded.
fn time_for_messages(
    rails: fn(&mut Scenario),
    shape: Shape,
    len: usize,
    turns: bool,
) -> (Micros, u64) {
    let mut sim = Simulation::new(1, false, rails);
    let sickness = Sickness {
        len,
        window: 1,
        ..sim.world.scenario.sick.expect("it is a sick run")
    };
    sim.world.excuses.disturb(0, None);
    (sim.world.network.lock()).slow_down(shape, sim.world.rng.fork());
    (0..2).for_each(|node| sim.act(node, Action::Drain));
    for number in 0..3_000_000 / len {
        let deadline = sim.world.now() + 20 * SECOND;
        assert!(
            round(&mut sim, sickness, number * usize::from(turns), deadline),
            "a message is stuck"
        );
    }
    (sim.world.now(), sim.world.tally.get(Count::Degraded))
}

#[test]
fn two_equal_slow_rails_do_about_as_well_as_one_and_neither_is_degraded() {
    let one_rail = |scenario: &mut Scenario| {
        scenario.make_two_rails();
        scenario.drop_sick_rail();
    };
    for bytes_a_second in [12_500, 125_000, 500_000] {
        for (burst, len, turns) in [
            (0, 3000, false),
            (4 << 10, 3000, false),
            (4 << 10, 20_000, true),
            (128 << 10, 3000, true),
            (128 << 10, 20_000, false),
        ] {
            let shape = Shape {
                bytes_a_second,
                burst,
                queue: 4 * SECOND,
                ..SHAPED
            };
            let (alone, _) = time_for_messages(one_rail, shape, len, turns);
            let (both, degraded) = time_for_messages(Scenario::make_two_rails, shape, len, turns);
            assert!(
                9 * both <= 10 * alone && degraded == 0,
                "{both} µs against {alone}, and {degraded} verdicts: {len} bytes, {shape:?}"
            );
        }
    }
}

#[test]
fn a_spare_rail_that_goes_silent_is_named_within_three_seconds() {
    use crate::simulator::network::{
        Blockage,
        Flavour::{Rdma, Stream},
    };

    let with_two_standbys = |scenario: &mut Scenario| {
        scenario.make_two_rails();
        scenario.kit = &[(Rdma, 0), (Rdma, 1), (Stream, 2), (Stream, 3)];
    };
    let cases: [(fn(&mut Scenario), _); 3] = [
        (Scenario::make_two_rails, false),
        (with_two_standbys, false),
        (with_two_standbys, true),
    ];
    for (rails, is_busy) in cases {
        for onset in (0..8).map(|step| SECOND + step * 300 * MILLISECOND) {
            let mut sim = Simulation::new(onset, false, rails);
            sim.world.excuses.disturb(0, None);
            (0..2).for_each(|node| sim.act(node, Action::Drain));
            // Whether the best rail and the worst work then, at each end.
            let working_at = |sim: &mut Simulation, time| {
                while sim.world.now() < time {
                    if is_busy || sim.world.now() == 0 {
                        sim.act(
                            0,
                            Action::Send {
                                to: 1,
                                tag: 0,
                                len: 3000,
                            },
                        );
                    }
                    sim.run_until(sim.world.now() + 50 * MILLISECOND);
                }
                [0, 1].map(|n| {
                    let node = &mut sim.world.nodes[n];
                    let peer = node.peer_of(1 - n).expect("they have met");
                    let rails = node.worker().status(peer).expect("it is known").rails;
                    let ends = [&rails[0], &rails[rails.len() - 1]];
                    ends.map(|it| matches!(it.state, RailState::Active | RailState::Standby))
                })
            };
            assert_eq!(working_at(&mut sim, onset), [[true, true]; 2]);
            let last = sim.world.nodes[1].ports().end - 1;
            (sim.world.network.lock()).block(Blockage::total(last, true, 60 * SECOND));
            let left = working_at(&mut sim, onset + 3 * SECOND);
            assert_eq!(left, [[true, false]; 2], "from {onset}, busy: {is_busy}");
        }
    }
}

#[test]
fn a_full_rail_is_not_degraded_beside_an_equal_one_whose_burst_is_unspent() {
    for (seed, (shape, len, pause)) in (0..).zip(shapers()) {
        let (mut sim, send) = two_rails(seed, shape, len);
        sim.wake_up_lag = [50, 50, 300][seed as usize % 3];
        while sim.world.now() < 4 * SECOND {
            send(&mut sim);
            sim.run_until(sim.world.now() + pause);
            assert!(all_rails_are_active(&mut sim), "{len} bytes, {shape:?}");
        }
    }
}

#[test]
fn a_slow_rail_behind_a_shaper_is_degraded_until_it_is_as_fast_as_the_other() {
    for (seed, (sound, len, pause)) in (0..).zip(shapers()) {
        let (mut sim, send) = two_rails(seed, sound, len);
        let slow = Shape {
            bytes_a_second: sound.bytes_a_second / 20,
            ..sound
        };
        for (shape, is_sound) in [(slow, false), (sound, true)] {
            sim.world.network.lock().reshape(0, shape);
            let deadline = sim.world.now() + 2 * RETURN;
            while all_rails_are_active(&mut sim) != is_sound {
                assert!(sim.world.now() < deadline, "{len} bytes, {shape:?}");
                send(&mut sim);
                sim.run_until(sim.world.now() + pause);
            }
        }
    }
}
