//! A run from start to end: traffic under faults, over slow links or beside a sick rail,
//! and then a healed network,
//! on which everything must complete and the endpoints must fall asleep.

mod drains;
mod first_contact;
mod healing;
mod long_stream;
mod rest;
mod sick_rail;
mod slow_links;

use super::random::one_in;
use super::scenario::Scenario;
use super::simulation::Simulation;
use super::tally::Tally;

/// Panics if an invariant is violated.
pub fn run(seed: u64, traced: bool) -> Tally {
    let mut sim = Simulation::new(seed, traced, |_| ());
    let scenario = &sim.world.scenario;
    match (scenario.slow, scenario.sick, scenario.obstacle) {
        (Some(shape), ..) => slow_links::run(&mut sim, shape),
        (_, Some(sickness), _) => {
            let twin = Simulation::new(seed, false, Scenario::drop_sick_rail);
            sick_rail::run(&mut sim, twin, sickness);
        }
        (.., Some(obstacle)) => first_contact::run(&mut sim, obstacle),
        _ if long_stream::suits(scenario) && one_in(&mut sim.world.rng, 14) => {
            long_stream::run(&mut sim)
        }
        _ => run_faults(&mut sim),
    }
    healing::run(&mut sim);
    sim.world.into_tally()
}

fn run_faults(sim: &mut Simulation) {
    let span = sim.app.plan_traffic(&mut sim.world);
    sim.injector.plan(&mut sim.world, span);
    // Faults and calls plan further ones, so the end keeps moving.
    while !sim.world.agenda.is_empty() || sim.world.now() < sim.injector.calm_at() {
        let last_plan = sim.world.agenda.last_time().unwrap_or(0);
        sim.run_until(last_plan.max(sim.injector.calm_at()));
    }
    sim.world.network.lock().traps.disarm();
}
