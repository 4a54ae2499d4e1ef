//! Opens, moves and retires one component's modules, to match the ports that it has now.
//!
//! A module whose port has gone stays if the port may be missed: it keeps its id and its listener, so
//! that peers find it again even when nothing could tell them. Any other is retired, and its id is free.

use std::cmp::Reverse;
use std::net::IpAddr;

use bml_host::log_later;
use btl_core::{Address, Fault, Module, ModuleInfo, PortInfo};

use super::driver::Driver;
use super::suspension::{check_successor, is_alone};
use crate::discovery::{DISCOVERY, Discovery};
use crate::peers::Peers;
use crate::route::address::ip;
use crate::route::module_list::{ModuleDescriptor, ModuleState};
use crate::shared::Shared;
use crate::transports::Transports;

/// So many modules that came after start-up, and have reached a peer, may wait for their ports.
const MOST_AWAY: usize = 4;

pub(super) struct Ports<'a> {
    component: &'a str,
    peers: &'a mut Peers,
    transports: &'a mut Transports,
    shared: &'a mut Shared,
}

impl<'a> Ports<'a> {
    pub fn new(
        component: &'a str,
        peers: &'a mut Peers,
        transports: &'a mut Transports,
        shared: &'a mut Shared,
    ) -> Self {
        Self {
            component,
            peers,
            transports,
            shared,
        }
    }

    /// Does all that it can, and returns the first failure. Only if it `reopens` does it replace a
    /// module that has failed.
    pub fn follow(mut self, discovery: &mut dyn Discovery, reopens: bool) -> Result<(), Fault> {
        let ports = discovery.ports(self.component, &self.infos())?;
        let (modules, mut away) = self.match_up(&ports);
        self.retire_spare(&mut away);
        away.iter().for_each(|id| self.mark_away(*id));
        let mut result = Ok(());
        for (port, module) in ports.iter().zip(modules) {
            let outcome = match module {
                Some(id) if !reopens && self.is_lost(id) => Ok(()),
                Some(id) => self.update(id, port, discovery),
                None => self.add(port, &mut away, discovery),
            };
            let named =
                |fault: Fault| Fault::new(fault.kind(), format_args!("{}: {fault}", port.name));
            result = result.and(outcome.map_err(named));
        }
        result
    }

    fn descriptor(&self, id: u8) -> &ModuleDescriptor {
        &self.shared.local.modules[usize::from(id)]
    }

    fn ids(&self) -> impl Iterator<Item = u8> {
        let modules = (0..).zip(&self.shared.local.modules);
        let own = modules.filter(|(_, it)| it.component == self.component);
        own.filter_map(|(id, it)| (it.state != ModuleState::Retired).then_some(id))
    }

    fn infos(&self) -> Vec<ModuleInfo> {
        self.ids()
            .map(|id| self.descriptor(id).info.clone())
            .collect()
    }

    fn is_lost(&self, id: u8) -> bool {
        matches!(self.descriptor(id).state, ModuleState::Lost(_))
    }

    fn is_down(&self, id: u8) -> bool {
        !self.transports.is_open(id) || self.transports.port_fault(id).is_some()
    }

    /// Each port's module, and the modules that are left. A port that was renamed is known by its
    /// address.
    fn match_up(&self, ports: &[PortInfo]) -> (Vec<Option<u8>>, Vec<u8>) {
        let rules: [fn(&ModuleInfo, &PortInfo) -> bool; 2] = [
            |info, port| info.name == port.name,
            |info, port| {
                let mut old = info.addresses.iter().filter_map(ip);
                old.any(|old| port.addresses.iter().any(|(new, _)| *new == old))
            },
        ];
        let (mut modules, mut left) = (vec![None; ports.len()], Vec::from_iter(self.ids()));
        for rule in rules {
            for (port, module) in ports
                .iter()
                .zip(&mut modules)
                .filter(|(_, it)| it.is_none())
            {
                *module = (left
                    .iter()
                    .position(|id| rule(&self.descriptor(*id).info, port)))
                .map(|at| left.remove(at));
            }
        }
        (modules, left)
    }

    /// Leaves in `away` the modules that wait for their ports, newest first.
    fn retire_spare(&mut self, away: &mut Vec<u8>) {
        away.sort_by_key(|id| Reverse(self.descriptor(*id).since));
        let mut waiting = 0;
        for id in std::mem::take(away) {
            let stays = self.descriptor(id).since == 0
                || (self.has_reached_a_peer(id) && (waiting < MOST_AWAY || !self.is_down(id)));
            if stays {
                waiting += 1;
                away.push(id);
            } else {
                self.retire(id);
            }
        }
    }

    /// A new port may take over its partners, and another host its addresses.
    fn mark_away(&mut self, id: u8) {
        if self.descriptor(id).state == ModuleState::Up && self.is_down(id) {
            self.driver().set_state(id, ModuleState::Away);
            self.peers.announce_modules(self.shared);
        }
    }

    fn has_reached_a_peer(&self, id: u8) -> bool {
        let mut paths = self.peers.table().iter().flat_map(|it| it.route().iter());
        paths.any(|path| path.plan().local == id && path.health().was_reached())
    }

    fn retire(&mut self, id: u8) {
        self.log(id, "has gone");
        self.shared.local.modules[usize::from(id)]
            .info
            .addresses
            .truncate(1);
        self.driver().shut(id, ModuleState::Retired);
        self.peers.announce_modules(self.shared);
    }

    fn update(
        &mut self,
        id: u8,
        port: &PortInfo,
        discovery: &mut dyn Discovery,
    ) -> Result<(), Fault> {
        let descriptor = self.descriptor(id);
        if descriptor.failure().is_some() {
            return Ok(());
        }
        if self.transports.is_open(id) {
            if describes(&descriptor.info, port) {
                if descriptor.state == ModuleState::Away {
                    self.publish(id, descriptor.clone(), "is back");
                }
                return Ok(());
            }
            let mut moved = descriptor.clone();
            (moved.info.name, moved.info.addresses) =
                (port.name.clone(), addresses(port).collect());
            self.check_room(id, &moved)?;
            match self.transports.follow(id, port, moved.label()) {
                Ok(info) => {
                    self.publish(id, ModuleDescriptor { info, ..moved }, "has moved");
                    return Ok(());
                }
                Err(fault) if !self.is_down(id) => return Err(fault),
                Err(fault) => self.driver().shut(id, ModuleState::Lost(fault.to_string())),
            }
            self.peers.announce_modules(self.shared);
        }
        let module = self.open(port, discovery)?;
        let old = self.descriptor(id);
        // What `resume` has refused must not happen behind the application's back.
        if old.state == ModuleState::Suspended && describes(&old.info, port) {
            check_successor(
                old,
                module.info(),
                is_alone(&self.shared.local, self.component),
            )?;
        }
        let descriptor = ModuleDescriptor {
            info: module.info().clone(),
            ..self.descriptor(id).clone()
        };
        self.check_room(id, &descriptor)?;
        self.install(id, descriptor, module, "is back")
    }

    fn add(
        &mut self,
        port: &PortInfo,
        away: &mut Vec<u8>,
        discovery: &mut dyn Discovery,
    ) -> Result<(), Fault> {
        let module = self.open(port, discovery)?;
        let mut descriptor =
            ModuleDescriptor::new(self.component.to_owned(), module.info().clone());
        // Until it is known, as long as it can be.
        descriptor.since = u32::MAX;
        let modules = &self.shared.local.modules;
        let retired = (0..)
            .zip(modules)
            .filter(|(_, it)| it.state == ModuleState::Retired);
        let free = retired.map(|(id, _)| id).chain([modules.len() as u8]);
        let mut places = free.chain(away.iter().rev().copied().filter(|id| self.is_down(*id)));
        let place = places.find(|id| *id < DISCOVERY && self.check_room(*id, &descriptor).is_ok());
        let id = place.ok_or_else(no_room)?;
        if let Some(at) = away.iter().position(|it| *it == id) {
            self.retire(away.remove(at));
        }
        descriptor.since = self.shared.local.revision + 1;
        self.install(id, descriptor, module, "has appeared")
    }

    fn open(
        &self,
        port: &PortInfo,
        discovery: &mut dyn Discovery,
    ) -> Result<Box<dyn Module>, Fault> {
        let mut module = discovery.open(self.component, port, &self.infos())?;
        if self.shared.activated {
            module.activate()?;
        }
        Ok(module)
    }

    /// Peers plan from the list as it is sent, so none of it may be cut.
    fn check_room(&self, id: u8, descriptor: &ModuleDescriptor) -> Result<(), Fault> {
        let mut local = self.shared.local.clone();
        put(&mut local.modules, id, descriptor.clone());
        local.fits().then_some(()).ok_or_else(no_room)
    }

    fn install(
        &mut self,
        id: u8,
        descriptor: ModuleDescriptor,
        module: Box<dyn Module>,
        news: &str,
    ) -> Result<(), Fault> {
        (self
            .transports
            .install((id, descriptor.label()), module, &*self.shared.environment))
        .map_err(|error| Fault::call("epoll_ctl", error))?;
        let timeout = match descriptor.info.host_only {
            true => self.shared.settings.timeout_within_host(),
            false => self.shared.settings.connect_timeout,
        };
        self.peers.wireup_mut().set_connect_timeout(id, timeout);
        self.peers.links_mut().add_module(id);
        self.publish(id, descriptor, news);
        Ok(())
    }

    fn publish(&mut self, id: u8, mut descriptor: ModuleDescriptor, news: &str) {
        let old = self.shared.local.modules.get(usize::from(id));
        self.shared.drains.follow(old, &mut descriptor);
        put(&mut self.shared.local.modules, id, descriptor);
        self.log(id, news);
        self.driver().set_state(id, ModuleState::Up);
        self.peers.announce_modules(self.shared);
        self.driver().redial(id);
    }

    fn log(&self, id: u8, news: &str) {
        let (own, module) = (self.shared.names.own_prefix(), self.descriptor(id));
        let addresses = Vec::from_iter(module.info.addresses.iter().map(Address::to_string));
        log_later!(
            INFO,
            "{own}{} {news} ({})",
            module.label(),
            addresses.join(", ")
        );
    }

    fn driver(&mut self) -> Driver<'_> {
        Driver::new(self.peers, self.transports, self.shared)
    }
}

fn put(modules: &mut Vec<ModuleDescriptor>, id: u8, mut descriptor: ModuleDescriptor) {
    // The room for such notes was shared out at start-up.
    descriptor.info.left_out.clear();
    match modules.get_mut(usize::from(id)) {
        Some(place) => *place = descriptor,
        None => modules.push(descriptor),
    }
}

/// A port's addresses, each with a number that takes as much room in a list as any.
fn addresses(port: &PortInfo) -> impl Iterator<Item = Address> {
    port.addresses.iter().map(|&(ip, prefix)| Address::Ip {
        socket: (ip, u16::MAX).into(),
        prefix,
    })
}

/// Whether a module has the port's name and addresses, in any order.
fn describes(info: &ModuleInfo, port: &PortInfo) -> bool {
    let is_at = |address: &Address, at: (IpAddr, u8)| matches!(address, Address::Ip { socket, prefix } if (socket.ip(), *prefix) == at);
    info.name == port.name
        && info.addresses.len() == port.addresses.len()
        && (port.addresses.iter()).all(|at| info.addresses.iter().any(|it| is_at(it, *at)))
}

fn no_room() -> Fault {
    Fault::failed(
        "the endpoint's list of modules is full; exclude the interfaces that it does not need",
    )
}
