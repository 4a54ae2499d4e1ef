//! Taking a port out of use for maintenance, and putting it back.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use bml_proto::route::module_list::{ModuleDescriptor, Service};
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

/// The addresses of the interface with this name, if there is one, and of the VLANs on it.
pub(crate) fn addresses_of(name: &str) -> Vec<IpAddr> {
    let all = bml_host::net::netdevs().unwrap_or_default();
    let named = all.iter().filter(|it| it.rests_on(name, &all));
    named
        .flat_map(|it| &it.addresses)
        .map(|it| it.net.addr())
        .collect()
}

/// The labels of the modules that a name stands for: a module, a transport, an RDMA device, or an
/// interface with these `addresses`. That includes the RDMA ports on the interface.
pub(crate) fn resolve(worker: &Worker, name: &str, addresses: &[IpAddr]) -> Result<Vec<String>> {
    let begins = |text: &str| {
        (text.strip_prefix(name)).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    };
    let is_named = |it: &ModuleDescriptor| {
        begins(&it.label()) || begins(&it.info.name) || ips(it).any(|ip| addresses.contains(&ip))
    };
    let labels = labels(worker, is_named, worker.drained(Some(name)));
    if labels.is_empty() {
        let all = choices(worker).join(", ");
        let text = format!("there is no module {name:?}; choose from {all}");
        return Err(Error::new(ErrorKind::InvalidArgument, text));
    }
    Ok(labels)
}

/// Every module's label. A drained one counts even if its port has gone.
pub(crate) fn choices(worker: &Worker) -> Vec<String> {
    labels(worker, |_| true, worker.drained(None))
}

/// The modules in use that are on the same cable as these: they share an address, or have one in `nearby`.
pub(crate) fn neighbours(worker: &Worker, of: &[String], nearby: &[IpAddr]) -> Vec<String> {
    let named = (worker.module_list().usable()).filter(|(_, it)| of.contains(&it.label()));
    let addresses = Vec::from_iter(
        named
            .flat_map(|(_, it)| ips(it))
            .chain(nearby.iter().copied()),
    );
    let shares = |it: &ModuleDescriptor| {
        it.service == Service::Normal && ips(it).any(|ip| addresses.contains(&ip))
    };
    labels(worker, shares, Vec::new())
}

fn labels(
    worker: &Worker,
    wanted: impl Fn(&ModuleDescriptor) -> bool,
    mut more: Vec<String>,
) -> Vec<String> {
    let modules = worker.module_list().usable().map(|(_, it)| it);
    more.extend(modules.filter(|it| wanted(it)).map(ModuleDescriptor::label));
    more.sort_unstable();
    more.dedup();
    more
}

fn ips(module: &ModuleDescriptor) -> impl Iterator<Item = IpAddr> {
    module.info.addresses.iter().filter_map(|it| match it {
        Address::Ip { socket, .. } => Some(socket.ip()),
        _ => None,
    })
}
