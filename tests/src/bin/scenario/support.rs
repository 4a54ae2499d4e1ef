//! What the subcommands share.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bml::Job;
use bml::mca_params::{Size, Value};

pub fn size(text: &str) -> Result<usize, String> {
    Size::parse(text).map(|size| size.bytes() as usize)
}

/// While a file `hold.NAME` exists, makes `rankN.NAME` and waits without calling bml.
pub fn step(job: &Job, name: &str) -> Result<()> {
    let hold = format!("hold.{name}");
    if Path::new(&hold).exists() {
        std::fs::write(format!("rank{}.{name}", job.rank()), "")?;
    }
    while Path::new(&hold).exists() {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Bytes that differ with the seed, and whose period is prime, so that a misplaced chunk shows.
pub fn pattern(len: usize, seed: u32) -> Vec<u8> {
    let word = |i: u32| (i.wrapping_mul(i) ^ seed).wrapping_mul(2_654_435_761);
    let period: Vec<u8> = (0..len.min(4093) as u32)
        .map(|i| (word(i) >> 19) as u8)
        .collect();
    let mut bytes = period.repeat(len.div_ceil(period.len().max(1)));
    bytes.truncate(len);
    bytes
}
