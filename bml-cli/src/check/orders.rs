//! Takes the job through a survey of its ports. Rank 0 gives the orders, and at last the verdict.

use std::collections::BTreeSet;

use anyhow::Result;
use bml::survey::{Answer, Order, Survey};
use bml::{Effort, Job};
use serde::{Deserialize, Serialize};

use super::gather;
use super::report::Route;

#[derive(Serialize, Deserialize)]
enum Instruction {
    Measure(Order),
    /// With the job's failure, if it failed.
    Leave(Option<String>),
}

/// On rank 0. It ends early if a rank fails, and gives the errors.
pub fn conduct(job: &Job, routes: &[Route], survey: &mut Survey) -> Vec<String> {
    let (mut own, mut errors) = (Surveyor::new(job, routes), Vec::new());
    let seen_here = |error| format!("{error} (seen by rank 0)");
    while errors.is_empty()
        && let Some(mut step) = survey.next_step()
    {
        let order = step.remove(&0);
        step.retain(|rank, order| {
            let sent = gather::send(job, *rank, &Instruction::Measure(std::mem::take(order)));
            sent.map_err(|error| errors.push(seen_here(error))).is_ok()
        });
        let expected = Vec::from_iter(step.into_keys().map(|it| (it, gather::expect(job, it))));
        let first = order.map(|order| (0, own.carry_out(&order)));
        let others = (expected.into_iter())
            .map(|(rank, receive)| (rank, receive().unwrap_or_else(|it| Err(seen_here(it)))));
        for (rank, answer) in first.into_iter().chain(others) {
            match answer {
                Ok(answer) => survey.record(rank, answer),
                Err(error) => errors.push(error),
            }
        }
    }
    errors
}

/// On rank 0. A rank that cannot be told has failed already.
pub fn dismiss(job: &Job, failure: Option<String>) {
    let leave = Instruction::Leave(failure);
    (1..job.size()).for_each(|rank| _ = gather::send(job, rank, &leave));
}

/// On the other ranks. Gives the job's failure, if it failed.
pub fn obey(job: &Job, routes: &[Route]) -> Result<Option<String>> {
    let mut surveyor = Surveyor::new(job, routes);
    loop {
        match gather::expect(job, 0)()? {
            Instruction::Measure(order) => gather::send(job, 0, &surveyor.carry_out(&order))?,
            Instruction::Leave(failure) => return Ok(failure),
        }
    }
}

struct Surveyor<'a> {
    job: &'a Job,
    /// The ranks that it has talked to.
    peers: BTreeSet<u32>,
    /// As of its last answer.
    times: [u64; 2],
}

impl<'a> Surveyor<'a> {
    fn new(job: &'a Job, routes: &[Route]) -> Self {
        let own = routes.iter().filter(|it| it.from == job.rank());
        let in_use = own.filter(|it| it.rails.iter().any(|rail| rail.state != "idle"));
        let peers = in_use.map(|it| it.to).collect();
        let times = run_and_wait().unwrap_or_default();
        Self { job, peers, times }
    }

    fn carry_out(&mut self, order: &Order) -> Result<Answer, String> {
        let job = self.job;
        let mut tests = order.tests.clone();
        if order.watches {
            let others =
                (self.peers.iter()).filter(|rank| order.tests.iter().all(|it| it.0 != **rank));
            tests.extend(others.map(|rank| (*rank, Effort::Watch)));
        }
        self.peers.extend(order.tests.iter().map(|it| it.0));
        let peers = Vec::from_iter(tests.iter().map(|(rank, it)| (job.peer(*rank), *it)));
        let results = (job.measure(&peers))
            .map_err(|error| format!("{error} (seen by rank {})", job.rank()))?;
        let mut measurements = Vec::from_iter(tests.iter().map(|it| it.0).zip(results));
        measurements.retain(|(_, rails)| !rails.is_empty());
        let before = std::mem::replace(&mut self.times, run_and_wait().unwrap_or_default());
        Ok(Answer {
            measurements,
            run_and_wait: [0, 1].map(|it| self.times[it].saturating_sub(before[it])),
        })
    }
}

/// The nanoseconds for which this thread has run, and waited for a core.
fn run_and_wait() -> Option<[u64; 2]> {
    let text = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    let mut numbers = text.split_whitespace().map(|it| it.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}
