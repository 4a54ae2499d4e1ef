//! How this command was started, so that it can start itself again.

use std::env;
use std::ffi::OsString;
use std::sync::OnceLock;

use anyhow::{Context, Result};

struct Interpreted {
    program: Vec<OsString>,
    arguments: Vec<OsString>,
}

/// Set when the process is Python, whose file and command line are not the command's.
static PYTHON: OnceLock<Interpreted> = OnceLock::new();

pub fn set_python(program: Vec<OsString>, arguments: Vec<OsString>) {
    PYTHON.get_or_init(|| Interpreted { program, arguments });
}

pub fn is_python() -> bool {
    PYTHON.get().is_some()
}

/// The words that start this command. There is at least one.
pub fn words() -> Result<Vec<OsString>> {
    if let Some(python) = PYTHON.get() {
        return Ok(python.program.clone());
    }
    let file = env::current_exe().context("cannot find this command's file")?;
    Ok(vec![file.into()])
}

/// What followed those words.
pub fn arguments() -> Vec<OsString> {
    match PYTHON.get() {
        Some(python) => python.arguments.clone(),
        None => env::args_os().skip(1).collect(),
    }
}
