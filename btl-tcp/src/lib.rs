//! The TCP transport of bml: a module for each network interface.
//!
//! Opening asks the kernel for its interfaces, picks some (`interfaces`) and listens on them
//! (`listen`). A `module` then owns one epoll set. New sockets wait in its `acceptor` until they
//! have sent their hello; a `connection` writes from its `log` and reads through `receive`;
//! `polling` decides which sockets a poll looks at; `port` follows the interface's state; and `tie`
//! keeps its packets on that interface.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod acceptor;
mod buffers;
mod connection;
#[cfg(fuzzing)]
pub mod fuzz;
mod interfaces;
mod listen;
mod log;
mod module;
mod params;
mod polling;
mod port;
mod receive;
mod routes;
mod socket;
mod tie;
mod wire;

use bml_host::net::Netdev;
use btl_core::{Address, Component, Fault, FaultKind, Module, ModuleInfo, OpenContext, PortInfo};

use crate::interfaces::Interface;
use crate::params::Settings;

/// The `tcp` component.
#[derive(Debug, Clone, Copy)]
pub struct Tcp;

btl_core::register!(Tcp);

impl Component for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn open(&self, context: &OpenContext<'_>) -> Result<Vec<Box<dyn Module>>, Fault> {
        let settings = Settings::read(context.params, true)?;
        open_all(
            &choose(&netdevs()?, &settings, context)?,
            &settings,
            context,
        )
    }

    fn ports(&self, context: &OpenContext<'_>) -> Result<Vec<PortInfo>, Fault> {
        let (settings, found) = (Settings::read(context.params, false)?, netdevs()?);
        let chosen = choose_later(&found, &settings, context);
        Ok(chosen
            .into_iter()
            .map(|it| describe(it, &found, context.previous))
            .collect())
    }

    fn down_ports(&self, params: &mca_params::Params) -> Vec<(String, Fault)> {
        let (Ok(settings), Ok(found)) = (Settings::read(params, false), netdevs()) else {
            return Vec::new();
        };
        interfaces::included_but_down(&found, &settings.filter, |ip| settings.allows_family(ip))
    }

    fn open_port(
        &self,
        context: &OpenContext<'_>,
        port: &PortInfo,
    ) -> Result<Box<dyn Module>, Fault> {
        let settings = Settings::read(context.params, false)?;
        let mut chosen = choose_later(&netdevs()?, &settings, context);
        chosen.retain(|interface| interface.name == port.name);
        let module = open_all(&chosen, &settings, context)?.pop();
        module.ok_or_else(|| Fault::new(FaultKind::Absent, "it has gone again"))
    }
}

fn netdevs() -> Result<Vec<Netdev>, Fault> {
    bml_host::net::netdevs().map_err(|error| Fault::call("listing interfaces", error))
}

fn choose(
    found: &[Netdev],
    settings: &Settings,
    context: &OpenContext<'_>,
) -> Result<Vec<Interface>, Fault> {
    let allows_family = |ip| settings.allows_family(ip);
    interfaces::choose(
        found,
        &settings.filter,
        allows_family,
        context.local_job,
        context.previous,
    )
}

/// After start-up, an interface that has only to get its link is taken too. Peers then know its
/// addresses, even if it comes up when nothing else can tell them.
fn choose_later(
    found: &[Netdev],
    settings: &Settings,
    context: &OpenContext<'_>,
) -> Vec<Interface> {
    // The only failure is that no interface is left.
    let mut chosen = choose(found, settings, context).unwrap_or_default();
    if found
        .iter()
        .any(|it| it.awaits_link() && it.own_addresses().next().is_some())
    {
        let mut hoped = found.to_vec();
        for netdev in hoped.iter_mut().filter(|it| it.awaits_link()) {
            (netdev.is_up, netdev.has_carrier) = (true, true);
        }
        let is_taken = |ip| found.iter().any(|it| it.has_carrier && it.owns(ip));
        let waiting = choose(&hoped, settings, context)
            .unwrap_or_default()
            .into_iter();
        chosen.extend(waiting.filter(|it| !it.addresses.iter().any(|net| is_taken(net.addr()))));
    }
    chosen
}

fn open_all(
    interfaces: &[Interface],
    settings: &Settings,
    context: &OpenContext<'_>,
) -> Result<Vec<Box<dyn Module>>, Fault> {
    let listeners = listen::on_all(interfaces, settings, context.previous)?;
    (interfaces.iter().zip(listeners))
        .map(|(interface, listeners)| {
            let module = module::TcpModule::new(interface, listeners, settings)?;
            Ok(Box::new(module) as Box<dyn Module>)
        })
        .collect()
}

/// Where an interface has more addresses than a module takes, its module keeps those that peers know.
fn describe(interface: Interface, found: &[Netdev], previous: &[ModuleInfo]) -> PortInfo {
    let pair = |net: &ipnet::IpNet| (net.addr(), net.prefix_len());
    let netdev = found.iter().filter(|it| it.index == interface.index);
    let owned = Vec::from_iter(
        netdev
            .flat_map(Netdev::own_addresses)
            .map(|it| pair(&it.net)),
    );
    let module = previous.iter().filter(|it| it.name == interface.name);
    let known = module
        .flat_map(|it| &it.addresses)
        .filter_map(|it| match it {
            Address::Ip { socket, prefix } => Some((socket.ip(), *prefix)),
            _ => None,
        });
    let kept = Vec::from_iter(known.filter(|it| owned.contains(it)));
    let addresses = match kept.len() == interface.addresses.len() {
        true => kept,
        false => interface.addresses.iter().map(pair).collect(),
    };
    PortInfo::new(interface.name, addresses)
}
