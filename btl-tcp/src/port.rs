//! Following an interface's carrier and addresses, which TCP itself would take minutes to miss.

use std::net::IpAddr;

use bml_host::Descriptor;
use bml_host::net::{Monitor, Netdev};
use btl_core::{Event, Fault};
use ipnet::IpNet;
use mca_params::Filter;
use rustix::event::epoll::{self, EventFlags};

use crate::interfaces::Interface;
use crate::socket::Token;
use crate::tie::Tie;

const RULED_OUT: &str = "has a new name that the parameters exclude";

pub(crate) enum Change {
    /// The port as a whole went down, or came back.
    Whole(Event),
    /// One address went, and the port works on with the others.
    AddressLost(IpAddr, Fault),
    /// The listeners need other twins.
    Tie,
}

pub(crate) struct Port {
    /// Some sandboxes give no notices. bml's probes then find a dead link.
    monitor: Option<Monitor>,
    state: PortState,
    tie: Tie,
    reported_up: bool,
}

struct PortState {
    name: String,
    index: u32,
    filter: Filter,
    trouble: Option<&'static str>,
    /// The advertised addresses, and whether the interface has each now.
    addresses: Vec<(IpNet, bool)>,
    /// All that it has. A connection may be on one that is advertised no longer.
    owned: Vec<IpAddr>,
}

impl PortState {
    fn update(&mut self, netdevs: &[Netdev], tie: &mut Tie) {
        // An interface that is renamed keeps its index, and one that is made anew its name.
        let netdev = (netdevs.iter().find(|it| it.index == self.index))
            .or_else(|| netdevs.iter().find(|it| it.name == self.name));
        self.index = netdev.map_or(self.index, |it| it.index);
        self.trouble = match netdev {
            None => Some("was removed"),
            Some(netdev) if !netdev.is_up => Some("is down"),
            Some(netdev) if !netdev.has_carrier => Some("has no carrier"),
            Some(netdev) if !self.allows(netdev) => Some(RULED_OUT),
            Some(_) => None,
        };
        for (net, present) in &mut self.addresses {
            *present = netdev.is_some_and(|it| it.owns(net.addr()));
        }
        let owned = netdev.into_iter().flat_map(Netdev::own_addresses);
        self.owned = owned.map(|it| it.net.addr()).collect();
        tie.update(netdev, netdevs);
    }

    fn allows(&self, netdev: &Netdev) -> bool {
        let addresses = Vec::from_iter(netdev.own_addresses().map(|it| it.net.addr()));
        netdev.name == self.name || self.filter.allows(&netdev.name, &addresses)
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
    pub(crate) fn new(
        epoll: &Descriptor,
        interface: &Interface,
        filter: Filter,
    ) -> Result<Self, Fault> {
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
            filter,
            trouble: None,
            addresses: interface.addresses.iter().map(|net| (*net, true)).collect(),
            owned: Vec::new(),
        };
        let mut tie = Tie::default();
        // Whatever changed between the choice of interfaces and the subscription has no notice.
        if let Some(monitor) = &monitor {
            state.update(monitor.netdevs(), &mut tie);
        }
        Ok(Self {
            monitor,
            reported_up: true,
            state,
            tie,
        })
    }

    pub(crate) fn tie(&mut self) -> &mut Tie {
        &mut self.tie
    }

    /// Whether the link works, and must not be used.
    pub(crate) fn is_ruled_out(&self) -> bool {
        self.state.trouble == Some(RULED_OUT)
    }

    /// Whether [`changes`](Self::changes) must be called again, even without a notice.
    pub(crate) fn is_unsure(&self) -> bool {
        self.monitor.as_ref().is_some_and(Monitor::is_stale)
    }

    /// Stands for the interface with this name from now on. [`changes`](Self::changes) must follow.
    pub(crate) fn follow(&mut self, name: &str, addresses: &[IpNet]) {
        // No interface has this index.
        (self.state.name, self.state.index) = (name.to_owned(), 0);
        self.state.addresses = addresses.iter().map(|net| (*net, true)).collect();
    }

    /// The addresses to dial from, or why the port is down.
    pub(crate) fn addresses(&self) -> Result<impl Iterator<Item = IpNet>, Fault> {
        self.state.check()?;
        Ok((self.state.addresses.iter()).filter_map(|(net, present)| present.then_some(*net)))
    }

    /// Reads the notices. Only their net effect counts: TCP rides out a flap that is already over.
    pub(crate) fn changes(&mut self) -> Vec<Change> {
        let (owned, device) = (self.state.owned.clone(), self.tie.device());
        if let Some(monitor) = &mut self.monitor {
            monitor.update();
            self.state.update(monitor.netdevs(), &mut self.tie);
        }
        let health = self.state.check();
        let was_up = std::mem::replace(&mut self.reported_up, health.is_ok());
        let mut changes = match (was_up, health) {
            (true, Err(fault)) => vec![Change::Whole(Event::PortDown(fault))],
            (false, Ok(())) => vec![Change::Whole(Event::PortUp)],
            (false, Err(_)) => Vec::new(),
            (true, Ok(())) => (owned
                .into_iter()
                .filter(|it| !self.state.owned.contains(it)))
            .map(|address| {
                let name = &self.state.name;
                let fault = Fault::failed(format_args!("{name} lost its address {address}"));
                Change::AddressLost(address, fault)
            })
            .collect(),
        };
        changes.extend((device != self.tie.device()).then_some(Change::Tie));
        changes
    }
}
