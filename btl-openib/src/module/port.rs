//! What a module has from the moment it opens: its port, its listeners and its descriptors.

use std::net::IpAddr;
use std::sync::Arc;

use btl_core::{Address, Fault, Injections, ModuleInfo, OpenContext};

use super::dialler::Dialler;
use super::discover::PortAddress;
use super::listen::Listener;
use super::watch::{Source, Watch};
use crate::credit::NOTE_BUFFERS;
use crate::params::Settings;
use crate::queues::Queue;
use crate::verbs::{CmChannel, CmId, CompletionChannel, Device, PortState};

/// The most reads in flight on a connection.
const MAX_READS: u8 = 16;

pub(super) struct Port {
    pub(super) listeners: Vec<Listener>,
    pub(super) info: ModuleInfo,
    /// With the queues fitted to the device.
    pub(super) settings: Settings,
    pub(super) device: Arc<Device>,
    pub(super) number: u8,
    pub(super) mtu: u8,
    pub(super) reads: u8,
    /// The last report was not [`PortDown`](btl_core::Event::PortDown).
    pub(super) up: bool,
    pub(super) manager: Arc<CmChannel>,
    pub(super) wake_ups: Arc<CompletionChannel>,
    pub(super) dialler: Arc<Dialler>,
    pub(super) watch: Watch,
    faults: Injections,
}

impl Port {
    pub(super) fn open(
        context: &OpenContext<'_>,
        settings: &Settings,
        device: Arc<Device>,
        number: u8,
        state: PortState,
        addresses: &[PortAddress],
    ) -> Result<Self, Fault> {
        let reads = device.max_reads().min(MAX_READS);
        if reads == 0 {
            return Err(Fault::failed(
                "the device has no RDMA reads over reliable connections",
            ));
        }
        let mut settings = settings.clone();
        settings
            .queues
            .iter_mut()
            .for_each(|queue| fit(queue, &device));
        let (mut ranking, mut limits) = (settings.ranking, settings.limits);
        if ranking.bandwidth == 0 {
            ranking.bandwidth = state.megabits;
        }
        if state.max_message > 0 {
            limits.chunk = limits.chunk.min(state.max_message);
        }
        let name = format!("{}:{number}", device.name());
        let mut info = ModuleInfo::new(name, Vec::new(), ranking, limits);
        info.fabric = state.fabric as u8;

        let mut port = Self {
            listeners: Vec::new(),
            info,
            settings,
            number,
            mtu: state.mtu,
            reads,
            up: true,
            manager: CmChannel::new()?,
            wake_ups: CompletionChannel::new(&device)?,
            dialler: Dialler::new()?,
            watch: Watch::new()?,
            device,
            faults: context.faults.clone(),
        };
        port.watch.add(&port.wake_ups, Source::Completions)?;
        port.watch.add(&port.device, Source::Device)?;
        port.watch.add(&port.manager, Source::ConnectionManager)?;
        port.watch.add(&port.dialler, Source::Dialler)?;
        for address in addresses {
            let previous = previous_port(context.previous, &port.info.name, address.ip);
            port.listen(address.ip, address.prefix, previous)?;
        }
        port.info.addresses = port.listeners.iter().map(Listener::advertised).collect();
        Ok(port)
    }

    fn listen(&mut self, ip: IpAddr, prefix: u8, previous: Option<u16>) -> Result<(), Fault> {
        let sabotage = self.injects("listen");
        let listener = Listener::open(
            &self.manager,
            &self.settings,
            (ip, prefix),
            previous,
            sabotage,
        )?;
        self.listeners.push(listener);
        Ok(())
    }

    /// Replaces the listeners, which must end up where they were advertised.
    pub(super) fn listen_again(&mut self) -> Result<(), Fault> {
        let old: Vec<_> = self
            .listeners
            .drain(..)
            .map(|l| (l.address, l.prefix))
            .collect();
        for (address, prefix) in old {
            self.listen(address.ip(), prefix, Some(address.port()))?;
            if self
                .listeners
                .last()
                .is_some_and(|new| new.address != address)
            {
                return Err(Fault::failed(format_args!("{address} has been taken")));
            }
        }
        Ok(())
    }

    /// Whether `bml_inject` wants this call to fail now.
    pub(super) fn injects(&self, point: &str) -> bool {
        self.faults.fires("openib", &self.info.name, point)
    }

    /// The listener whose address suits a connection with `peer`: on its subnet, or of its family.
    pub(super) fn source_for(&self, peer: IpAddr) -> Option<&Listener> {
        let on_subnet = |l: &&Listener| same_subnet(l.address.ip(), peer, l.prefix);
        let of_family = |l: &&Listener| l.address.is_ipv4() == peer.is_ipv4();
        let mut listeners = self.listeners.iter();
        listeners
            .clone()
            .find(on_subnet)
            .or_else(|| listeners.find(of_family))
    }

    /// Queue pair numbers mean something only on their own device, so an id on another is useless.
    pub(super) fn check_owns(&self, id: &CmId) -> Result<(), Fault> {
        match id.device() {
            Some((device, number)) if device == self.device.name() && number == self.number => {
                Ok(())
            }
            _ => Err(Fault::failed(
                "the route to the peer leaves by another RDMA port",
            )),
        }
    }

    /// Why the port cannot carry traffic now, if it cannot.
    pub(super) fn check_health(&mut self) -> Result<(), Fault> {
        let state = self.device.port(self.number)?;
        self.mtu = state.mtu;
        if !state.active {
            return Err(Fault::failed("port down"));
        }
        let Ok(interfaces) = bml_host::above_standard(if_addrs::get_if_addrs) else {
            return Ok(());
        };
        let present = |l: &Listener| interfaces.iter().any(|i| i.ip() == l.address.ip());
        if self.listeners.iter().any(present) {
            Ok(())
        } else {
            Err(Fault::failed("the port lost its IP address"))
        }
    }
}

/// Cuts a queue down to what the device allows.
fn fit(queue: &mut Queue, device: &Device) {
    if queue.shared && device.max_shared_receives() == 0 {
        queue.shared = false;
        queue.count = queue.window;
        queue.window = queue.count / 2;
    }
    let most = match queue.shared {
        true => device.max_shared_receives(),
        false => device.max_requests().saturating_sub(NOTE_BUFFERS.into()),
    };
    queue.count = queue.count.min(most.try_into().unwrap_or(u16::MAX));
    queue.window = queue.window.min(queue.count).max(1);
}

fn previous_port(previous: &[ModuleInfo], name: &str, ip: IpAddr) -> Option<u16> {
    let module = previous.iter().find(|module| module.name == name)?;
    module.addresses.iter().find_map(|address| match address {
        Address::Ip { socket, .. } if socket.ip() == ip => Some(socket.port()),
        _ => None,
    })
}

fn same_subnet(ours: IpAddr, theirs: IpAddr, prefix: u8) -> bool {
    let common = match (ours, theirs) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return false,
    };
    common >= prefix.into()
}
