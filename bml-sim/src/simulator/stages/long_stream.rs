//! With no fault, one node has atomics unanswered for longer than the peer timeout. Then their
//! target leaves, which the stream must not hold up.

use crate::simulator::agenda::{Action, Task};
use crate::simulator::clock::{MILLISECOND, Micros, SECOND};
use crate::simulator::random::pick;
use crate::simulator::scenario::Scenario;
use crate::simulator::simulation::Simulation;
use crate::simulator::tally::Count;

/// Slow programs make a long stream of few operations.
const LAG: Micros = 8 * MILLISECOND;
/// Many round trips, and less than any close timeout.
const LEAVING: Micros = 400 * MILLISECOND;

pub fn suits(scenario: &Scenario) -> bool {
    scenario.short_peer_timeout && !scenario.uneven && scenario.roaming.is_none()
}

pub fn run(sim: &mut Simulation) {
    let lag = std::mem::replace(&mut sim.wake_up_lag, LAG);
    let timeout = sim.world.nodes[0].worker().settings().peer_timeout;
    let end = timeout.as_micros() as Micros + SECOND / 4;
    let counter = sim.app.accesses().add_counter(&mut sim.world, 1);
    for _ in 0..sim.world.rng.usize(1..=3) {
        sim.act(0, Action::Access(counter, Task::Stream(end + 2 * LEAVING)));
    }
    sim.run_until(end);
    require!(Completion, !sim.app.all_ended(), "the stream has stopped");
    sim.world.tally.note(Count::StreamRun);
    let leaving = pick(&mut sim.world.rng, &[Action::Close, Action::Remove(0)]);
    sim.act(1, leaving);
    sim.run_until(end + LEAVING);
    require!(
        Completion,
        sim.app.calls().all_returned(),
        "a stream of atomics holds up its target's {leaving:?}"
    );
    sim.wake_up_lag = lag;
}
