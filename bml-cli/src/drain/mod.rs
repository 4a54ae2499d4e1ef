//! `bml drain` and `bml undrain`: takes every process in this network namespace through the steps
//! together, and then makes one decision for all.

mod interfaces;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bml::control::{
    self, Answer, Decision, DrainOrder, DrainReport, DrainStanding, DrainStep, Reply, Request,
    Silence, Socket,
};
use bml::mca_params::escape;

use self::interfaces::{exists, master_of, warn_of_a_shared_subnet};
use crate::args;
use crate::failure::Usage;
use crate::output;

const POLL_PERIOD: Duration = Duration::from_millis(5);
/// However little of a step's time is left, a process gets this long to answer.
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// The decision is made no later than this before the processes would stop waiting for it.
const MARGIN: Duration = Duration::from_secs(5);
/// Many ranks usually give the same reason.
const MOST_REASONS: usize = 4;

pub fn drain(args: &args::Drain) -> Result<()> {
    let (began, name) = (Instant::now(), &args.target.module);
    let (mut host, decision) = (Host::find(&args.target)?, open_decision()?);
    let mut tally = host.step(DrainStep::Vet, Some(&decision));
    if tally.reasons.is_empty() && !args.dry_run {
        tally = host.step(DrainStep::Move, Some(&decision));
    }
    if began.elapsed() + MARGIN > host.order.lease {
        tally
            .reasons
            .push("this command was held up for too long; try again".to_owned());
    }
    match tally.reasons.is_empty() && !args.dry_run {
        true => decision.commit().context("cannot record the decision")?,
        false => drop(decision),
    }
    host.settle();
    if !tally.reasons.is_empty() && !tally.is_news && !tally.modules.is_empty() {
        bail!(
            "{name} was drained before, but it is not safe to take it down now{}",
            tally.list_reasons()
        );
    } else if !tally.reasons.is_empty() {
        bail!(
            "{name} was not drained, and nothing has changed{}",
            tally.list_reasons()
        );
    }
    if tally.modules.is_empty() {
        return tally.explain_absence(name, "drain", host.has_skipped);
    }
    let (what, whom) = (tally.subject(), processes(tally.processes));
    (tally.modules.iter()).for_each(|it| _ = warn_of_a_shared_subnet(it));
    for other in &tally.neighbours {
        output::note(&format!(
            "bml: warning: {other} is on the same interface, and stays in use; drain it too before \
             you take that down, or give the interface's name\n"
        ));
    }
    output::print(match (args.dry_run, tally.is_news) {
        (_, false) => format!("{what} drained already, in {whom}.\n"),
        (true, _) => format!(
            "{} can be drained: every peer of {whom} has another path.\n",
            tally.names()
        ),
        _ => format!("{what} drained in {whom}. Jobs that start from now on will use it.\n"),
    })
}

pub fn undrain(args: &args::Undrain) -> Result<()> {
    let (mut host, decision) = (Host::find(args)?, open_decision()?);
    let tally = host.step(DrainStep::Undrain, Some(&decision));
    drop(decision);
    host.settle();
    if !tally.reasons.is_empty() {
        bail!(
            "{} is not back in use everywhere{}",
            args.module,
            tally.list_reasons()
        );
    }
    if tally.modules.is_empty() {
        return tally.explain_absence(&args.module, "undrain", host.has_skipped);
    }
    let (what, whom) = (tally.subject(), processes(tally.processes));
    output::print(match tally.is_news {
        true => format!("{what} back in use in {whom}.\n"),
        false => format!("{what} not drained in any process, so nothing has changed.\n"),
    })
}

fn open_decision() -> Result<Decision> {
    Decision::new().context("cannot make the file in which the decision is recorded")
}

fn who(answer: &Answer) -> String {
    (answer.pid).map_or("a process".to_owned(), |pid| format!("process {pid}"))
}

fn processes(count: usize) -> String {
    format!("{count} process{}", if count == 1 { "" } else { "es" })
}

/// The processes that take part.
struct Host {
    sockets: Vec<Socket>,
    order: DrainOrder,
    timeout: Duration,
    skips_silent: bool,
    has_skipped: bool,
}

impl Host {
    fn find(args: &args::Undrain) -> Result<Self> {
        Ok(Self {
            sockets: control::sockets().context("cannot list the bml processes")?,
            order: DrainOrder {
                id: u64::from_ne_bytes(bml_host::random()?),
                name: args.module.clone(),
                step: DrainStep::Vet,
                lease: 2 * (args.timeout + ANSWER_TIME + MARGIN),
            },
            timeout: args.timeout,
            skips_silent: args.skip_silent,
            has_skipped: false,
        })
    }

    /// Repeats the order until all are done, or its time is up. A drain also ends at the first refusal.
    fn step(&mut self, step: DrainStep, decision: Option<&Decision>) -> Tally {
        self.order.step = step;
        let (request, deadline) = (
            Request::Drain(self.order.clone()),
            Instant::now() + self.timeout,
        );
        loop {
            let time = deadline
                .saturating_duration_since(Instant::now())
                .max(ANSWER_TIME);
            let attachment = decision.map(Decision::attachment);
            let mut answers = control::ask_with(&self.sockets, &request, attachment, time);
            self.leave_out(&mut answers);
            self.sockets = answers.iter().map(|it| it.socket).collect();
            let tally = Tally::of(&answers);
            let is_hopeless = tally.is_refused && matches!(step, DrainStep::Vet | DrainStep::Move);
            if !tally.is_waiting || is_hopeless || Instant::now() >= deadline {
                return tally;
            }
            std::thread::sleep(POLL_PERIOD);
        }
    }

    /// Drops the processes that the command may go on without, and says so. Other users' are no
    /// concern of a user who has some too, but root must know that the port is free.
    fn leave_out(&mut self, answers: &mut Vec<Answer>) {
        let is_strange = |it: &Answer| it.reply == Err(Silence::Forbidden);
        if !rustix::process::geteuid().is_root() && !answers.iter().all(is_strange) {
            let strangers = answers.extract_if(.., |it| is_strange(it)).count();
            if strangers > 0 {
                output::note(&format!(
                    "bml: warning: this leaves out {} of other users; run it as root to include them\n",
                    processes(strangers)
                ));
            }
        }
        for answer in answers.extract_if(.., |it| self.skips_silent && it.reply.is_err()) {
            if let Err(silence) = &answer.reply {
                output::note(&format!(
                    "bml: warning: {} {silence}, and is left out\n",
                    who(&answer)
                ));
                self.has_skipped = true;
            }
        }
    }

    /// Each process would find the decision by itself, but a command that follows must not be early.
    fn settle(&mut self) {
        self.step(DrainStep::Settle, None);
    }
}

/// One round of answers, summed up. Its text is safe to print.
#[derive(Default)]
struct Tally {
    answered: usize,
    /// Those that have any of the modules.
    processes: usize,
    modules: BTreeSet<String>,
    neighbours: BTreeSet<String>,
    choices: BTreeSet<String>,
    is_news: bool,
    is_waiting: bool,
    is_refused: bool,
    /// The refusals, or with none what the processes wait for.
    reasons: Vec<String>,
}

impl Tally {
    fn of(answers: &[Answer]) -> Self {
        let (mut tally, mut waits) = (Self::default(), Vec::new());
        for answer in answers {
            let who = who(answer);
            match &answer.reply {
                Ok(Reply::Drain(report)) => {
                    tally.add(report);
                    match &report.standing {
                        DrainStanding::Done => {}
                        DrainStanding::Waiting(why) => {
                            waits.push(format!("{who}: {}", escape(why)))
                        }
                        DrainStanding::Refused(why) => {
                            tally.reasons.push(format!("{who}: {}", escape(why)))
                        }
                    }
                }
                Err(silence) => {
                    let why = match silence {
                        Silence::Stopped => "is stopped; let it continue and try again".to_owned(),
                        Silence::Forbidden => {
                            "belongs to another user; run this as that user or as root".to_owned()
                        }
                        other => format!("{other}; try again"),
                    };
                    (tally.reasons).push(format!("{who} {why}, or give --skip-silent"));
                }
                Ok(_) => tally.reasons.push(format!("{who} {}", Silence::Nonsense)),
            }
        }
        (tally.is_waiting, tally.is_refused) = (!waits.is_empty(), !tally.reasons.is_empty());
        if !tally.is_refused {
            tally.reasons = waits;
        }
        tally
    }

    fn add(&mut self, report: &DrainReport) {
        self.answered += 1;
        self.processes += usize::from(!report.modules.is_empty());
        self.is_news |= report.is_news;
        for (all, own) in [
            (&mut self.modules, &report.modules),
            (&mut self.neighbours, &report.neighbours),
            (&mut self.choices, &report.choices),
        ] {
            all.extend(own.iter().map(|it| escape(it).to_string()));
        }
    }

    fn names(&self) -> String {
        Vec::from_iter(self.modules.iter().map(String::as_str)).join(" and ")
    }

    fn subject(&self) -> String {
        format!(
            "{} {}",
            self.names(),
            if self.modules.len() == 1 { "is" } else { "are" }
        )
    }

    fn list_reasons(&self) -> String {
        let mut text = ":".to_owned();
        for reason in self.reasons.iter().take(MOST_REASONS) {
            write!(text, "\n  {reason}").ok();
        }
        if let more @ 1.. = self.reasons.len().saturating_sub(MOST_REASONS) {
            write!(text, "\n  and {more} more").ok();
        }
        text
    }

    /// No process has such a module. That is a mistake, unless the name is a real one.
    fn explain_absence(&self, name: &str, verb: &str, has_skipped: bool) -> Result<()> {
        let shown = escape(name);
        if let Some(master) = master_of(name).filter(|_| self.answered > 0) {
            return Err(Usage(format!("{name} belongs to {master}, and jobs know it only by that name; {verb} {master} unless that works without {name}")).into());
        }
        match (exists(name)?, self.answered + usize::from(has_skipped)) {
            (true, 0) => output::print(format!(
                "No bml process runs in this network namespace, so there is nothing to {verb}. Jobs that start from now on will use {shown}.\n"
            )),
            (true, _) => output::print(format!("No process that was asked uses {shown}, so there is nothing to {verb}.\n")),
            (false, 0) => Err(Usage(format!(
                "no bml process runs in this network namespace, and this host has no module {name:?}; `bml info` lists them"
            )).into()),
            (false, _) => {
                let choices = Vec::from_iter(self.choices.iter().map(String::as_str)).join(", ");
                Err(Usage(format!("no running process has a module {name:?}; choose from {choices}")).into())
            }
        }
    }
}
