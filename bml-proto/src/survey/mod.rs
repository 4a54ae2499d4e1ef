//! Plans the measurement of a whole job's ports, and judges what comes back. It is the mind of
//! `bml check`, and is here so that the simulator runs it too.
//!
//! A first pass tests every port against a few others. A rail that then looks bad gets a second
//! chance, and after that long tests. Only what shows each time is held against it. So a healthy job is
//! done in one pass, and a busy moment costs little and blames nothing.

mod history;
mod references;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::history::History;
pub use self::history::bits;
use self::references::References;
pub use self::schedule::Member;
use self::schedule::{Pair, Schedule};
use crate::blame::{Degraded, Finding, Observation, Port, blame};
use crate::measurement::{Effort, Figures, Measurement};
use crate::trouble::Trouble;

const MOST_PASSES: u32 = 5;

/// What one rank is to do in a step. All the orders of a step are carried out at the same time.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The ranks to measure.
    pub tests: Vec<(u32, Effort)>,
    /// Every other peer in use gets [`Effort::Watch`].
    pub watches: bool,
}

/// What a rank has to say once it has done so.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    /// By the peer's rank.
    pub measurements: Vec<(u32, Vec<Measurement>)>,
    /// For how long it has run since its last answer, and waited for a core, in any unit.
    pub run_and_wait: [u64; 2],
}

/// The orders of one step, by rank.
pub type Step = BTreeMap<u32, Order>;

/// What was measured on a port.
#[derive(Debug, Clone)]
pub struct PortFigures<'a> {
    /// The port.
    pub port: Port<'a>,
    /// What the rail is made for, in megabits a second.
    pub nominal_speed: u32,
    /// Those of its best rail, since the others may show their far ends.
    pub figures: Option<Figures>,
}

/// Gives out steps, and takes in the answers to each before the next.
pub struct Survey {
    members: Vec<Member>,
    schedule: Schedule,
    /// `None` ends a pass.
    steps: VecDeque<Option<Step>>,
    passes: u32,
    /// This pass tests every pair, so its rates can be compared with each other.
    is_whole: bool,
    /// Each with a rank on its host.
    ports: Vec<(u32, String)>,
    port_ids: FxHashMap<String, FxHashMap<String, usize>>,
    /// By the ids of the two ports, the lower first.
    rails: FxHashMap<[usize; 2], History>,
    /// Each rank's run and wait in this pass.
    times: BTreeMap<u32, [u64; 2]>,
}

fn step(tests: impl IntoIterator<Item = (Pair, Effort)>) -> Step {
    let mut step = Step::new();
    for ((rank, peer), effort) in tests {
        step.entry(rank).or_default().tests.push((peer, effort));
    }
    step
}

impl Survey {
    /// `members` has each rank in its place.
    pub fn new(members: Vec<Member>) -> Self {
        let mut survey = Self {
            schedule: Schedule::new(&members),
            members,
            steps: VecDeque::new(),
            passes: 0,
            is_whole: true,
            ports: Vec::new(),
            port_ids: FxHashMap::default(),
            rails: FxHashMap::default(),
            times: BTreeMap::new(),
        };
        let Schedule {
            within_hosts,
            rounds,
        } = &survey.schedule;
        // All dead rails are waited for together, and not in each round.
        let pairs = (rounds.iter().flatten()).chain(within_hosts.iter().map(|it| &it.0));
        let first = survey.watch(step(pairs.map(|pair| (*pair, Effort::Connect))));
        let effort = |is_first| {
            if is_first {
                Effort::Normal
            } else {
                Effort::Brief
            }
        };
        let neighbours = step(within_hosts.iter().map(|it| (it.0, effort(it.1))));
        survey.steps.extend([Some(first), Some(neighbours)]);
        survey.plan_pass(|_| Some(Effort::Normal));
        survey
    }

    fn watch(&self, mut step: Step) -> Step {
        (0..self.members.len() as u32)
            .for_each(|rank| step.entry(rank).or_default().watches = true);
        step
    }

    /// Queues the rounds between hosts, for the pairs that are given an effort.
    fn plan_pass(&mut self, effort: impl Fn(Pair) -> Option<Effort>) {
        let mut testers = Step::new();
        for round in &self.schedule.rounds {
            let tests = Vec::from_iter(round.iter().filter_map(|it| Some((*it, effort(*it)?))));
            testers.extend(
                tests
                    .iter()
                    .flat_map(|((a, b), _)| [a, b].map(|it| (*it, Order::default()))),
            );
            self.steps.push_back(Some(step(tests)));
        }
        // An empty order fetches the times of those that only answered.
        self.steps.extend([Some(testers), None]);
    }

    /// The next step, until the survey is over.
    pub fn next_step(&mut self) -> Option<Step> {
        loop {
            match self.steps.pop_front()? {
                Some(step) if step.is_empty() => {}
                Some(step) => return Some(step),
                None => self.end_pass(),
            }
        }
    }

    fn port(&mut self, rank: u32, module: &str) -> usize {
        let host = &self.members[rank as usize].host;
        if let Some(id) = self.port_ids.get(host).and_then(|it| it.get(module)) {
            return *id;
        }
        let modules = self.port_ids.entry(host.clone()).or_default();
        modules.insert(module.to_owned(), self.ports.len());
        self.ports.push((rank, module.to_owned()));
        self.ports.len() - 1
    }

    /// Takes in a rank's answer to its order.
    pub fn record(&mut self, rank: u32, answer: Answer) {
        let times = self.times.entry(rank).or_default();
        *times = [0, 1].map(|it| times[it].saturating_add(answer.run_and_wait[it]));
        let size = self.members.len() as u32;
        for (peer, measurements) in answer.measurements {
            for measurement in measurements.into_iter().filter(|_| rank.max(peer) < size) {
                let local = self.port(rank, &measurement.local);
                let remote = self.port(peer, &measurement.remote);
                let history = self.rails.entry([local.min(remote), local.max(remote)]);
                history.or_default().add((rank, peer), measurement);
            }
        }
    }

    fn end_pass(&mut self) {
        self.compare();
        self.passes += 1;
        let mut doubted = BTreeMap::new();
        for rail in self.rails.values().filter(|it| it.is_in_doubt()) {
            let is_brief = self.passes == 1 && !rail.may_be_lossy();
            let effort = if is_brief {
                Effort::Normal
            } else {
                Effort::Long
            };
            if let Some(known) = rail.testers.map(|it| doubted.entry(it).or_insert(effort)) {
                *known = effort.max(*known);
            }
        }
        if doubted.is_empty() || self.passes == MOST_PASSES {
            return self.steps.push_back(Some(self.watch(Step::new())));
        }
        // A rate proves something only beside others that were taken under the same load.
        let everyone = self.passes > 1 && self.rails.values().any(History::may_be_slow);
        self.is_whole = everyone;
        let effort = |pair: Pair| doubted.get(&pair).copied();
        let neighbours = self.schedule.within_hosts.iter();
        let neighbours = step(neighbours.filter_map(|it| Some((it.0, effort(it.0)?))));
        self.steps.push_back(Some(neighbours));
        self.plan_pass(|pair| effort(pair).or(everyone.then_some(Effort::Long)));
    }

    /// Holds each rate of this pass against its like. Within a host a rate shows only how busy that is.
    fn compare(&mut self) {
        let mut references = References::default();
        for (ends, rail) in self.rails.iter().filter(|(_, it)| !it.is_within_host) {
            for (port, rate) in ends.iter().filter_map(|it| Some((*it, rail.latest_rate?))) {
                references.add((&self.ports[port].1, rail.nominal_speed), port, rate);
            }
        }
        let reference = references.finish();
        // How many thousandths of the time that a rank ran it took to get that.
        let stretch = |[run, wait]: [u64; 2]| 1000 + wait.min(1 << 50) * 1000 / run.max(1);
        let times = std::mem::take(&mut self.times).into_iter();
        let stretches = BTreeMap::from_iter(times.map(|(rank, it)| (rank, stretch(it))));
        let of_pair = |(a, b): Pair| {
            [a, b]
                .iter()
                .filter_map(|it| stretches.get(it).copied())
                .max()
        };
        let tested = self.rails.values().filter(|it| it.latest_rate.is_some());
        let mut all = Vec::from_iter(tested.filter_map(|it| of_pair(it.testers?)));
        all.sort_unstable();
        let usual = all.get(all.len() / 4).copied().unwrap_or(1000);
        let is_long = self.is_whole && self.passes > 0;
        for (ends, rail) in &mut self.rails {
            let handicap = rail.testers.and_then(of_pair).unwrap_or(usual);
            let like = match rail.is_within_host {
                true => 0,
                false => {
                    let [a, b] = ends.map(|it| reference(&self.ports[it].1, rail.nominal_speed));
                    // A rail is only as fast as its slower port.
                    a.min(b)
                }
            };
            rail.end_pass(
                self.is_whole.then_some(like),
                is_long.then(|| handicap.saturating_mul(1000) / usual),
            );
        }
    }

    fn name(&self, port: usize) -> Port<'_> {
        let (rank, module) = &self.ports[port];
        let host = &self.members[*rank as usize].host;
        Port { host, module }
    }

    /// The ports to blame, by what it has found and by `others`.
    pub fn degraded(&self, others: &[Observation<'_>]) -> Vec<Degraded> {
        let mut troubles = Vec::<([usize; 2], Trouble)>::new();
        for (&[a, b], rail) in &self.rails {
            troubles.extend(rail.troubles().into_iter().map(|(ranks, trouble)| {
                // `End` is as its observer saw it.
                let host = ranks.map(|(rank, _)| self.members[rank as usize].host.as_str());
                let is_reversed = host.is_some_and(|it| it != self.name(a).host);
                (if is_reversed { [b, a] } else { [a, b] }, trouble)
            }));
        }
        let observe = |[local, remote]: [usize; 2], finding| Observation {
            local: self.name(local),
            remote: Some(self.name(remote)),
            finding,
        };
        let working = self.rails.iter().map(|(ends, rail)| match rail.is_sound() {
            true => observe(*ends, Finding::Sound),
            false => observe(*ends, Finding::Answers),
        });
        let bad = (troubles.iter()).map(|(ends, it)| observe(*ends, Finding::Trouble(it)));
        blame(working.chain(bad).chain(others.iter().copied()))
    }

    /// Every port that has a rail, sorted.
    pub fn ports(&self) -> Vec<PortFigures<'_>> {
        let merit = |it: &History| {
            let figures = it
                .figures
                .map(|it| (it.lost == 0, it.rates[0].min(it.rates[1])));
            (!it.is_within_host, figures, it.nominal_speed)
        };
        let mut best = BTreeMap::<Port<'_>, &History>::new();
        for (ends, rail) in &self.rails {
            for port in ends {
                let known = best.entry(self.name(*port)).or_insert(rail);
                *known = std::cmp::max_by_key(*known, rail, |it| merit(it));
            }
        }
        let describe = |(port, rail): (_, &History)| PortFigures {
            port,
            nominal_speed: rail.nominal_speed,
            figures: rail.figures,
        };
        best.into_iter().map(describe).collect()
    }
}
