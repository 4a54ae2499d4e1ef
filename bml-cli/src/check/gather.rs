//! Carries values between rank 0 and the others, over the job's own channels.

use anyhow::{Result, ensure};
use bml::{Envelope, Job};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::report::Findings;

const LENGTH: u64 = 2;
const BODY: u64 = 3;
const LONGEST: u64 = 256 << 20;

/// On rank 0. A rank that cannot report is there with the reason.
pub fn collect(job: &Job, own: Findings) -> Vec<Findings> {
    let expected = Vec::from_iter((1..job.size()).map(|rank| expect(job, rank)));
    let others = expected.into_iter().map(|receive| {
        receive().unwrap_or_else(|error| {
            let mut absent = Findings::default();
            absent.note_error(0, &error);
            absent
        })
    });
    std::iter::once(own).chain(others).collect()
}

pub fn send(job: &Job, rank: u32, value: &impl Serialize) -> Result<()> {
    let (peer, bytes) = (job.peer(rank), postcard::to_allocvec(value)?);
    let length = Envelope::tagged(LENGTH).with_data(bytes.len() as u64);
    job.send(peer, length, &[])?;
    Ok(job.send(peer, BODY, &bytes)?)
}

/// Posts the receive of a value, and gives the call that waits for it. A silent rank is given up only
/// once it has been awaited for long, so all should be awaited at the same time.
pub fn expect<T: DeserializeOwned>(job: &Job, rank: u32) -> impl FnOnce() -> Result<T> {
    let peer = job.peer(rank);
    let length = job.irecv(peer, LENGTH, Vec::<u8>::new());
    move || {
        let len = length.wait().0?.data.unwrap_or_default();
        ensure!(
            len <= LONGEST,
            "rank {rank} announced a report of {len} bytes"
        );
        let mut bytes = vec![0; len as usize];
        job.recv(peer, BODY, &mut bytes)?;
        Ok(postcard::from_bytes(&bytes)?)
    }
}
