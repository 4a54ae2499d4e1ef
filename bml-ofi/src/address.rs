//! The two things that 64 bytes of address can be: a card, or the host and port that serve one.
//!
//! | Bytes of a service | Content |
//! |---|---|
//! | 0..4 | A mark that no card begins with |
//! | 4..6 | Port, or 0 for none |
//! | 6..10 | IPv6 scope |
//! | 10..26 | IPv6 address, or an IPv4 one mapped to it |

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

use bml::{Card, Params, card_service};

use crate::abi::*;
use crate::errno::{Errno, Result};

pub type AddressBytes = [u8; Card::LEN];

const MARK: &[u8; 4] = b"\xffsvc";

/// Where an endpoint's card is served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Service(pub SocketAddr);

impl Service {
    /// The source address of a program that has named none.
    pub const NONE: Self = Self(SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0));

    pub fn to_bytes(self) -> AddressBytes {
        let (ip, scope) = match self.0 {
            SocketAddr::V4(address) => (address.ip().to_ipv6_mapped(), 0),
            SocketAddr::V6(address) => (*address.ip(), address.scope_id()),
        };
        let (port, scope) = (self.0.port().to_be_bytes(), scope.to_be_bytes());
        let fields = [&MARK[..], &port, &scope, &ip.octets()].concat();
        std::array::from_fn(|at| fields.get(at).copied().unwrap_or(0))
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (port, rest) = bytes.strip_prefix(MARK)?.split_first_chunk()?;
        let (scope, rest) = rest.split_first_chunk()?;
        let ip = Ipv6Addr::from(*rest.first_chunk::<16>()?);
        let port = u16::from_be_bytes(*port);
        Some(Self(match ip.to_ipv4_mapped() {
            Some(ip) => (ip, port).into(),
            None => SocketAddrV6::new(ip, port, 0, u32::from_be_bytes(*scope)).into(),
        }))
    }

    /// `None` without a port, since then nothing listens.
    pub fn socket(self) -> Option<SocketAddr> {
        Some(self.0).filter(|it| it.port() != 0)
    }
}

/// The card behind an address. For a service, this waits for its server.
pub fn card_of(address: &AddressBytes, params: &Params) -> Result<Card> {
    let Some(service) = Service::from_bytes(address) else {
        return Card::from_bytes(address).map_err(|error| {
            bml_host::log!(WARN, "fi_av_insert: {error}");
            Errno(FI_EINVAL)
        });
    };
    let Some(socket) = service.socket() else {
        let remedy = "give fi_getinfo one, or insert what fi_getname gave the peer";
        bml_host::log!(WARN, "fi_av_insert: the address has no service; {remedy}");
        return Err(Errno(FI_EINVAL));
    };
    card_service::fetch(socket, params).map_err(|error| {
        let remedy = "its server must open an endpoint with that service and FI_SOURCE";
        bml_host::log!(
            WARN,
            "fi_av_insert: no address came from {socket} ({error}); {remedy}"
        );
        Errno(FI_EADDRNOTAVAIL)
    })
}

/// This text ends up in logs, so it must not show a card's secret. `Debug` does not.
pub fn describe(address: &AddressBytes) -> String {
    match (Service::from_bytes(address), Card::from_bytes(address)) {
        (Some(Service(socket)), _) => format!("bml://{socket}"),
        (_, Ok(card)) => format!("bml://{card:?}"),
        _ => "bml://invalid".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_survives_its_bytes_and_is_never_a_card() {
        for text in ["[::]:0", "192.0.2.7:65535", "[fe80::1%3]:9228"] {
            let service = Service(text.parse().unwrap());
            assert_eq!(Service::from_bytes(&service.to_bytes()), Some(service));
            assert_eq!(describe(&service.to_bytes()), format!("bml://{text}"));
            assert!(Card::from_bytes(&service.to_bytes()).is_err());
        }
    }

    #[test]
    fn any_bytes_are_read_without_a_panic_and_the_same_again() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let mut bytes = MARK.to_vec();
            bytes.extend(std::iter::repeat_with(|| random.u8(..)).take(Card::LEN - MARK.len()));
            bytes.truncate(random.usize(..=Card::LEN));
            let service = Service::from_bytes(&bytes);
            assert_eq!(service.is_some(), bytes.len() >= 26);
            assert_eq!(
                service.and_then(|it| Service::from_bytes(&it.to_bytes())),
                service
            );
        }
    }
}
