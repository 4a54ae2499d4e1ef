//! Whether, and from which address, a remote one can be reached.

use std::collections::HashMap;
use std::net::IpAddr;

use btl_core::Address;
use ipnet::IpNet;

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
        *(self.known.entry(to.ip())).or_insert_with(|| has_route(from, to.ip()))
    }
}

/// In doubt the answer is yes, since a dial will show the truth.
fn has_route(from: IpAddr, to: IpAddr) -> bool {
    !from.is_loopback() && bml_host::net::has_route(from, to).unwrap_or(true)
}
