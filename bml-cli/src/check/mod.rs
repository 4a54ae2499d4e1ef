//! `bml check`: sends checked messages between the ranks, measures every port, and names the bad ones.

mod diagnosis;
mod gather;
mod lane;
mod ledger;
mod matrix;
mod meter;
mod orders;
mod payload;
mod plot;
mod ports;
mod report;
mod text;
mod traffic;
mod transfers;

use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};

pub use self::payload::zeroed;
use self::report::{Findings, Report};
use crate::args::Check;
use crate::failure::Usage;
use crate::launch::{self, Binding};
use crate::output;
use crate::rank::{Rank, tell_once};

pub fn run(args: &Check) -> Result<()> {
    if let Some(size) = args.ranks.to_start() {
        check_plot_folder(args)?;
        return launch::copies(size, &args.parameters, Binding::Never);
    }
    let block = payload::Block::new(&traffic::round(args))?;
    let rank = Rank::join(&args.parameters)?;
    let job = &rank.job;
    // Start-up ends with an exchange, so this moment is about the same on every rank.
    let origin = Instant::now();
    let mut findings = traffic::exchange(job, args, &block, origin);
    findings.routes = report::routes(job)?;
    findings.down_ports = bml::down_ports(job.params());
    // Keeps the findings, which travel over the same rails, out of every rank's byte counts.
    if let Err(error) = job.barrier() {
        findings.note_error(job.rank(), &error);
    }
    let verdict = match job.rank() {
        0 => lead(&rank, args, findings),
        _ => follow(&rank, &findings),
    };
    let closed = job.close();
    verdict?;
    Ok(closed?)
}

/// Rank 0 prints everything before any rank may exit, since that can make a launcher kill it.
fn lead(rank: &Rank, args: &Check, own: Findings) -> Result<()> {
    let mut report = Report::new(&rank.job, args.pattern, gather::collect(&rank.job, own));
    diagnosis::examine(&rank.job, &mut report);
    report.conclude();
    let verdict = publish(rank, args, &report).and_then(|()| match report.failure() {
        Some(failure) => Err(anyhow!(failure)),
        None if args.strict && !report.degraded.is_empty() => Err(anyhow!(
            "the check found {}, and --strict allows none",
            output::counted(report.degraded.len(), "degraded port")
        )),
        None => Ok(()),
    });
    let failure = verdict.as_ref().err().map(|error| format!("{error:#}"));
    let verdict = verdict.map_err(|error| tell_once(0, rank.merges_output, &error).into());
    orders::dismiss(&rank.job, failure);
    verdict
}

fn follow(rank: &Rank, own: &Findings) -> Result<()> {
    let number = rank.job.rank();
    let verdict =
        gather::send(&rank.job, 0, own).and_then(|()| orders::obey(&rank.job, &own.routes));
    match verdict.with_context(|| format!("rank {number} cannot report to rank 0"))? {
        Some(failure) => bail!(tell_once(number, rank.merges_output, &anyhow!(failure))),
        None => Ok(()),
    }
}

fn publish(rank: &Rank, args: &Check, report: &Report) -> Result<()> {
    if args.json {
        output::print_json(report)?;
    } else {
        let logs_warnings = tracing::enabled!(tracing::Level::WARN);
        let sees_warnings = logs_warnings && (rank.merges_output || output::streams_are_joined());
        output::print(text::render(report, sees_warnings))?;
    }
    if let Some(path) = &args.plot {
        let picture = plot::render(report, meter::interval(args));
        std::fs::write(path, picture)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Spares the user a long run whose picture would be lost.
fn check_plot_folder(args: &Check) -> Result<()> {
    let folder = args.plot.as_deref().and_then(std::path::Path::parent);
    match folder.filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        Some(folder) => bail!(Usage(format!(
            "--plot: there is no folder {}",
            folder.display()
        ))),
        None => Ok(()),
    }
}
