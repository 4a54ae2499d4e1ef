//! What the kernel says that processes hold, as `rdma resource` shows it.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use btl_openib::Counters;
use serde_json::Value;

/// The address of the guest's first device.
pub const ADDRESS: &str = "198.19.0.1";
const KINDS: [&str; 6] = ["cm_id", "qp", "cq", "srq", "mr", "pd"];

pub fn is_roce() -> Result<bool> {
    Ok(std::env::var("RDMA_DRIVER")? == "rxe")
}

/// Runs a command of plain words, and gives what it printed.
pub fn run(line: &str) -> Result<String> {
    let mut words = line.split(' ');
    let program = words.next().unwrap_or_default();
    let output = Command::new(program).args(words).output()?;
    ensure!(output.status.success(), "{line}: {output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

/// The resources of one kind that belong to any process, and not to the kernel itself.
///
/// On Soft-iWARP a queue pair that was made while another was being destroyed can be missing for
/// good. The driver hands the old one's number out again before the kernel's list has let go of it.
pub fn resources(kind: &str) -> Result<Vec<Value>> {
    let listing = run(&format!("rdma --json resource show {kind}"))?;
    let mut all: Vec<Value> = serde_json::from_str(&listing)?;
    all.retain(|resource| resource.get("pid").is_some());
    Ok(all)
}

/// The kernel names the thread that made a resource.
pub fn is_held_by(resource: &Value, process: u32) -> bool {
    std::fs::exists(format!("/proc/{process}/task/{}", resource["pid"])).unwrap_or(false)
}

pub fn own(kind: &str) -> Result<Vec<Value>> {
    let mut all = resources(kind)?;
    all.retain(|resource| is_held_by(resource, std::process::id()));
    Ok(all)
}

/// How many resources of each kind these are.
pub fn census(list: fn(&str) -> Result<Vec<Value>>) -> Result<Vec<(&'static str, usize)>> {
    let count = |kind| Ok((kind, list(kind)?.len()));
    KINDS.into_iter().map(count).collect()
}

pub fn expect_none(list: fn(&str) -> Result<Vec<Value>>) -> Result<()> {
    let held = census(list)?;
    ensure!(held.iter().all(|(_, n)| *n == 0), "still held: {held:?}");
    Ok(())
}

pub fn address(id: &Value, end: &str) -> Result<SocketAddr> {
    Ok(id[end].as_str().context("no address")?.parse()?)
}

pub fn listening_port() -> Result<u16> {
    let ids = own("cm_id")?;
    let listener = ids.iter().find(|id| id["state"] == "LISTEN");
    Ok(address(listener.context("nothing listens")?, "src-addr")?.port())
}

/// The lengths of this process's registrations.
pub fn registered() -> Result<Vec<usize>> {
    let length = |mr: &Value| Some(mr["mrlen"].as_u64()? as usize);
    Ok(own("mr")?.iter().filter_map(length).collect())
}

/// The lengths of the registrations that were not there `before`.
pub fn registered_since(before: &[usize]) -> Result<Vec<usize>> {
    let mut now = registered()?;
    for len in before {
        if let Some(at) = now.iter().position(|other| other == len) {
            now.swap_remove(at);
        }
    }
    Ok(now)
}

pub fn descriptors() -> Result<usize> {
    Ok(std::fs::read_dir("/proc/self/fd")?.count())
}

/// The figures of this process's first openib module.
pub fn counters() -> Result<Counters> {
    let first = btl_openib::all_counters().into_iter().next();
    first.context("no openib module is open")
}
