//! A host runtime made of files, so that ranks can keep in step without using bml.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bml::Card;

/// Long, since the guest is emulated and may share its host.
const TIMEOUT: Duration = Duration::from_secs(90);
const FIRST_NAP: Duration = Duration::from_millis(10);
const LONGEST_NAP: Duration = Duration::from_millis(200);

fn number(variable: &str) -> Result<u32> {
    Ok(std::env::var(variable)
        .context(variable.to_owned())?
        .parse()?)
}

pub fn rank() -> Result<u32> {
    number("BML_RANK")
}

pub fn size() -> Result<u32> {
    number("BML_SIZE")
}

/// Repeats `attempt` until it succeeds. When time is up, its last error is the result.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    let mut nap = FIRST_NAP;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(nap),
            result => return result,
        }
        nap = LONGEST_NAP.min(nap + nap / 2);
    }
}

/// Every rank's bytes. A folder serves one job.
pub fn all_gather(part: &[u8]) -> Result<Vec<Vec<u8>>> {
    static ROUND: AtomicU32 = AtomicU32::new(0);
    let round = ROUND.fetch_add(1, Relaxed);
    let name = |rank| format!(".gather-{round}-{rank}");
    let draft = format!(".draft-{}", rank()?);
    fs::write(&draft, part)?;
    fs::rename(draft, name(rank()?))?;
    let read = |rank| fs::read(name(rank)).with_context(|| format!("rank {rank} is missing"));
    (0..size()?).map(|rank| eventually(|| read(rank))).collect()
}

/// A barrier.
pub fn meet() -> Result<()> {
    all_gather(&[]).map(drop)
}

pub fn gather_numbers(own: u32) -> Result<Vec<u32>> {
    let parts = all_gather(own.to_string().as_bytes())?;
    let parse = |part| Ok(String::from_utf8(part)?.parse()?);
    parts.into_iter().map(parse).collect()
}

pub fn gather_cards(own: Card) -> Result<Vec<Card>> {
    let parts = all_gather(&own.to_bytes())?;
    let parse = |part: &Vec<u8>| Ok(Card::from_bytes(part)?);
    parts.iter().map(parse).collect()
}
