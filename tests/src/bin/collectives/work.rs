//! Rounds of collectives on floats whose sums depend on their order.
//!
//! A few inputs take turns. Each result must be near the exact sum, and have the same bits as the
//! first time. After an error, the ranks that are named as survivors go on in a group of their own.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use anyhow::{Result, ensure};
use bml::Job;
use bml_coll::{Communicator, Op, bf16};
use serde_json::json;

/// The elements in a block. With four ranks, they meet each algorithm of an all-reduce.
const BLOCKS: [usize; 3] = [3, 20_000, 300_000];

#[derive(clap::Args)]
pub struct Options {
    /// Stop after this many rounds.
    #[arg(long, default_value_t = usize::MAX)]
    rounds: usize,
    /// The ranks that go on after an error.
    #[arg(long, value_delimiter = ',')]
    survivors: Vec<u32>,
}

fn term(rank: u32, index: usize) -> f32 {
    (1 + index % 1000) as f32 / (3 + 4 * rank) as f32
}

/// Gives a hash of results that every rank has.
fn round(comm: &Communicator, block: usize) -> Result<u64> {
    let (rank, size) = (comm.rank(), comm.size());
    let terms: Vec<_> = ((0..block * size as usize).map(|it| term(rank, it))).collect();
    let narrow = terms[..block].iter().copied().map(bf16::from_f32);
    let request = comm.all_reduce_async(narrow.collect(), Op::Sum);

    let mut sums = terms.clone();
    comm.all_reduce(&mut sums, Op::Sum)?;
    let exact = |index| (0..size).map(|rank| term(rank, index)).sum::<f32>();
    let exact: Vec<_> = (0..1000).map(exact).collect();
    let is_right = |sums: &[f32], error: f32| {
        (sums.iter().zip(exact.iter().cycle()))
            .all(|(sum, exact)| (sum / exact - 1.0).abs() < error)
    };
    ensure!(is_right(&sums, 1e-5), "an all-reduce is wrong");

    let (mut own, mut gathered) = (vec![0.0; block], vec![0.0; terms.len()]);
    comm.reduce_scatter(&terms, &mut own, Op::Sum)?;
    comm.all_gather(&own, &mut gathered)?;
    ensure!(
        is_right(&gathered, 1e-5),
        "a reduce-scatter or an all-gather is wrong"
    );

    let (result, narrow) = request.wait();
    result?;
    let narrow: Vec<_> = narrow.into_iter().map(bf16::to_f32).collect();
    ensure!(is_right(&narrow, 0.03), "an all-reduce of bf16 is wrong");

    let mut hasher = DefaultHasher::new();
    let bits = [sums, gathered, narrow]
        .concat()
        .into_iter()
        .map(f32::to_bits);
    bits.collect::<Vec<_>>().hash(&mut hasher);
    Ok(hasher.finish())
}

#[derive(Default)]
struct Report {
    rounds: usize,
    digests: Vec<String>,
    error: Option<String>,
    survived: bool,
}

impl Report {
    fn write(&self, job: &Job) -> Result<()> {
        let mut bytes = BTreeMap::<String, u64>::new();
        for peer in job.peers_in_use() {
            for rail in job.status(peer)?.rails {
                *bytes.entry(rail.local).or_default() += rail.bytes_sent;
            }
        }
        let Self {
            rounds,
            digests,
            error,
            survived,
        } = self;
        let report = json!({
            "rounds": rounds, "digests": digests, "error": error, "survived": survived,
            "bytes": bytes,
        });
        let name = format!("rank{}.json", job.rank());
        std::fs::write(format!("{name}.new"), report.to_string())?;
        Ok(std::fs::rename(format!("{name}.new"), name)?)
    }
}

fn work(job: &Job, options: &Options, report: &mut Report) -> Result<()> {
    let comm = Communicator::new(&job.context("work")?)?;
    let mut stops = [false];
    while !stops[0] {
        let input = report.rounds % BLOCKS.len();
        let digest = format!("{:016x}", round(&comm, BLOCKS[input])?);
        match report.digests.get(input) {
            Some(first) => ensure!(*first == digest, "round {} gave other bits", report.rounds),
            None => report.digests.push(digest),
        }
        report.rounds += 1;
        report.write(job)?;
        stops = [report.rounds >= options.rounds || Path::new("stop").exists()];
        comm.all_reduce(&mut stops, Op::Max)?;
    }
    Ok(())
}

pub fn run(job: &Job, options: &Options) -> Result<()> {
    let mut report = Report::default();
    let Err(error) = work(job, options, &mut report) else {
        return Ok(job.close()?);
    };
    // Any other error is a wrong result.
    let error = error.downcast::<bml::Error>()?;
    report.error = Some(format!("{error:?}"));
    ensure!(!options.survivors.is_empty(), "{error}");
    let survivors = Communicator::new(&job.group("survivors", &options.survivors)?)?;
    BLOCKS
        .iter()
        .try_for_each(|&block| round(&survivors, block).map(drop))?;
    report.survived = true;
    report.write(job)
}
