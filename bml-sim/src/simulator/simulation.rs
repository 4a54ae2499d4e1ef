//! The event loop. An endpoint runs only when a real one would be woken, so a lost wake-up is a
//! hang, and a busy loop is a run that does not sleep.

use std::time::Duration;

use bml_proto::Rest;

use super::agenda::{Action, Plan};
use super::application::Application;
use super::checks;
use super::clock::{MILLISECOND, Micros};
use super::injector::Injector;
use super::preemption;
use super::random::{one_in, pick};
use super::roaming;
use super::scenario::Scenario;
use super::tally::Count;
use super::world::World;

/// Polls in a row that may find nothing and still be told not to sleep.
const MOST_IDLE_POLLS: u32 = 16;
const MOST_WAKE_UPS: u64 = 200_000;

pub struct Simulation {
    // Dropped before `app`, whose buffers the workers point to.
    pub world: World,
    pub app: Application,
    pub injector: Injector,
    /// The most that the scheduler takes to run a woken endpoint.
    pub wake_up_lag: Micros,
}

impl Simulation {
    pub fn new(seed: u64, traced: bool, adjust: fn(&mut Scenario)) -> Self {
        let mut world = World::new(seed, traced, adjust);
        // A run that is timed against its twin needs the same scheduler.
        let lags: &[_] = match world.scenario.sick {
            Some(_) => &[50],
            None => &[0, 50, 50, 2 * MILLISECOND],
        };
        Self {
            app: Application::new(&mut world),
            injector: Injector::default(),
            wake_up_lag: pick(&mut world.rng, lags),
            world,
        }
    }

    /// Has a node's program do something now.
    pub fn act(&mut self, n: usize, action: Action) {
        self.app.act(&mut self.world, n, action);
    }

    pub fn run_until(&mut self, time: Micros) {
        while self.step(time) {}
    }

    /// Does the next thing that is due by `limit`. If there is none, moves the clock there and
    /// returns false.
    pub fn step(&mut self, limit: Micros) -> bool {
        let nodes = self.world.nodes.iter().enumerate();
        let run = (nodes.filter_map(|(n, node)| Some((node.next_run()?, n)))).min();
        let plan = self.world.agenda.first_time();
        let next = plan.into_iter().chain(run.map(|(at, _)| at)).min();
        let next = next.filter(|at| *at <= limit);
        if self.world.network.lock().run_until(next.unwrap_or(limit)) {
            self.handle_network();
            return true;
        }
        if next.is_none() {
            return false;
        }
        match run.filter(|_| plan != next) {
            Some((_, n)) => self.wake(n),
            None => match self.world.agenda.take_first().expect("a plan is due") {
                Plan::Act(n, action) => self.act(n, action),
                Plan::Inject(fault) => self.injector.inject(&mut self.world, &mut self.app, fault),
            },
        }
        true
    }

    /// Schedules the nodes that packets have woken, and the fault of a trap that one has sprung.
    fn handle_network(&mut self) {
        let mut net = self.world.network.lock();
        let (woken, sprung) = (net.take_woken(), net.traps.take_sprung());
        drop(net);
        for n in woken {
            let at = self.world.now() + self.world.rng.u64(..=self.wake_up_lag);
            self.world.nodes[n].wake_by(at);
        }
        if let Some((phase, end)) = sprung {
            self.injector.spring(&mut self.world, phase, end);
        }
    }

    /// What a progress thread does between two sleeps.
    fn wake(&mut self, n: usize) {
        self.world.tally.note(Count::WakeUp);
        let wake_ups = self.world.tally.get(Count::WakeUp);
        require!(Rest, wake_ups < MOST_WAKE_UPS, "the run does not end");
        preemption::finish_flush(&self.world, n);
        self.app.spin(&mut self.world, n);
        let mut idle_polls = 0;
        loop {
            let preempted = preemption::draw(&mut self.world, n);
            let active = self.poll(n, preempted);
            self.app.observe(&mut self.world, n);
            if preempted {
                let time = self.injector.preemption(&mut self.world.rng);
                return preemption::stop(&mut self.world, n, time);
            }
            if !self.world.nodes[n].is_alive() {
                return;
            }
            match self.world.nodes[n].worker().prepare_wait() {
                Rest::Sleep(timeout) => return self.sleep(n, timeout),
                Rest::Ready => idle_polls = if active { 0 } else { idle_polls + 1 },
            }
            require!(
                Rest,
                idle_polls < MOST_IDLE_POLLS,
                "n{n} spins with nothing to do"
            );
        }
    }

    /// A full poll, sometimes after a fast one. True if either found something.
    fn poll(&mut self, n: usize, preempted: bool) -> bool {
        let world = &mut self.world;
        let readable = roaming::readable(world, n);
        let fast = one_in(&mut world.rng, 8) && !preempted;
        let worker = world.nodes[n].worker();
        let active = (fast && worker.poll_fast()) | worker.poll_full(readable);
        preemption::finish_poll(world, n);
        active
    }

    fn sleep(&mut self, n: usize, timeout: Option<Duration>) {
        let world = &mut self.world;
        let flushed = !world.nodes[n].worker().has_batch();
        require!(Completion, flushed, "n{n} sleeps with a batch unsent");
        world.network.lock().note_asleep(n);
        let start = world.now() + world.rng.u64(..=self.wake_up_lag);
        let timer = timeout.map(|time| start + time.as_nanos().div_ceil(1000) as Micros);
        let deadline = timer.into_iter().chain(self.app.deadline(n)).min();
        world.nodes[n].sleep_until(deadline);
        if one_in(&mut world.rng, 64) || world.scenario.tight_memory.is_some() {
            checks::bounds(world, n);
        }
    }
}
