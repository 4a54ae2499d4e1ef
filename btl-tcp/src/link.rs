//! Following an interface's carrier and addresses, which TCP itself would take minutes to miss.

use std::net::IpAddr;

use bml_host::Descriptor;
use btl_core::{Event, Fault};
use ipnet::IpNet;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use crate::interfaces::Interface;
use crate::netlink::{self, Record};
use crate::socket::{Token, Watched};

/// More than the socket holds, so that no notice older than a refresh is applied after it.
const NOTICES_EACH_POLL: usize = 4096;

pub(crate) enum Change {
    Port(Event),
    /// One address went, and the port works on with the others.
    AddressLost(IpAddr, Fault),
}

pub(crate) struct Link {
    /// Some sandboxes give no notices. bml's probes then find a dead link.
    notices: Option<Watched>,
    state: State,
    reported_up: bool,
}

struct State {
    name: String,
    index: u32,
    trouble: Option<&'static str>,
    /// The advertised addresses, and whether the interface has each now.
    addresses: Vec<(IpNet, bool)>,
}

impl State {
    fn apply(&mut self, record: &Record) {
        match record {
            // An interface that is made anew keeps its name, and one that is renamed its index.
            Record::Link(link) if link.name == self.name || link.index == self.index => {
                self.index = link.index;
                self.trouble = match (link.up, link.carrier) {
                    (false, _) => Some("is down"),
                    (true, false) => Some("has no carrier"),
                    (true, true) => None,
                };
            }
            Record::LinkGone(index) if *index == self.index => self.clear(),
            Record::Address(address) | Record::AddressGone(address)
                if address.index == self.index =>
            {
                for (net, present) in &mut self.addresses {
                    if net.addr() == address.net.addr() {
                        *present = matches!(record, Record::Address(_));
                    }
                }
            }
            _ => {}
        }
    }

    fn refresh(&mut self) {
        if let Ok(snapshot) = netlink::snapshot() {
            self.clear();
            snapshot.iter().for_each(|record| self.apply(record));
        }
    }

    fn clear(&mut self) {
        self.trouble = Some("was removed");
        for (_, present) in &mut self.addresses {
            *present = false;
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

impl Link {
    pub(crate) fn new(epoll: &Descriptor, interface: &Interface) -> Result<Self, Fault> {
        let notices = match netlink::subscribe() {
            Ok(socket) => {
                let mut socket = Watched::new(socket);
                (socket.watch(epoll, Token::Link, EventFlags::IN))
                    .map_err(|error| Fault::call("epoll_ctl", error))?;
                Some(socket)
            }
            Err(error @ (Errno::MFILE | Errno::NFILE)) => return Err(Fault::call("socket", error)),
            Err(error) => {
                bml_host::log_later!(
                    DEBUG,
                    "tcp: no link notices for {}: {error}",
                    interface.name
                );
                None
            }
        };
        let mut state = State {
            name: interface.name.clone(),
            index: interface.index,
            trouble: None,
            addresses: interface.addresses.iter().map(|net| (*net, true)).collect(),
        };
        // Whatever changed between the choice of interfaces and the subscription has no notice.
        state.refresh();
        Ok(Self {
            notices,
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
        self.read_notices();
        let health = self.state.check();
        let was_up = std::mem::replace(&mut self.reported_up, health.is_ok());
        match (was_up, health) {
            (true, Err(fault)) => vec![Change::Port(Event::PortDown(fault))],
            (false, Ok(())) => vec![Change::Port(Event::PortUp)],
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

    fn read_notices(&mut self) {
        let Some(socket) = &self.notices else {
            return;
        };
        let mut records = Vec::new();
        let mut overflowed = false;
        for _ in 0..NOTICES_EACH_POLL {
            match netlink::read(socket, &mut records) {
                Ok(_) => {}
                Err(Errno::NOBUFS) => overflowed = true,
                Err(_) => break,
            }
        }
        records.iter().for_each(|record| self.state.apply(record));
        if overflowed {
            self.state.refresh();
        }
    }
}
