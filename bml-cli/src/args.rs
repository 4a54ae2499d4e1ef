//! The command line. Its comments are the help text and the manual page.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use bml::mca_params::{Builder, Params, Size, Value};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};

const EXIT_STATUS: &str = "Exit status: 0 success, 1 the job failed, 2 bad usage or parameters.";
const LARGEST_MESSAGE: u64 = 16 << 30;
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// Inspect a host, and start, check and measure parallel jobs
#[derive(Parser)]
#[command(name = "bml", version, after_help = EXIT_STATUS)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show this host's transports, what is wrong with it, and the parameters that were changed
    Info(Info),
    /// Start the ranks of a program on this host
    Run(Run),
    /// Send checked messages between the ranks, measure every port, and name the bad ones
    Check(Check),
    /// Show the running jobs on this host: their rails, what is degraded, and who waits for what
    Status(Status),
    /// Have this host's running jobs, and their peers, stop using a port, for maintenance
    Drain(Drain),
    /// Have them use a drained port again
    Undrain(Undrain),
    /// Measure latency, message rate and bandwidth
    Bench(Bench),
    /// Test RDMA between two hosts, compare it with perftest, and write a report
    Qualify(Qualify),
    /// Print the exports that make an MPI library or PyTorch use bml
    Env(Env),
    /// Print the completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, in roff
    Manual,
}

#[derive(Args)]
pub struct Parameters {
    /// Set a parameter
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_negative_numbers = true)]
    mca: Vec<String>,
    /// Read parameters from a file; the leftmost prevails
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    pub tune: Vec<PathBuf>,
}

impl Parameters {
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.mca.chunks_exact(2)).map(|pair| (pair[0].as_str(), pair[1].as_str()))
    }

    pub fn builder(&self) -> Builder {
        let tuned = self.tune.iter().fold(Params::builder(), Builder::tune);
        (self.settings()).fold(tuned, |builder, (name, value)| builder.set(name, value))
    }
}

#[derive(Args)]
pub struct Ranks {
    /// Start N ranks on this host. Without it, be one rank of whatever launched this process
    #[arg(short = 'n', long = "np", value_name = "N", value_parser = rank_count())]
    count: Option<u32>,
    /// Marks the copies that -n starts
    #[arg(long, hide = true)]
    as_rank: bool,
}

impl Ranks {
    pub fn to_start(&self) -> Option<u32> {
        self.count.filter(|_| !self.as_rank)
    }
}

#[derive(Args)]
pub struct Info {
    /// Show only this parameter, with its help
    #[arg(long, value_name = "NAME")]
    pub param: Option<String>,
    /// List every parameter, and how each module is ranked
    #[arg(long, conflicts_with = "param")]
    pub all: bool,
    /// The same as --all, with each parameter's help
    #[arg(long, conflicts_with = "param")]
    pub long: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print the reference page of all parameters
    #[arg(long, exclusive = true)]
    pub markdown: bool,
    #[command(flatten)]
    pub parameters: Parameters,
}

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long, conflicts_with = "prometheus")]
    pub json: bool,
    /// Print metrics for Prometheus
    #[arg(long)]
    pub prometheus: bool,
    /// Write the metrics to FILE, for node_exporter. FILE.state keeps the counters of processes
    /// that have ended
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    pub textfile: Option<PathBuf>,
    /// Keep asking. On a terminal this is a live view, which q ends
    #[arg(long)]
    pub watch: bool,
    /// How often to ask
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds, requires = "watch")]
    pub interval: Duration,
    /// List every rank, wait and rail, however many there are
    #[arg(long, conflicts_with_all = ["json", "prometheus"])]
    pub all: bool,
    /// How long the processes have to answer
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Drain {
    #[command(flatten)]
    pub target: Undrain,
    /// Only find out whether it would be refused
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Undrain {
    /// A module such as tcp:eth0, or an interface or RDMA device for all the modules on it
    #[arg(value_parser = module_name)]
    pub module: String,
    /// How long the peers get for each step
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    pub timeout: Duration,
    /// Go on without the processes that are stopped, do not answer or may not be asked
    #[arg(long)]
    pub skip_silent: bool,
}

#[derive(Args)]
pub struct Run {
    /// The number of ranks
    #[arg(short = 'n', long = "np", value_name = "N", value_parser = rank_count())]
    pub count: u32,
    /// Pin each rank to one core
    #[arg(long)]
    pub bind: bool,
    /// Let the other ranks go on when one fails. The status is still 1
    #[arg(long)]
    pub keep_going: bool,
    /// How long ranks have to exit after a signal or a failure, and what they leave running has
    /// after their end, before being killed
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    pub grace: Duration,
    #[command(flatten)]
    pub parameters: Parameters,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub ranks: Ranks,
    /// Repeat the round of messages for this long
    #[arg(long, value_name = "S", value_parser = seconds)]
    pub seconds: Option<Duration>,
    /// The lengths of a round's messages, such as 8 or 0,64k,256M. By default 0 bytes to 4 MiB
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = length)]
    pub sizes: Vec<usize>,
    /// Who sends to whom
    #[arg(long, value_enum, default_value_t)]
    pub pattern: Pattern,
    /// Leave the channels idle for this long between rounds
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "seconds")]
    pub pause: Option<Duration>,
    /// Draw each rail's throughput over time, with the failovers marked
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
    /// Exit with status 1 if a port is degraded, although every message arrived
    #[arg(long)]
    pub strict: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub parameters: Parameters,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pattern {
    /// Every rank to every other
    #[default]
    All,
    /// Each rank to the next
    Ring,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub ranks: Ranks,
    /// Multiply the iteration counts
    #[arg(long, value_name = "X", default_value = "1", value_parser = scale)]
    pub scale: f64,
    /// Measure latency and bandwidth at each of these lengths, such as 8,4k,1M
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = length)]
    pub sizes: Vec<usize>,
    /// Time a ring exchange, in which every rank sends to the next and receives from the previous
    #[arg(long)]
    pub ring: bool,
    /// Time the one-way delay of bursts of 1, 2, 8 and 64 messages, after which the sender computes
    #[arg(long, conflicts_with_all = ["sizes", "ring", "alloc_mem"])]
    pub pipeline: bool,
    /// How long the sender of --pipeline computes after each burst
    #[arg(long, value_name = "DURATION", default_value = "200us", value_parser = duration, requires = "pipeline")]
    pub compute: Duration,
    /// Measure only this, at the lengths of --sizes
    #[arg(long, value_enum, requires = "sizes", conflicts_with = "ring")]
    pub only: Option<Quantity>,
    /// Take latency as perftest's ib_send_lat does: half the median of single round trips
    #[arg(long, conflicts_with_all = ["ring", "pipeline"])]
    pub single_trips: bool,
    /// Take the buffers from alloc_mem in place of the heap
    #[arg(long)]
    pub alloc_mem: bool,
    /// First add this many peers that stay silent
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub idle_peers: u32,
    /// First post this many receives for other tags
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub posted: u32,
    /// First park this many threads in receives for other tags
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub parked: u32,
    /// Pin the ranks of -n even if they outnumber the cores
    #[arg(long, requires = "count", conflicts_with = "no_bind")]
    pub bind: bool,
    /// Do not pin the ranks of -n
    #[arg(long)]
    pub no_bind: bool,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub parameters: Parameters,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Quantity {
    /// Half a round trip
    Latency,
    /// Bytes a second, one way
    Bandwidth,
}

#[derive(Args)]
pub struct Qualify {
    #[command(flatten)]
    pub ranks: Ranks,
    /// Where rank 0 writes the report, which must be a new file. By default bml-qualify.txt, with
    /// a number if that exists
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub effort: Effort,
    /// Marks the child that runs the conformance suite
    #[arg(long, hide = true)]
    pub as_suite: bool,
    #[command(flatten)]
    pub parameters: Parameters,
}

#[derive(Args, Clone, Serialize, Deserialize)]
pub struct Effort {
    /// Multiply the benchmarks' iteration counts
    #[arg(long, value_name = "X", default_value = "1", value_parser = scale)]
    pub scale: f64,
    /// Run each benchmark this many times, and take the median
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    pub rounds: u32,
    /// Check delivery and measure bandwidth at these lengths
    #[arg(long, value_name = "LIST", default_value = "64k,4M", value_delimiter = ',', value_parser = read_length)]
    pub sizes: Vec<usize>,
    /// How long each step may take before it is killed and fails
    #[arg(long, value_name = "S", default_value = "120", value_parser = seconds)]
    pub deadline: Duration,
}

#[derive(Args)]
pub struct Env {
    /// The MPI library, or PyTorch
    pub runtime: Runtime,
    /// The folder that holds libbml-fi.so, if it is not installed with this command
    #[arg(long, value_name = "DIR")]
    pub provider_dir: Option<PathBuf>,
    /// Make a job fail in MPI_Init if its messages or windows could bypass bml
    #[arg(long)]
    pub require: bool,
    /// Do not preload the library that protects the launcher's own connections
    #[arg(long)]
    pub no_preload: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Runtime {
    /// Open MPI 4.1 or 5
    Openmpi,
    /// MPICH, built with ch4:ofi
    Mpich,
    /// Intel MPI
    Intelmpi,
    /// PyTorch, in place of Gloo
    Torch,
}

fn rank_count() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(bml_boot::MAX_RANKS))
}

fn duration(text: &str) -> Result<Duration, String> {
    let within = Some(Duration::parse(text)?).filter(|time| *time <= YEAR);
    within.ok_or_else(|| "expected at most a year".into())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let time = duration(text).or_else(|_| duration(&format!("{text}s")));
    time.ok()
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "expected a positive number of seconds, such as 10 or 0.5".into())
}

fn module_name(text: &str) -> Result<String, String> {
    let fits = (1..=128).contains(&text.len());
    (fits.then(|| text.to_owned())).ok_or_else(|| "expected a name such as tcp:eth0 or eth0".into())
}

fn length(text: &str) -> Result<usize, String> {
    let bytes = Size::parse(text.trim())?.bytes();
    let within = usize::try_from(bytes)
        .ok()
        .filter(|_| bytes <= LARGEST_MESSAGE);
    within.ok_or_else(|| "expected at most 16G".into())
}

/// What one RDMA read of perftest's can carry.
fn read_length(text: &str) -> Result<usize, String> {
    let within = Some(length(text)?).filter(|len| (1..=1 << 30).contains(len));
    within.ok_or_else(|| "expected from 1 to 1G".into())
}

fn scale(text: &str) -> Result<f64, String> {
    (text.parse().ok())
        .filter(|scale| *scale > 0.0 && *scale <= 10_000.0)
        .ok_or_else(|| "expected a number above 0 and at most 10000".into())
}

/// One page for the command and all its subcommands.
pub fn manual_page() -> io::Result<Vec<u8>> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let mut page = Vec::new();
    let top = clap_mangen::Man::new(cli.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    for command in cli.get_subcommands() {
        let section = clap_mangen::Man::new(command.clone());
        let mut roff = Vec::new();
        section.render_synopsis_section(&mut roff)?;
        section.render_description_section(&mut roff)?;
        section.render_options_section(&mut roff)?;
        writeln!(page, ".SH BML {}", command.get_name().to_uppercase())?;
        for line in String::from_utf8_lossy(&roff).lines() {
            writeln!(
                page,
                "{}",
                if line.starts_with(".SH") { ".PP" } else { line }
            )?;
        }
    }
    writeln!(page, ".SH NOTES\n{EXIT_STATUS}")?;
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn seconds_may_have_a_unit() {
        assert_eq!(seconds("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(seconds("250ms"), Ok(Duration::from_millis(250)));
        for bad in ["0", "-1", "nan", "1e300", ""] {
            assert!(seconds(bad).is_err(), "{bad}");
        }
    }
}
