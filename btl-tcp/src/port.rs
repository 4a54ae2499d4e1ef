//! Following an interface's carrier and addresses, which TCP itself would take minutes to miss.

use std::net::IpAddr;

use bml_host::Descriptor;
use bml_host::net::{Monitor, Netdev};
use btl_core::{Event, Fault};
use ipnet::IpNet;
use rustix::event::epoll::{self, EventFlags};

use crate::interfaces::Interface;
use crate::socket::Token;

pub(crate) enum Change {
    /// The port as a whole went down, or came back.
    Whole(Event),
    /// One address went, and the port works on with the others.
    AddressLost(IpAddr, Fault),
}

pub(crate) struct Port {
    /// Some sandboxes give no notices. bml's probes then find a dead link.
    monitor: Option<Monitor>,
    state: PortState,
    reported_up: bool,
}

struct PortState {
    name: String,
    index: u32,
    trouble: Option<&'static str>,
    /// The advertised addresses, and whether the interface has each now.
    addresses: Vec<(IpNet, bool)>,
}

impl PortState {
    fn update(&mut self, netdevs: &[Netdev]) {
        // An interface that is renamed keeps its index, and one that is made anew its name.
        let netdev = (netdevs.iter().find(|it| it.index == self.index))
            .or_else(|| netdevs.iter().find(|it| it.name == self.name));
        self.index = netdev.map_or(self.index, |it| it.index);
        self.trouble = match netdev {
            None => Some("was removed"),
            Some(netdev) if !netdev.is_up => Some("is down"),
            Some(netdev) if !netdev.has_carrier => Some("has no carrier"),
            Some(_) => None,
        };
        for (net, present) in &mut self.addresses {
            *present = netdev.is_some_and(|it| it.owns(net.addr()));
        }
    }

    fn check(&self) -> Result<(), Fault> {
        let has_address = self.addresses.iter().any(|(_, present)| *present);
        match self
            .trouble
            .or((!has_address).then_some("lost its address"))
        {
            Some(trouble) => Err(Fault::failed(format_args!("{} {trouble}", self.name))),
            None => Ok(()),
        }
    }
}

impl Port {
    pub(crate) fn new(epoll: &Descriptor, interface: &Interface) -> Result<Self, Fault> {
        let monitor = match Monitor::open() {
            Ok(monitor) => {
                epoll::add(epoll, &monitor, Token::Port.encode(), EventFlags::IN)
                    .map_err(|error| Fault::call("epoll_ctl", error))?;
                Some(monitor)
            }
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                return Err(Fault::call("socket", error));
            }
            Err(error) => {
                bml_host::log_later!(
                    DEBUG,
                    "tcp: no link notices for {}: {error}",
                    interface.name
                );
                None
            }
        };
        let mut state = PortState {
            name: interface.name.clone(),
            index: interface.index,
            trouble: None,
            addresses: interface.addresses.iter().map(|net| (*net, true)).collect(),
        };
        // Whatever changed between the choice of interfaces and the subscription has no notice.
        if let Some(monitor) = &monitor {
            state.update(monitor.netdevs());
        }
        Ok(Self {
            monitor,
            reported_up: state.check().is_ok(),
            state,
        })
    }

    /// The addresses to dial from, or why the port is down.
    pub(crate) fn addresses(&self) -> Result<impl Iterator<Item = IpNet>, Fault> {
        self.state.check()?;
        Ok((self.state.addresses.iter()).filter_map(|(net, present)| present.then_some(*net)))
    }

    /// Reads the notices. Only their net effect counts: TCP rides out a flap that is already over.
    pub(crate) fn changes(&mut self) -> Vec<Change> {
        let before = self.state.addresses.clone();
        if let Some(monitor) = &mut self.monitor {
            monitor.update();
            self.state.update(monitor.netdevs());
        }
        let health = self.state.check();
        let was_up = std::mem::replace(&mut self.reported_up, health.is_ok());
        match (was_up, health) {
            (true, Err(fault)) => vec![Change::Whole(Event::PortDown(fault))],
            (false, Ok(())) => vec![Change::Whole(Event::PortUp)],
            (false, Err(_)) => Vec::new(),
            (true, Ok(())) => (before.iter().zip(&self.state.addresses))
                .filter(|((_, had), (_, has))| *had && !has)
                .map(|((net, _), _)| {
                    let (name, address) = (&self.state.name, net.addr());
                    let fault = Fault::failed(format_args!("{name} lost its address {address}"));
                    Change::AddressLost(address, fault)
                })
                .collect(),
        }
    }
}
