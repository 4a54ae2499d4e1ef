//! Keeps hold of every descendant, even one that left its parent, group or session.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

/// A process that is stuck in a device driver outlasts SIGKILL.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Makes this process the parent of each descendant whose own parent ends.
pub fn adopt() -> Result<()> {
    process::set_child_subreaper(Some(process::getpid())).context("cannot become a subreaper")
}

/// Reaps the children that have ended, and says whether any still runs.
pub fn remain() -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            waited => return waited.is_ok(),
        }
    }
}

/// Kills and reaps this process's children, and then theirs as they are handed over.
pub fn kill_all() {
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => {
                for child in children() {
                    process::kill_process(child, Signal::KILL).ok();
                }
                sleep(Duration::from_millis(2));
            }
            Err(_) => return,
        }
    }
}

/// `/proc` only suggests numbers. `waitid` confirms each, and an unreaped child keeps its number.
fn children() -> impl Iterator<Item = Pid> {
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    (std::fs::read_dir("/proc").into_iter().flatten().flatten())
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(move |pid| process::waitid(WaitId::Pid(*pid), look).is_ok())
}
