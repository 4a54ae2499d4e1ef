//! Whether, and from which address, a remote one can be reached.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use bml_host::Descriptor;
use btl_core::Address;
use ipnet::IpNet;
use rustix::io::Errno;
use rustix::net::{self, SocketType};

use crate::socket::{FLAGS, family};

const MAX_REMEMBERED: usize = 4096;

/// The local address to dial `to` from: one on its subnet, or else the first of its family.
pub(crate) fn source(local: impl Iterator<Item = IpNet>, to: IpAddr) -> Option<IpAddr> {
    local
        .filter(|net| net.addr().is_ipv4() == to.is_ipv4())
        .min_by_key(|net| !net.contains(&to))
        .map(|net| net.addr())
}

pub(crate) struct Routes {
    local: Vec<IpNet>,
    /// By host rather than subnet, since a route may cover only part of one.
    known: HashMap<IpAddr, bool>,
}

impl Routes {
    pub(crate) fn new(local: Vec<IpNet>) -> Self {
        Self {
            local,
            known: HashMap::new(),
        }
    }

    pub(crate) fn forget(&mut self) {
        self.known.clear();
    }

    pub(crate) fn reaches(&mut self, address: &Address) -> bool {
        let &Address::Ip { socket: to, .. } = address else {
            return false;
        };
        if self.local.iter().any(|net| net.contains(&to.ip())) {
            return true;
        }
        let Some(from) = source(self.local.iter().copied(), to.ip()) else {
            return false;
        };
        if self.known.len() >= MAX_REMEMBERED {
            self.forget();
        }
        *(self.known.entry(to.ip())).or_insert_with(|| has_route(from, to))
    }
}

/// Connecting a datagram socket looks the route up and sends nothing. In doubt, the answer is yes.
fn has_route(from: IpAddr, to: SocketAddr) -> bool {
    if from.is_loopback() {
        return false;
    }
    let open = || net::socket_with(family(from), SocketType::DGRAM, FLAGS, None);
    let Ok(probe) = Descriptor::open(open) else {
        return true;
    };
    // The last two are how the kernel reports blackhole and prohibit routes.
    net::bind(&probe, &SocketAddr::new(from, 0)).is_err()
        || !matches!(
            net::connect(&probe, &to),
            Err(Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::INVAL | Errno::ACCESS)
        )
}
