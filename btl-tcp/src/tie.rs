//! Ties a module's sockets to its own port, where the routing table would send them out of another.
//!
//! That is so when two ports share a subnet, and when a port has lost its carrier but keeps its routes.
//! A tied socket also takes packets only from its own port, and on a host with Linux's default ARP
//! settings they may come in by the other. So each listener has a tied twin and is itself left untied,
//! and on such a host a dial that keeps going unanswered is now and then made untied.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use bml_host::net::{self, Netdev};
use btl_core::Conn;
use ipnet::IpNet;

const MAX_REMEMBERED: usize = 4096;
/// One in this many unanswered dials is untied: soon where a tied one has never worked, and otherwise
/// seldom, since a connection that an untied dial makes stays untied.
const UNTIED_AT_FIRST: u32 = 2;
const UNTIED_LATER: u32 = 8;

#[derive(Default)]
struct Dials {
    /// Since the last one that was answered.
    made: u32,
    tied_has_worked: bool,
}

#[derive(Default)]
pub(crate) struct Tie {
    name: String,
    index: u32,
    /// The subnets whose routes may lead out of another port.
    contested: Vec<IpNet>,
    /// The addresses of this host's other interfaces.
    at_home: Vec<IpAddr>,
    /// The interfaces that have been seen with a carrier.
    were_linked: Vec<u32>,
    dials: HashMap<SocketAddr, Dials>,
    /// Those of them that may yet be answered, and whether each is tied.
    pending: Vec<(Conn, SocketAddr, bool)>,
}

impl Tie {
    /// `own` is the module's interface, if it is there.
    pub(crate) fn update(&mut self, own: Option<&Netdev>, all: &[Netdev]) {
        let is_linked =
            |it: &&Netdev| it.has_carrier || self.were_linked.binary_search(&it.index).is_ok();
        self.were_linked = all.iter().filter(is_linked).map(|it| it.index).collect();
        self.contested.clear();
        self.at_home.clear();
        let Some(own) = own.filter(|it| it.subnets().next().is_some()) else {
            return;
        };
        (self.name, self.index) = (own.name.clone(), own.index);
        for other in all.iter().filter(|it| it.index != own.index) {
            self.contested.extend(own.subnets_shared_with(other));
            let is_unplugged = other.is_up
                && other.awaits_link()
                && self.were_linked.binary_search(&other.index).is_ok();
            self.contested
                .extend(other.subnets().filter(|_| is_unplugged));
            self.at_home
                .extend(other.own_addresses().map(|it| it.net.addr()));
        }
        self.at_home.retain(|ip| !own.owns(*ip));
    }

    /// The interface that the listeners' twins are tied to, if they need any.
    pub(crate) fn device(&self) -> Option<u32> {
        (!self.contested.is_empty()).then_some(self.index)
    }

    /// Whether the address is on another interface of this host. A tied listener there can answer
    /// only its own address, so it is dialled from that.
    pub(crate) fn is_at_home(&self, to: IpAddr) -> bool {
        self.at_home.contains(&to)
    }

    /// The interface to tie a dial to, which will be the connection `conn`.
    pub(crate) fn for_dial(&mut self, to: SocketAddr, conn: Conn) -> Option<u32> {
        let ip = to.ip();
        if self.is_at_home(ip) || !self.contested.iter().any(|net| net.contains(&ip)) {
            return None;
        }
        // IPv6 asks for each address on the port that has it.
        if ip.is_ipv6() || net::settings_for_a_shared_subnet(&self.name).is_empty() {
            return Some(self.index);
        }
        if self.dials.len() >= MAX_REMEMBERED {
            self.dials.clear();
        }
        let dials = self.dials.entry(to).or_default();
        let period = if dials.tied_has_worked {
            UNTIED_LATER
        } else {
            UNTIED_AT_FIRST
        };
        dials.made = dials.made.wrapping_add(1);
        let tied = !dials.made.is_multiple_of(period);
        self.pending.push((conn, to, tied));
        tied.then_some(self.index)
    }

    /// Takes note of the dials that have been answered.
    #[inline]
    pub(crate) fn note_answers(&mut self, is_open: impl Fn(Conn) -> bool) {
        while let Some(at) = self.pending.iter().position(|(conn, ..)| is_open(*conn)) {
            let (_, to, tied) = self.pending.swap_remove(at);
            let dials = self.dials.entry(to).or_default();
            (dials.made, dials.tied_has_worked) = (0, dials.tied_has_worked || tied);
        }
    }

    pub(crate) fn forget(&mut self, conn: Conn) {
        self.pending.retain(|(other, ..)| *other != conn);
    }
}
