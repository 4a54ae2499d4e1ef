//! A Rust program as a newcomer writes it: no subscriber, no `close`, and requests that are dropped.
//! The argument says how rank 0 ends. Rank 1 computes for as many seconds as the second one says.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

const LEN: usize = 100_000;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [ending, seconds] = &arguments[..] else {
        bail!("usage: plain drop|exit|panic SECONDS");
    };
    let job = bml::Job::init()?;
    job.barrier()?;
    if job.rank() == 0 {
        drop(job.isend(job.peer(1), 1, vec![7; LEN]));
        match ending.as_str() {
            "exit" => std::process::exit(0),
            "panic" => panic!("on purpose"),
            _ => return Ok(()),
        }
    }
    std::thread::sleep(Duration::from_secs(seconds.parse()?));
    let mut buffer = vec![0; LEN];
    job.recv(job.peer(0), 1, &mut buffer)?;
    ensure!(buffer == [7; LEN], "the message is damaged");
    Ok(())
}
