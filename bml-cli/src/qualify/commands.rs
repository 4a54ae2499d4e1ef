//! The command lines of the steps that are `bml` itself.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use bml::Params;

use crate::args::Parameters;
use crate::program;

/// For `bml check`. By default they take each receive queue, and a read.
pub const LENGTHS: &str = "8,5000,40k,300k";

pub struct Commands {
    program: Vec<OsString>,
    tune: Vec<PathBuf>,
    /// The user's `--mca`, each under its declared name.
    settings: Vec<(String, String)>,
}

impl Commands {
    pub fn new(parameters: &Parameters, params: &Params) -> Result<Self> {
        let declared = |(name, value): (&str, &str)| {
            let name = params.find(name).map_or(name, |param| param.name());
            (name.to_owned(), value.to_owned())
        };
        Ok(Self {
            program: program::words()?,
            tune: parameters.tune.clone(),
            settings: parameters.settings().map(declared).collect(),
        })
    }

    /// `bml` with these plain words, and the user's parameters except where the step has its own.
    pub fn bml(&self, words: &str, own: &[(&str, &str)]) -> Command {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]);
        command.args(words.split_whitespace());
        for file in &self.tune {
            command.arg("--tune").arg(file);
        }
        // A list to exclude conflicts with one to include.
        let is_replaced = |name: &str| {
            let name = name.replace("_exclude", "_include");
            own.iter().any(|(own, _)| *own == name)
        };
        let users = (self.settings.iter())
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(name, _)| !is_replaced(name));
        for (name, value) in users.chain(own.iter().copied()) {
            command.args(["--mca", name, value]);
        }
        command
    }
}
