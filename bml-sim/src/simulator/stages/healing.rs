//! The second half of a run: with the faults over, everything has to come right.

use super::rest::{self, TIMEOUT};
use crate::simulator::agenda::Action;
use crate::simulator::checks;
use crate::simulator::node::Node;
use crate::simulator::simulation::Simulation;

/// Each end may have to learn from an error that the other has ended the channel.
const MOST_REUNIONS: usize = 4;

pub fn run(sim: &mut Simulation) {
    trace!(sim.world.clock, "the faults are over");
    each_open(sim, |sim, n| sim.act(n, Action::Drain));
    finish_traffic(sim);
    let pairs = pairs_in_use(sim);
    reunite(sim, &pairs);
    let world = &sim.world;
    world.ledger.check_confirmed(|n| world.nodes[n].is_open());
    world.ledger.check_order(&world.excuses);
    rest::run(sim, &pairs);
    // What a killed peer sent last may have been matched only during the rest.
    wait_until(sim, "an operation", |sim| sim.app.all_ended());
    each_open(sim, check_released);
    close_all(sim);
    sim.app.transfers().check_untouched();
    sim.app.accesses().check_outcome(&mut sim.world);
}

fn each_open(sim: &mut Simulation, mut visit: impl FnMut(&mut Simulation, usize)) {
    for n in 0..sim.world.nodes.len() {
        if sim.world.nodes[n].is_open() {
            visit(sim, n);
        }
    }
}

fn wait_until(sim: &mut Simulation, what: &str, done: impl Fn(&mut Simulation) -> bool) {
    let deadline = sim.world.now() + TIMEOUT;
    while !done(sim) {
        require!(
            Completion,
            sim.step(deadline),
            "{what} did not end: {}",
            describe_hang(sim)
        );
    }
}

fn describe_hang(sim: &mut Simulation) -> String {
    let mut text = format!("message {:?} is missing", sim.world.missing_message());
    for (n, node) in sim.world.nodes.iter_mut().enumerate() {
        if node.is_alive() {
            let mut operations = node.worker().describe_unfinished();
            operations.truncate(3);
            text += &format!("; n{n} has {operations:?} and {:?}", sim.app.calls().of(n));
        }
    }
    text
}

fn calls_have_returned(sim: &mut Simulation) -> bool {
    sim.world.agenda.is_empty() && sim.app.calls().all_returned()
}

/// The flushes come last, since they would restart a channel that had wrongly stopped.
fn finish_traffic(sim: &mut Simulation) {
    wait_until(sim, "the traffic", |sim| {
        sim.world.missing_message().is_none() && calls_have_returned(sim)
    });
    each_open(sim, |sim, n| {
        for to in 0..sim.world.nodes.len() {
            if !sim.world.ledger.scope(n, to).is_empty() {
                sim.act(n, Action::Flush(to));
            }
        }
    });
    wait_until(sim, "flushing", calls_have_returned);
    for (n, receive) in sim.app.transfers().open_receives() {
        if sim.world.nodes[n].worker().cancel(receive) {
            // Any action makes the program take the completion.
            sim.act(n, Action::Drain);
        }
    }
    wait_until(sim, "an operation", |sim| sim.app.all_ended());
}

/// The pairs that have had to do with each other, and can again.
fn pairs_in_use(sim: &Simulation) -> Vec<(usize, usize)> {
    let world = &sim.world;
    let open = || (0..world.nodes.len()).filter(|n| world.nodes[*n].is_open());
    let pairs = open().flat_map(|a| open().map(move |b| (a, b)));
    pairs
        .filter(|&(a, b)| a < b && sim.app.have_met(a, b) && !world.excuses.pair(a, b).unreachable)
        .collect()
}

/// Whatever became of a pair's channel, adding each other again must give one that works.
fn reunite(sim: &mut Simulation, pairs: &[(usize, usize)]) {
    let mut apart = pairs.to_vec();
    for _ in 0..MOST_REUNIONS {
        let directions = || apart.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
        directions().for_each(|(from, to)| sim.act(from, Action::Add(to)));
        let first = sim.world.ledger.next_id();
        directions().for_each(|(from, to)| sim.act(from, Action::Send { to, tag: 0, len: 8 }));
        finish_traffic(sim);
        let (ledger, mut sent) = (&sim.world.ledger, (first..).step_by(2));
        let both_arrived = |id| ledger.is_delivered(id) && ledger.is_delivered(id + 1);
        apart.retain(|_| !sent.next().is_some_and(both_arrived));
        if apart.is_empty() {
            return;
        }
        // If both ends have moved, neither old card need lead anywhere.
        for &(a, b) in &apart {
            let nodes = &mut sim.world.nodes;
            if nodes[a].has_moved && nodes[b].has_moved {
                [a, b].into_iter().for_each(|n| nodes[n].renew_card());
            }
        }
    }
    require!(Completion, false, "{apart:?} cannot reach each other again");
}

/// Once the program has removed its memory, no registration may be left.
fn check_released(sim: &mut Simulation, n: usize) {
    checks::bounds(&mut sim.world, n);
    sim.app.accesses().revoke_all(&mut sim.world, n);
    let node = &mut sim.world.nodes[n];
    let worker = node.worker();
    let starts = worker.lasting_memory().map(|it| it.span.start().addr());
    for start in starts.collect::<Vec<_>>() {
        worker.remove_memory(start);
    }
    let ports = &sim.world.network.lock().ports[node.ports()];
    let leaked: usize = ports.iter().map(|port| port.registrations.count()).sum();
    require!(NoLeak, leaked == 0, "n{n} still has {leaked} registrations");
}

fn close_all(sim: &mut Simulation) {
    trace!(sim.world.clock, "everyone closes");
    each_open(sim, |sim, n| {
        let later = sim.world.now() + sim.world.rng.u64(..200);
        sim.run_until(later);
        sim.act(n, Action::Close);
    });
    wait_until(sim, "closing", |sim| {
        !sim.world.nodes.iter().any(Node::is_alive)
    });
    let left = sim.world.network.lock().open_ends().count();
    require!(
        Wiring,
        left == 0,
        "{left} connections outlived their endpoints"
    );
}
