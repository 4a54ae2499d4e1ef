//! Takes all of a process's endpoints through a drain, one request at a time.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bml_host::Descriptor;
use bml_proto::DrainProgress;

use super::decision::{self, Verdict};
use super::member::Member;
use super::order::{DrainOrder, DrainReport, DrainStanding, DrainStep};
use crate::endpoint::drain;
use crate::runtime::{Guard, after};

#[derive(Default)]
pub(super) struct Drainer {
    run: Option<Run>,
}

/// One command's work in this process.
struct Run {
    id: u64,
    decision: Descriptor,
    expires: Option<Instant>,
    /// Whether the drain is kept, once that is known.
    outcome: Option<bool>,
    /// Those of the interface that the order names.
    addresses: Vec<IpAddr>,
    /// Those of its interface, if it names a `tcp` module.
    nearby: Vec<IpAddr>,
    /// The endpoints in which it is under way.
    begun: Vec<Arc<Member>>,
    report: DrainReport,
}

impl Drainer {
    /// Ends a run that has been decided. True while there is one, and this must be called again.
    pub fn tend(&mut self, members: &[Arc<Member>]) -> bool {
        self.run.take_if(|run| run.settle(members));
        self.run.is_some()
    }

    pub fn answer(
        &mut self,
        order: &DrainOrder,
        decision: Option<Descriptor>,
        members: &[Arc<Member>],
    ) -> DrainReport {
        self.tend(members);
        let report = |standing| DrainReport {
            standing,
            ..DrainReport::default()
        };
        let waiting = |text: &str| report(DrainStanding::Waiting(text.to_owned()));
        let refused = |text: &str| report(DrainStanding::Refused(text.to_owned()));
        let run = match (&mut self.run, order.step, decision) {
            (Some(run), DrainStep::Settle, _) if run.id == order.id => return waiting(BUSY),
            (_, DrainStep::Settle, _) => return DrainReport::default(),
            (Some(run), ..) if run.id == order.id && run.outcome.is_none() => run,
            (Some(_), ..) => return refused("another drain or undrain is under way; try again"),
            (None, DrainStep::Move, _) => return refused("it has called the drain off; try again"),
            (None, _, None) => return waiting("it has no free descriptor; raise its limit"),
            (None, _, Some(it)) if decision::read(&it) != Verdict::Open => {
                return refused("the command has ended");
            }
            (run, _, Some(decision)) => run.insert(Run {
                id: order.id,
                decision,
                expires: after(order.lease),
                outcome: None,
                addresses: drain::addresses_of(&order.name),
                nearby: order
                    .name
                    .strip_prefix("tcp:")
                    .map(drain::addresses_of)
                    .unwrap_or_default(),
                begun: Vec::new(),
                report: DrainReport::default(),
            }),
        };
        let each = members.iter().map(|member| {
            let standing = member.change(|worker| run.advance(order, member, worker));
            standing.unwrap_or_else(|| DrainStanding::Waiting(BUSY.to_owned()))
        });
        DrainReport {
            standing: each.max().unwrap_or_default(),
            ..run.report.clone()
        }
    }
}

const BUSY: &str = "it is held up inside a call, or is exiting; try again";

impl Run {
    fn advance(
        &mut self,
        order: &DrainOrder,
        member: &Arc<Member>,
        worker: &mut Guard<'_>,
    ) -> DrainStanding {
        if worker.is_shut() {
            return DrainStanding::Done;
        }
        if !self.begun.iter().any(|it| Arc::ptr_eq(it, member)) {
            extend(&mut self.report.choices, drain::choices(worker));
            let Ok(labels) = drain::resolve(worker, &order.name, &self.addresses) else {
                return DrainStanding::Done;
            };
            if let Err(standing) = self.begin(order, labels, worker) {
                return standing;
            }
            self.begun.push(Arc::clone(member));
        }
        if order.step == DrainStep::Move {
            worker.apply_drain();
        }
        // The program may be away, with no progress thread.
        worker.step();
        match worker.poll_drain() {
            DrainProgress::Done => DrainStanding::Done,
            DrainProgress::Waiting(error) => DrainStanding::Waiting(error.to_string()),
            DrainProgress::Refused(error) => DrainStanding::Refused(error.to_string()),
        }
    }

    fn begin(
        &mut self,
        order: &DrainOrder,
        labels: Vec<String>,
        worker: &mut Guard<'_>,
    ) -> Result<(), DrainStanding> {
        let (drained, undrains) = (worker.drained(None), order.step == DrainStep::Undrain);
        let begun = match order.step {
            _ if worker.is_closed() && undrains => return Err(DrainStanding::Done),
            _ if worker.is_closed() => Err("it is closing an endpoint; try again".to_owned()),
            DrainStep::Undrain => worker
                .begin_undrain(labels.clone())
                .map_err(|it| it.to_string()),
            DrainStep::Vet => {
                (worker.begin_drain(&order.name, labels.clone())).map_err(|it| it.to_string())
            }
            _ => {
                return Err(DrainStanding::Refused(
                    "it has opened a new endpoint; try again".to_owned(),
                ));
            }
        };
        begun.map_err(DrainStanding::Waiting)?;
        self.report.is_news |= labels.iter().any(|it| drained.contains(it) == undrains);
        extend(
            &mut self.report.neighbours,
            drain::neighbours(worker, &labels, &self.nearby),
        );
        extend(&mut self.report.modules, labels);
        Ok(())
    }

    /// True once it is decided, and every endpoint has acted on that.
    fn settle(&mut self, members: &[Arc<Member>]) -> bool {
        let has_expired = self.expires.is_some_and(|at| at <= Instant::now());
        self.outcome = self.outcome.or(match decision::read(&self.decision) {
            Verdict::Open if !has_expired => None,
            verdict => Some(verdict == Verdict::Committed),
        });
        let Some(keep) = self.outcome else {
            return false;
        };
        self.begun.retain(|member| {
            members.iter().any(|it| Arc::ptr_eq(it, member))
                && member.change(|worker| worker.end_drain(keep)).is_none()
        });
        self.begun.is_empty()
    }
}

fn extend(list: &mut Vec<String>, more: Vec<String>) {
    list.extend(more);
    list.sort_unstable();
    list.dedup();
}
