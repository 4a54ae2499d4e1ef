//! One rank of a small job that a scenario script steers and inspects.
//!
//! Each subcommand checks what it receives, and prints one JSON object of what it saw. A script
//! can hold a rank at a named step: see [`step`].

mod anyone;
mod backlog;
mod closing;
mod exchange;
mod forking;
mod pressure;
mod process;
mod stuck;
mod support;
mod waiting;

use anyhow::Result;
use bml::{Job, Params, Peer};
use clap::{Parser, Subcommand};
use serde_json::{Value as Json, json};

use crate::support::step;

#[derive(Parser)]
struct Options {
    /// Be interrupted a thousand times a second, as under a profiler.
    #[arg(long, global = true)]
    signals: bool,
    /// Forbid cross-memory attach, as a container's system-call filter does.
    #[arg(long, global = true)]
    deny_attach: bool,
    /// Take this host name, which `hostname` might refuse.
    #[arg(long, global = true)]
    hostname: Option<String>,
    /// Write the endpoint's secret to `rankN.secret`, and print what holds it with `Debug`.
    #[arg(long, global = true)]
    expose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Exchange messages with the two neighbours, or with every rank.
    Exchange(exchange::Options),
    /// Pass one message round the ring, and say when it came.
    FirstMessage,
    /// Send one message to a rank that waits on any source.
    Anyone(anyone::Options),
    /// Send 4 GiB and a byte.
    Huge,
    /// Fork, and start commands, in the middle of transfers.
    Fork,
    /// Pass a token round the ring, then wait for a rank that sleeps.
    Idle,
    /// Wait for a message that never comes, and then for one that does.
    Deadline,
    /// Stream to a rank that receives nothing until the step `receive`.
    Flood(pressure::Options),
    /// Send from every other rank to rank 0, which receives nothing until the step `receive`.
    Backlog {
        #[command(flatten)]
        messages: backlog::Options,
        /// Then wait for rank 0's memory to shrink.
        #[arg(long)]
        shrink: bool,
    },
    /// Pass barriers and a message while other sends to rank 0 wait.
    Overtake(backlog::Overtake),
    /// Start receives until they are refused.
    Operations,
    /// Close with sends unfinished.
    Close(closing::Options),
    /// Wait for rank 0 in as many ways as there are other ranks, until the step `work`.
    Stuck,
}

fn describe_peer(job: &Job, peer: Peer) -> Result<Json> {
    let status = job.status(peer)?;
    let rails = status.rails.iter().map(|rail| {
        json!({
            "name": rail.local,
            "remote": rail.remote,
            "state": format!("{:?}", rail.state).to_lowercase(),
            "bytes": rail.bytes_sent + rail.bytes_received,
            "read": rail.bytes_read,
            "fault": rail.last_fault,
        })
    });
    let rails: Vec<_> = rails.collect();
    let carriers = rails.iter().filter(|rail| rail["bytes"] != 0);
    let carriers: Vec<_> = carriers.map(|rail| &rail["name"]).collect();
    Ok(json!({"rank": peer.index(), "carriers": carriers, "rails": rails}))
}

fn expose(job: &Job) -> Result<()> {
    let card = job.card();
    std::fs::write(
        format!("rank{}.secret", job.rank()),
        &card.to_bytes()[1..17],
    )?;
    let status = job.status(job.peer(0))?;
    eprintln!(
        "{job:?} {:?} {card:?} {status:?} {:?}",
        job.endpoint(),
        job.params()
    );
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    bml::logging::init(&Params::load().unwrap_or_default());
    if options.signals {
        process::start_signals();
    }
    if options.deny_attach {
        process::deny_attach()?;
    }
    if let Some(name) = &options.hostname {
        rustix::system::sethostname(name.as_bytes())?;
    }

    let job = Job::init()?;
    if options.expose {
        expose(&job)?;
    }
    let descriptors = process::descriptors()?;
    step(&job, "start")?;
    let mut report = match &options.command {
        Command::Exchange(options) => exchange::exchange(&job, options)?,
        Command::FirstMessage => exchange::first_message(&job)?,
        Command::Anyone(options) => anyone::anyone(&job, options)?,
        Command::Huge => exchange::huge(&job)?,
        Command::Fork => forking::fork(&job)?,
        Command::Idle => waiting::idle(&job)?,
        Command::Deadline => waiting::deadline(&job)?,
        Command::Flood(options) => pressure::flood(&job, options)?,
        Command::Backlog { messages, shrink } => backlog::backlog(&job, messages, *shrink)?,
        Command::Overtake(options) => backlog::overtake(&job, options)?,
        Command::Operations => pressure::operations(&job)?,
        Command::Close(options) => closing::close(&job, options)?,
        Command::Stuck => stuck::stuck(&job)?,
    };

    let peers = job.peers_in_use().into_iter();
    let peers: Result<Vec<_>> = peers.map(|peer| describe_peer(&job, peer)).collect();
    let events = std::iter::from_fn(|| job.next_event());
    let events = events.filter(|event| event.kind != bml::EventKind::PeerClosed);
    report["rank"] = json!(job.rank());
    report["digest"] = json!(job.digest());
    report["peers"] = json!(peers?);
    report["events"] = events.map(|event| event.to_string()).collect();
    report["descriptors_at_start"] = json!(descriptors);
    report["signals"] = json!(process::signals_taken());
    report["peak_kib"] = json!(process::peak_kib()?);
    println!("{report}");
    step(&job, "end")?;
    match options.command {
        // Rank 0 has closed already, and has reported how that went.
        Command::Close(_) if job.rank() == 0 => Ok(()),
        _ => Ok(job.close()?),
    }
}
