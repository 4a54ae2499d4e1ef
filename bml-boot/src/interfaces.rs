//! What this host's interfaces say about an address, when it cannot be used.

use std::net::IpAddr;

use bml_host::net::{self, Netdev};

/// Empty where the system will not say, and then nothing is blamed.
pub(crate) struct Interfaces(Vec<Netdev>);

impl Interfaces {
    pub fn list() -> Self {
        Self(net::netdevs().unwrap_or_default())
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let addresses = self.0.iter().flat_map(|netdev| &netdev.addresses);
        addresses.map(|address| address.net.addr())
    }

    /// Whether some interface has the address, even one that is not yet usable.
    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses().any(|own| own == address)
    }

    /// Why this host cannot reach its own `address`, with the remedy. All such traffic goes
    /// through the loopback interface, whichever interface has the address.
    pub fn loopback_fault(&self, address: IpAddr) -> Option<String> {
        let address = address.to_canonical();
        let Netdev { name, is_up, .. } = self.0.iter().find(|netdev| netdev.is_loopback)?;
        if !is_up && (address.is_loopback() || self.has(address)) {
            return Some(format!(
                "the loopback interface {name} is down; run `ip link set {name} up`"
            ));
        }
        // One IPv4 loopback address serves its whole subnet.
        let serves = |own: IpAddr| own.is_loopback() && own.is_ipv4() == address.is_ipv4();
        if !address.is_loopback() || self.addresses().any(serves) {
            return None;
        }
        let usual = if address.is_ipv4() {
            "127.0.0.1/8"
        } else {
            "::1/128"
        };
        Some(format!(
            "the loopback interface {name} lacks the address {address}; run `ip address add \
             {usual} dev {name}`"
        ))
    }
}
