//! The ranks' parent: starts them, watches them, and ends them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use bml_boot::Server;
use rustix::process::{self, Pid, Rlimit, Signal, WaitOptions, WaitStatus};

use super::mailbox::Mailbox;
use super::system::{self, Signals, signal_name};
use super::{Binding, orphans};
use crate::announce::announce;
use crate::failure::{Told, Usage};
use crate::output;

/// Enough for a rank's connections to one peer on every rail, with some to spare.
const DESCRIPTORS_PER_PEER: u64 = 16;

/// The job to start.
pub(super) struct Plan {
    pub size: u32,
    pub command: Vec<OsString>,
    /// Variables to set, or with `None` to clear.
    pub environment: Vec<(OsString, Option<OsString>)>,
    pub binding: Binding,
    pub grace: Duration,
    /// A rank's failure does not end the others.
    pub keep_going: bool,
}

pub(super) fn supervise(plan: &Plan, front: Pid, signals: &Signals) -> Result<()> {
    orphans::adopt()?;
    // Any signal that is waited for would do: each turn of the loop looks at the parent.
    process::set_parent_process_death_signal(Some(Signal::CHILD))?;
    let files = system::raise_descriptor_limit();
    let mut job = Supervisor {
        plan,
        server: Server::start(plan.size)?,
        mailbox: Mailbox::new().context("cannot start the job")?,
        running: HashMap::new(),
        failure: None,
        outlived: Vec::new(),
        stopped_by: None,
        kill_at: None,
    };
    let started = job.start(signals, files);
    if started.is_ok() {
        // The ranks stay in the terminal's group. This process must survive that group's killing.
        process::setpgid(None, None).ok();
        job.watch(front, signals);
        job.await_orphans(front, signals);
    }
    job.signal_all(Signal::KILL);
    orphans::kill_all();
    started?;
    job.verdict()
}

struct Supervisor<'a> {
    plan: &'a Plan,
    server: Server,
    mailbox: Mailbox,
    running: HashMap<Pid, u32>,
    /// The first thing that went wrong.
    failure: Option<Error>,
    /// The ranks that failed while the job went on.
    outlived: Vec<u32>,
    stopped_by: Option<Signal>,
    kill_at: Option<Instant>,
}

impl Supervisor<'_> {
    fn start(&mut self, signals: &Signals, files: Rlimit) -> Result<()> {
        let plan = self.plan;
        // No higher than needed: some programs walk every descriptor, or use select.
        let needed = (u64::from(plan.size) * DESCRIPTORS_PER_PEER + 256)
            .min(files.maximum.unwrap_or(u64::MAX));
        let files = Rlimit {
            current: files.current.map(|limit| limit.max(needed)),
            ..files
        };
        for (rank, core) in (0..).zip(plan.binding.assign(plan.size as usize)?) {
            let mut command = Command::new(&plan.command[0]);
            command.args(&plan.command[1..]);
            for (name, value) in &plan.environment {
                match value {
                    Some(value) => command.env(name, value),
                    None => command.env_remove(name),
                };
            }
            command
                .envs(self.server.env(rank))
                .envs([self.mailbox.variable()?]);
            if rank > 0 {
                command.stdin(Stdio::null());
            }
            system::prepare_rank(&mut command, signals, files, core);
            match command.spawn() {
                Ok(child) => self.running.insert(Pid::from_child(&child), rank),
                Err(error) => {
                    let text = format!(
                        "cannot start {} as rank {rank}: {error}",
                        plan.command[0].display()
                    );
                    match error.kind() {
                        ErrorKind::NotFound | ErrorKind::PermissionDenied => bail!(Usage(text)),
                        _ => bail!(text),
                    }
                }
            };
        }
        Ok(())
    }

    /// Returns when no rank is left, or those that are must be killed.
    fn watch(&mut self, front: Pid, signals: &Signals) {
        loop {
            self.reap();
            let left = self
                .kill_at
                .map(|at| at.saturating_duration_since(Instant::now()));
            if self.running.is_empty() || process::getppid() != Some(front) {
                return;
            }
            if left.is_some_and(|left| left.is_zero()) {
                let late = self.running.values().min().copied().unwrap_or_default();
                let text = format!(
                    "rank {late} was still running after {:?}, and was killed",
                    self.plan.grace
                );
                self.failure.get_or_insert(anyhow!(text));
                return;
            }
            let Some(caught) = signals.wait(left) else {
                continue;
            };
            match (caught.reached_ranks, caught.ends_job()) {
                (true, _) => {}
                (false, true) => self.end_all(caught.signal),
                (false, false) => self.signal_all(caught.signal),
            }
            if caught.ends_job() && self.kill_at.is_none() {
                self.stopped_by = Some(caught.signal);
                self.begin_grace();
            }
        }
    }

    /// What a rank leaves behind may still be writing its results, as in `app > >(gzip >out)`.
    fn await_orphans(&self, front: Pid, signals: &Signals) {
        let grace = self.plan.grace;
        let kill_at = self.kill_at.unwrap_or_else(|| Instant::now() + grace);
        while self.failure.is_none() && process::getppid() == Some(front) && orphans::remain() {
            let left = kill_at.saturating_duration_since(Instant::now());
            if left.is_zero() || signals.wait(Some(left)).is_some_and(|it| it.ends_job()) {
                return output::note(&format!(
                    "bml: warning: killing the processes that the ranks left running; wait for \
                     them in the rank, or raise --grace from {grace:?}\n"
                ));
            }
        }
    }

    fn reap(&mut self) {
        let mut failed = Vec::new();
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if let Some(rank) = self.running.remove(&pid) {
                self.server.rank_exited(rank, &describe(status));
                failed.extend((status.exit_status() != Some(0)).then_some((rank, status)));
            }
        }
        if self.plan.keep_going && self.kill_at.is_none() {
            for (rank, status) in failed {
                let (ended, left) = (how_it_ended(rank, status), self.running.len());
                output::note(&format!("bml: warning: {ended}; {left} still running\n"));
                self.outlived.push(rank);
            }
            return;
        }
        // Of ranks that ended together, one that was killed is the likely cause of the rest.
        let cause = failed
            .into_iter()
            .min_by_key(|(rank, status)| (!status.signaled(), *rank));
        if let (Some((rank, status)), None) = (cause, &self.failure) {
            self.failure = Some(self.explain(rank, status));
            if self.kill_at.is_none() {
                self.end_all(Signal::TERM);
                self.begin_grace();
            }
        }
    }

    fn explain(&self, rank: u32, status: WaitStatus) -> Error {
        let letter = self.letter().filter(|_| !status.signaled());
        letter.unwrap_or_else(|| anyhow!(how_it_ended(rank, status)))
    }

    fn letter(&self) -> Option<Error> {
        self.mailbox.first().map(|(told, text)| match told {
            Told::BadUsage => Usage(text).into(),
            Told::JobFailed => anyhow!(text),
        })
    }

    fn begin_grace(&mut self) {
        self.kill_at = Some(Instant::now() + self.plan.grace);
    }

    /// Holds the ranks still meanwhile, or the last to be signalled would each report the first.
    fn end_all(&self, signal: Signal) {
        for signal in [Signal::STOP, signal, Signal::CONT] {
            self.signal_all(signal);
        }
    }

    fn signal_all(&self, signal: Signal) {
        for pid in self.running.keys() {
            process::kill_process(*pid, signal).ok();
        }
    }

    fn verdict(mut self) -> Result<()> {
        match (self.failure.take(), self.stopped_by) {
            (Some(failure), Some(signal)) => {
                bail!(
                    "the job was ended by {}: {failure}",
                    signal_name(signal.as_raw())
                )
            }
            (Some(failure), None) => Err(failure),
            (None, _) if !self.outlived.is_empty() => {
                self.letter().as_ref().map(announce);
                let (count, size, first) = (self.outlived.len(), self.plan.size, self.outlived[0]);
                bail!("{count} of {size} ranks failed, rank {first} first")
            }
            (None, _) => {
                // A script went on after one of its bml commands failed.
                self.letter().as_ref().map(announce);
                Ok(())
            }
        }
    }
}

fn how_it_ended(rank: u32, status: WaitStatus) -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let how = match status.signaled() {
        true => "was killed by",
        false => "failed with",
    };
    format!("rank {rank} on {host} {how} {}", describe(status))
}

fn describe(status: WaitStatus) -> String {
    match status.terminating_signal() {
        Some(signal) => signal_name(signal),
        None => format!("exit status {}", status.exit_status().unwrap_or_default()),
    }
}
