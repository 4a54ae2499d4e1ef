//! Taking a port out of use for maintenance, and putting it back.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use bml_proto::{DrainProgress, Worker};
use btl_core::Address;

use crate::runtime::{Guard, Interest, Runtime, after, wait};
use crate::{Error, ErrorKind, Result};

/// How long the peers get for each step.
const STEP_TIME: Duration = Duration::from_secs(10);
/// Not everything that a step waits for wakes a waiting caller.
const POLL_PERIOD: Duration = Duration::from_millis(5);

pub(super) fn check(runtime: &Runtime, name: &str) -> Result<()> {
    let mut worker = begin(runtime, name)?;
    let result = finish_step(&mut worker);
    end(&mut worker, false);
    result
}

pub(super) fn drain(runtime: &Runtime, name: &str) -> Result<()> {
    let mut worker = begin(runtime, name)?;
    let result = finish_step(&mut worker).and_then(|()| {
        worker.apply_drain();
        finish_step(&mut worker)
    });
    end(&mut worker, result.is_ok());
    result
}

pub(super) fn undrain(runtime: &Runtime, name: &str) -> Result<()> {
    let addresses = addresses_of(name);
    let mut worker = runtime.enter()?;
    let labels = resolve(&worker, name, &addresses)?;
    worker.begin_undrain(labels)?;
    end(&mut worker, true);
    Ok(())
}

fn begin<'a>(runtime: &'a Runtime, name: &str) -> Result<Guard<'a>> {
    let addresses = addresses_of(name);
    let mut worker = runtime.enter()?;
    let labels = resolve(&worker, name, &addresses)?;
    worker.begin_drain(name, labels)?;
    Ok(worker)
}

fn finish_step(worker: &mut Guard<'_>) -> Result<()> {
    let deadline = Instant::now() + STEP_TIME;
    loop {
        match worker.poll_drain() {
            DrainProgress::Done => return Ok(()),
            DrainProgress::Waiting(_) if Instant::now() < deadline => {}
            DrainProgress::Waiting(error) | DrainProgress::Refused(error) => return Err(error),
        }
        wait(
            worker,
            Interest::Anything,
            after(POLL_PERIOD),
            |_| None::<()>,
        );
    }
}

fn end(worker: &mut Guard<'_>, keep: bool) {
    worker.end_drain(keep);
    worker.follow_up();
}

/// The addresses of the interface with this name, if there is one.
pub(crate) fn addresses_of(name: &str) -> Vec<IpAddr> {
    let netdevs = bml_host::net::netdevs().unwrap_or_default().into_iter();
    let named = netdevs.filter(|it| it.name == name);
    named
        .flat_map(|it| it.addresses)
        .map(|it| it.net.addr())
        .collect()
}

/// The labels of the modules that a name stands for: a module, a transport, an RDMA device, or an
/// interface with these `addresses`. That includes the RDMA ports on the interface.
pub(crate) fn resolve(worker: &Worker, name: &str, addresses: &[IpAddr]) -> Result<Vec<String>> {
    let is_there =
        |it: &Address| matches!(it, Address::Ip { socket, .. } if addresses.contains(&socket.ip()));
    let (mut labels, mut all) = (worker.drained(Some(name)), worker.drained(None));
    for (_, module) in worker.module_list().usable() {
        let (label, port) = (module.label(), module.info.name.as_str());
        let begins = |it: &str| {
            it.strip_prefix(name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
        };
        if begins(&label) || begins(port) || module.info.addresses.iter().any(is_there) {
            labels.push(label.clone());
        }
        all.push(label);
    }
    for list in [&mut labels, &mut all] {
        list.sort_unstable();
        list.dedup();
    }
    if labels.is_empty() {
        let text = format!(
            "there is no module {name:?}; choose from {}",
            all.join(", ")
        );
        return Err(Error::new(ErrorKind::InvalidArgument, text));
    }
    Ok(labels)
}
