//! Starts the ranks of a job on this host.
//!
//! The command forks a supervisor, which is the ranks' parent, and itself only relays signals. Each
//! of the two cleans up if the other is killed, so that not even SIGKILL leaves an orphan.

mod cores;
mod handover;
pub mod mailbox;
pub mod orphans;
mod supervisor;
mod system;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bml::Params;
use rustix::process::{self, Pid, WaitOptions};

pub use self::cores::Binding;
use self::supervisor::Plan;
use self::system::Signals;
pub use self::system::{die_with_parent, raise_descriptor_limit, signal_name};
use crate::args::{Parameters, Run};
use crate::failure::Told;
use crate::program;

/// For `check`, `bench` and `qualify`, whose ranks have nothing to save.
const SHORT_GRACE: Duration = Duration::from_secs(2);

/// `bml run`.
pub fn run(args: &Run) -> Result<()> {
    let params = load(&args.parameters)?;
    launch(&Plan {
        size: args.count,
        command: args.command.clone(),
        environment: handover::environment(&args.parameters, &params)?,
        binding: if args.bind {
            Binding::Always
        } else {
            Binding::Never
        },
        grace: args.grace,
        keep_going: args.keep_going,
    })
}

/// Runs this same command line as each of `size` ranks.
pub fn copies(size: u32, parameters: &Parameters, binding: Binding) -> Result<()> {
    load(parameters)?;
    let mut arguments = program::arguments();
    arguments.insert(1, "--as-rank".into());
    let command = [program::words()?, arguments].concat();
    launch(&Plan {
        size,
        command,
        environment: Vec::new(),
        binding,
        grace: SHORT_GRACE,
        keep_going: false,
    })
}

/// Finds mistakes before any rank starts. Warnings are left to rank 0.
fn load(parameters: &Parameters) -> Result<Params> {
    let params = parameters.builder().load()?;
    bml::logging::init(&params);
    Ok(params)
}

fn launch(plan: &Plan) -> Result<()> {
    let signals = Signals::block();
    let front = process::getpid();
    orphans::adopt()?;
    match system::fork().context("cannot start the job")? {
        Some(supervisor) => relay(supervisor, &signals),
        None => supervisor::supervise(plan, front, &signals),
    }
}

fn relay(supervisor: Pid, signals: &Signals) -> Result<()> {
    loop {
        if let Some((_, status)) = process::waitpid(Some(supervisor), WaitOptions::NOHANG)? {
            match (status.exit_status(), status.terminating_signal()) {
                (Some(0), _) => return Ok(()),
                (Some(status), _) => bail!(Told::from_status(status)),
                (None, signal) => {
                    orphans::kill_all();
                    let signal = signal_name(signal.unwrap_or_default());
                    bail!("the process that watches the ranks was killed by {signal}");
                }
            }
        }
        if let Some(caught) = signals.wait(None) {
            caught.relay(supervisor);
        }
    }
}
