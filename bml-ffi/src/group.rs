//! Contexts and groups: several libraries in one job.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use bml::{Group, Job, Peer};

use crate::argument::{bytes, handle_slot, limit, required, text};
use crate::endpoint::bml_peer;
use crate::handle::{Owner, bml_endpoint, endpoint_of};
use crate::job::bml_job;
use crate::message::BML_ANY_PEER;
use crate::result::{BML_OK, Failure, Result, bml_result, guard, ok};

/// What `bml_group_rank_of` gives for a peer that is no member.
pub const BML_NO_RANK: u32 = 0xffff_ffff;

/// Some of a job's processes, with a context, ranks and a barrier of their own. Making one takes no
/// communication: each member asks for it by the same name and ranks, whenever it likes. One that is
/// freed and made again is a new group. Messages that reach a freed group are discarded.
pub struct bml_group {
    endpoint: bml_endpoint,
    group: Group,
}

/// Gives another handle to an endpoint, whose messages match only in the context that a peer has
/// opened by the same name. It has its own completions, events and `bml_flush`, and the same peers.
/// `bml_endpoint_close` and `bml_endpoint_free` flush and close only the context. If that ends in
/// `BML_ERR_TIMED_OUT`, unfinished sends keep their buffers until the endpoint itself is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_context_open(
    endpoint: Option<&bml_endpoint>,
    name: *const c_char,
    context: Option<&mut MaybeUninit<*mut bml_endpoint>>,
) -> bml_result {
    guard(|| {
        let (slot, endpoint) = (handle_slot(context, "context")?, endpoint_of(endpoint)?);
        // SAFETY: the header's contract.
        let opened = endpoint.context(unsafe { text(name, "name") }?)?;
        *slot = Box::into_raw(Box::new(bml_endpoint::new(opened, Owner::Caller)));
        Ok(BML_OK)
    })
}

fn hand_out(group: Group, slot: &mut *mut bml_group) -> Result {
    let endpoint = bml_endpoint::new(group.endpoint().clone(), Owner::Group);
    *slot = Box::into_raw(Box::new(bml_group { endpoint, group }));
    Ok(BML_OK)
}

/// `None` stands for all ranks.
///
/// # Safety
/// `ranks` is NULL, or points to `count` numbers.
unsafe fn listed<'a>(ranks: *const u32, count: u32) -> Result<Option<&'a [u32]>> {
    bytes(ranks.cast(), count as usize * size_of::<u32>(), "ranks")?;
    if !ranks.is_aligned() {
        return Err(Failure::argument("`ranks` is not aligned"));
    }
    // SAFETY: the caller's promise.
    Ok((!ranks.is_null()).then(|| unsafe { std::slice::from_raw_parts(ranks, count as usize) }))
}

/// For a library: a group of all ranks, in the job that the process shares. The first caller starts
/// that job, unless the program has done so, and it then lasts until the process exits. Libraries may
/// join in any order, and a different one on each rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_job_join(
    name: *const c_char,
    group: Option<&mut MaybeUninit<*mut bml_group>>,
) -> bml_result {
    guard(|| {
        let slot = handle_slot(group, "group")?;
        // SAFETY: the header's contract.
        hand_out(Job::join(unsafe { text(name, "name") }?)?, slot)
    })
}

/// Makes a group whose rank i is the job's `ranks[i]`, or with NULL and 0 one of all ranks. Only its
/// members call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_job_group(
    job: Option<&bml_job>,
    name: *const c_char,
    ranks: *const u32,
    count: u32,
    group: Option<&mut MaybeUninit<*mut bml_group>>,
) -> bml_result {
    guard(|| {
        let (slot, job) = (handle_slot(group, "group")?, required(job, "job")?.job());
        // SAFETY: the header's contract.
        let (name, ranks) = unsafe { (text(name, "name")?, listed(ranks, count)?) };
        let made = ranks.map_or_else(|| job.context(name), |ranks| job.group(name, ranks));
        hand_out(made?, slot)
    })
}

/// As `bml_job_group`, within a group and by its ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_group_subgroup(
    parent: Option<&bml_group>,
    name: *const c_char,
    ranks: *const u32,
    count: u32,
    group: Option<&mut MaybeUninit<*mut bml_group>>,
) -> bml_result {
    guard(|| {
        let (slot, parent) = (handle_slot(group, "group")?, group_of(parent)?);
        // SAFETY: the header's contract.
        let (name, ranks) = unsafe { (text(name, "name")?, listed(ranks, count)?) };
        let made = ranks.map_or_else(|| parent.context(name), |ranks| parent.group(name, ranks));
        hand_out(made?, slot)
    })
}

fn group_of(group: Option<&bml_group>) -> Result<&Group> {
    Ok(&required(group, "group")?.group)
}

/// The context that carries the group's messages, or NULL if `group` is. It is freed with the group.
#[unsafe(no_mangle)]
pub extern "C" fn bml_group_endpoint(group: Option<&bml_group>) -> Option<&bml_endpoint> {
    group.map(|group| &group.endpoint)
}

/// This process's rank in the group, or `BML_NO_RANK` if `group` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn bml_group_rank(group: Option<&bml_group>) -> u32 {
    group.map_or(BML_NO_RANK, |it| it.group.rank())
}

/// The number of members, or 0 if `group` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn bml_group_size(group: Option<&bml_group>) -> u32 {
    group.map_or(0, |it| it.group.size())
}

/// Gives the peer that has this rank in the group. That is its rank in the job.
#[unsafe(no_mangle)]
pub extern "C" fn bml_group_peer(
    group: Option<&bml_group>,
    rank: u32,
    peer: Option<&mut MaybeUninit<bml_peer>>,
) -> bml_result {
    guard(|| {
        let (group, out) = (group_of(group)?, required(peer, "peer")?);
        let peer = Some(group.peer(rank).index()).filter(|peer| *peer != BML_ANY_PEER);
        out.write(peer.ok_or_else(|| {
            Failure::argument(format_args!(
                "a group of {} has no rank {rank}",
                group.size()
            ))
        })?);
        Ok(BML_OK)
    })
}

/// A peer's rank in the group, or `BML_NO_RANK`.
#[unsafe(no_mangle)]
pub extern "C" fn bml_group_rank_of(group: Option<&bml_group>, peer: bml_peer) -> u32 {
    (group.and_then(|it| it.group.rank_of(Peer::from_index(peer)))).unwrap_or(BML_NO_RANK)
}

/// As `bml_job_barrier_within`, for the members. The timeout may be `BML_FOREVER`.
#[unsafe(no_mangle)]
pub extern "C" fn bml_group_barrier(group: Option<&bml_group>, timeout_ms: c_int) -> bml_result {
    guard(|| ok(group_of(group)?.barrier_within(limit(timeout_ms))))
}

/// Ends all waiting in the group, on every member, as `MPI_Comm_revoke` does. Receives, barriers and new
/// sends fail with `BML_ERR_REVOKED` and this cause, and messages are discarded, so their sends end too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_group_revoke(
    group: Option<&bml_group>,
    cause: *const c_char,
) -> bml_result {
    guard(|| {
        let group = required(group, "group")?;
        endpoint_of(Some(&group.endpoint))?;
        // SAFETY: the header's contract.
        group.group.revoke(unsafe { text(cause, "cause") }?);
        Ok(BML_OK)
    })
}

/// As `bml_endpoint_free` for a context, and frees the group. NULL is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn bml_group_free(group: Option<Box<bml_group>>) -> bml_result {
    guard(move || group.map_or(Ok(BML_OK), |it| ok(it.group.close())))
}
