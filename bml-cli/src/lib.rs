//! The `bml` command, for its own executable and for the Python package. This is not an API.

mod announce;
mod args;
mod bench;
mod check;
mod drain;
mod env;
mod failure;
mod info;
mod launch;
mod output;
mod program;
mod qualify;
mod rank;
mod relay;
mod status;
mod sysfs;

use std::ffi::OsString;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use args::{Cli, Command};
#[doc(hidden)]
pub use status::render as render_status;

/// Runs the process's command line, and gives the exit status.
#[doc(hidden)]
pub fn main() -> u8 {
    let words = ["bml".into()].into_iter().chain(program::arguments());
    match dispatch(Cli::parse_from(words).command) {
        Ok(()) => 0,
        Err(error) => announce::announce(&error).status(),
    }
}

/// As [`main`], in a Python process that the words of `program` would start again.
#[doc(hidden)]
pub fn main_in_python(program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    program::set_python(program, arguments);
    main()
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Info(args) => info::show(&args),
        Command::Run(args) => launch::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Status(args) => status::show(&args),
        Command::Drain(args) => drain::drain(&args),
        Command::Undrain(args) => drain::undrain(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Qualify(args) => qualify::run(&args),
        Command::Env(args) => env::show(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "bml", &mut script);
            output::print(script)
        }
        Command::Manual => output::print(args::manual_page()?),
    }
}
