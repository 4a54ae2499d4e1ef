//! Checked one-sided traffic that a script can watch, for scenarios that break things under it.
//!
//! Rank 0 exposes a region and computes. The others share a counter and a lock in it, and each puts
//! and gets a slot of its own, until a file named `stop` exists. They keep their state in
//! `rankN.json`. Rank 0 writes its file only at the end, when it has checked the totals.

mod layout;
mod origin;
mod report;
mod target;

use std::time::Duration;

use anyhow::{Result, ensure};
use bml::mca_params::{Size, Value};
use bml::{Job, Params};
use clap::Parser;

#[derive(Parser)]
struct Options {
    /// The lengths of the puts and gets, used in turn.
    #[arg(long, value_delimiter = ',', default_value = "100,70k,1M", value_parser = size)]
    sizes: Vec<usize>,
    /// The adds of each kind that are in flight at once.
    #[arg(long, default_value_t = 16)]
    window: u64,
    /// Expose `alloc_mem` memory.
    #[arg(long)]
    alloc_mem: bool,
    /// Milliseconds between reports.
    #[arg(long, default_value_t = 20)]
    period: u64,
}

fn size(text: &str) -> Result<usize, String> {
    Size::parse(text).map(|size| size.bytes() as usize)
}

fn main() -> Result<()> {
    let options = Options::parse();
    bml::logging::init(&Params::load()?);
    let job = Job::init()?;
    let ranks = 2..=layout::MOST_RANKS;
    ensure!(ranks.contains(&job.size()), "it takes {ranks:?} ranks");
    let layout = layout::Layout::new(&options.sizes);
    let len = layout.slot(job.size());
    let period = Duration::from_millis(options.period);
    match job.rank() {
        0 if options.alloc_mem => target::run(&job, &layout, job.alloc_mem(len)?),
        0 => target::run(&job, &layout, vec![0; len]),
        _ => origin::run(&job, &layout, options.window, period),
    }
}
