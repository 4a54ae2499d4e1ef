//! Jobs: an endpoint with a rank, and routes that all ranks agreed on.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use bml::Job;

use crate::argument::{Growable, Out, bytes, field, handle_slot, limit, required};
use crate::endpoint::write_card;
use crate::handle::{Owner, bml_endpoint};
use crate::params::{self, BML_NAME_MAX, BML_TEXT_MAX, bml_params};
use crate::result::{BML_END, BML_OK, Failure, Result, bml_result, guard, ok};

/// One process of a parallel job. Each rank is the `bml_peer` with that number.
pub struct bml_job {
    endpoint: bml_endpoint,
    job: Job,
}

impl bml_job {
    pub(crate) fn job(&self) -> &Job {
        &self.job
    }
}

/// A host runtime's all-gather, shaped like `MPI_Allgather`. Every rank passes the same `len`. It
/// writes rank r's bytes at `all + r * len`, and returns 0 on success. The bytes hold secrets.
pub type bml_all_gather_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        mine: *const c_void,
        len: usize,
        all: *mut c_void,
    ) -> c_int,
>;

/// This process's place in its job.
#[repr(C)]
pub struct bml_job_info {
    /// Set by the caller.
    pub size: usize,
    /// This process's rank.
    pub rank: u32,
    /// The number of ranks.
    pub ranks: u32,
    /// A hash of all that was agreed, which is the same on every rank.
    pub digest: [c_char; BML_NAME_MAX],
}

/// A rank, and the route to it that was agreed at start-up.
#[repr(C)]
pub struct bml_rank_info {
    /// Set by the caller.
    pub size: usize,
    /// The host that it runs on.
    pub hostname: [c_char; BML_NAME_MAX],
    /// Why the route is what it is.
    pub reason: [c_char; BML_TEXT_MAX],
}

/// A transport's failure at start-up, on one rank or alike on several.
#[repr(C)]
pub struct bml_fallback_info {
    /// Set by the caller.
    pub size: usize,
    /// The lowest rank where it happened.
    pub first_rank: u32,
    /// On how many ranks it happened.
    pub ranks: u32,
    /// The transport.
    pub transport: [c_char; BML_NAME_MAX],
    /// One line that says who, what failed, and what was done.
    pub text: [c_char; BML_TEXT_MAX],
}

impl Growable for bml_job_info {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, digest) + BML_NAME_MAX;
}

impl Growable for bml_rank_info {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, reason) + BML_TEXT_MAX;
}

impl Growable for bml_fallback_info {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, text) + BML_TEXT_MAX;
}

/// Joins the job that this process was launched in, or makes a job of one. Every rank must call
/// it. If it fails on one rank it fails on all. A process has one such job open at a time: libraries share it
/// through `bml_job_join`.
#[unsafe(no_mangle)]
pub extern "C" fn bml_job_init(
    params: Option<&bml_params>,
    job: Option<&mut MaybeUninit<*mut bml_job>>,
) -> bml_result {
    // Without parameters it can take a job that a library has started.
    let init = |sources| match params {
        None => Job::init(),
        Some(_) => Job::init_with(sources),
    };
    guard(|| start(params, handle_slot(job, "job")?, init))
}

/// Starts a job through a host runtime's own all-gather, instead of a launcher. That is called up
/// to six times before this returns, equally often on every rank, and any deadline is its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_job_init_with(
    params: Option<&bml_params>,
    rank: u32,
    ranks: u32,
    all_gather: bml_all_gather_fn,
    context: *mut c_void,
    job: Option<&mut MaybeUninit<*mut bml_job>>,
) -> bml_result {
    guard(|| {
        let slot = handle_slot(job, "job")?;
        let runtime = Runtime {
            call: required(all_gather, "all_gather")?,
            context,
            ranks: ranks as usize,
        };
        start(params, slot, |sources| {
            Job::with_all_gather(rank, ranks, sources, move |mine| runtime.gather(mine))
        })
    })
}

fn start(
    params: Option<&bml_params>,
    slot: &mut *mut bml_job,
    init: impl FnOnce(bml::mca_params::Builder) -> bml::Result<Job>,
) -> Result {
    let job = init(params::sources(params))?;
    let endpoint = bml_endpoint::new(job.endpoint().clone(), Owner::Job);
    *slot = Box::into_raw(Box::new(bml_job { endpoint, job }));
    Ok(BML_OK)
}

struct Runtime {
    call: unsafe extern "C" fn(*mut c_void, *const c_void, usize, *mut c_void) -> c_int,
    context: *mut c_void,
    ranks: usize,
}

// SAFETY: it is used only by the thread that passed it in, before that call returns.
unsafe impl Send for Runtime {}

impl Runtime {
    /// Gathers parts of any lengths: first the lengths, and then the parts padded to the longest.
    fn gather(&self, mine: &[u8]) -> std::result::Result<Vec<Vec<u8>>, String> {
        let lengths = self.gather_equal(&(mine.len() as u32).to_le_bytes())?;
        let lengths = lengths
            .as_chunks()
            .0
            .iter()
            .map(|len| u32::from_le_bytes(*len) as usize);
        let longest = lengths.clone().max().unwrap_or(0);
        if !(mine.len().max(1)..=bml::boot::MAX_CONTRIBUTION).contains(&longest) {
            return Err("it gave back something other than the ranks' bytes".to_owned());
        }
        let mut padded = mine.to_vec();
        padded.resize(longest, 0);
        let all = self.gather_equal(&padded)?;
        Ok(all
            .chunks(longest)
            .zip(lengths)
            .map(|(part, len)| part[..len].to_vec())
            .collect())
    }

    fn gather_equal(&self, mine: &[u8]) -> std::result::Result<Vec<u8>, String> {
        let (mut all, total) = (Vec::new(), mine.len().saturating_mul(self.ranks));
        all.try_reserve_exact(total)
            .map_err(|_| format!("there is no memory for its {total} bytes"))?;
        all.resize(total, 0);
        // SAFETY: the buffers have the lengths that `bml_all_gather_fn` promises.
        match unsafe {
            (self.call)(
                self.context,
                mine.as_ptr().cast(),
                mine.len(),
                all.as_mut_ptr().cast(),
            )
        } {
            0 => Ok(all),
            status => Err(format!("it returned {status}")),
        }
    }
}

/// The endpoint that carries the job's messages, or NULL if `job` is. It is freed with the job.
#[unsafe(no_mangle)]
pub extern "C" fn bml_job_endpoint(job: Option<&bml_job>) -> Option<&bml_endpoint> {
    job.map(|job| &job.endpoint)
}

/// Tells this process's rank and the job's size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_job_describe(
    job: Option<&bml_job>,
    info: *mut bml_job_info,
) -> bml_result {
    guard(|| {
        let job = &required(job, "job")?.job;
        // SAFETY: the header's contract.
        let info = unsafe { Out::required(info, "info") }?;
        info.fill(bml_job_info {
            size: 0,
            rank: job.rank(),
            ranks: job.size(),
            digest: field(job.digest()),
        })
    })
}

/// Describes a rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_job_describe_rank(
    job: Option<&bml_job>,
    rank: u32,
    info: *mut bml_rank_info,
) -> bml_result {
    guard(|| {
        let job = &required(job, "job")?.job;
        // SAFETY: the header's contract.
        let info = unsafe { Out::required(info, "info") }?;
        let (hostname, reason) = job
            .hostname(rank)
            .zip(job.reason(rank))
            .ok_or_else(|| no_rank(job, rank))?;
        info.fill(bml_rank_info {
            size: 0,
            hostname: field(hostname),
            reason: field(reason),
        })
    })
}

/// As `bml_endpoint_card`, for any rank. With it, a process outside the job can reach that rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_job_card(
    job: Option<&bml_job>,
    rank: u32,
    card: *mut c_void,
    capacity: usize,
) -> bml_result {
    guard(|| {
        let (job, room) = (&required(job, "job")?.job, bytes(card, capacity, "card")?);
        // SAFETY: the header's contract.
        unsafe { write_card(room, || job.card_of(rank).ok_or_else(|| no_rank(job, rank))) }
    })
}

fn no_rank(job: &Job, rank: u32) -> Failure {
    Failure::argument(format_args!("a job of {} has no rank {rank}", job.size()))
}

/// Describes each failure that the job started in spite of, from index 0 until `BML_END`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_job_fallback_at(
    job: Option<&bml_job>,
    index: usize,
    info: *mut bml_fallback_info,
) -> bml_result {
    guard(|| {
        let job = &required(job, "job")?.job;
        // SAFETY: the header's contract.
        let info = unsafe { Out::required(info, "info") }?;
        let Some(fallback) = job.fallbacks().get(index) else {
            return Ok(BML_END);
        };
        info.fill(bml_fallback_info {
            size: 0,
            first_rank: fallback.ranks().next().unwrap_or(0),
            ranks: fallback.ranks().count() as u32,
            transport: field(fallback.transport()),
            text: field(fallback),
        })
    })
}

/// Waits until every rank has called this as often. It says nothing about messages that are still
/// on their way: for that, see `bml_flush`.
#[unsafe(no_mangle)]
pub extern "C" fn bml_job_barrier(job: Option<&bml_job>) -> bml_result {
    guard(|| ok(required(job, "job")?.job.barrier()))
}

/// As `bml_job_barrier`, but returns after the timeout at the latest. After `BML_ERR_TIMED_OUT` this
/// rank has still arrived, and its next call of either kind goes on with the same barrier.
#[unsafe(no_mangle)]
pub extern "C" fn bml_job_barrier_within(job: Option<&bml_job>, timeout_ms: c_int) -> bml_result {
    guard(|| ok(required(job, "job")?.job.barrier_within(limit(timeout_ms))))
}

/// As `bml_endpoint_free`, for a job. It does not wait for other ranks, so call `bml_job_barrier`
/// first if they may still send to this one.
#[unsafe(no_mangle)]
pub extern "C" fn bml_job_free(job: Option<Box<bml_job>>) -> bml_result {
    guard(move || job.map_or(Ok(BML_OK), |job| ok(job.job.close())))
}
