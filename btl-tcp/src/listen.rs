//! Finding a port that is free on every address, so that a process needs only one.

use std::net::{IpAddr, SocketAddr};

use btl_core::{Address, Fault, ModuleInfo};
use rustix::io::Errno;

use crate::acceptor::Listener;
use crate::interfaces::Interface;
use crate::params::{PortRange, Settings};
use crate::socket::{self, Buffers};

/// The kernel's choice is free on the first address, and may be taken on another.
const KERNEL_CHOICES: usize = 64;

/// A listener on each address of each interface, in their order.
pub(crate) fn on_all(
    interfaces: &[Interface],
    settings: &Settings,
    previous: &[ModuleInfo],
) -> Result<Vec<Vec<Listener>>, Fault> {
    let addresses = (interfaces.iter().flat_map(|i| &i.addresses)).map(|net| net.addr());
    let groups = match (&settings.ports_v4, &settings.ports_v6) {
        (Some(v4), Some(v6)) if v4.ports != v6.ports => {
            let (of_v4, of_v6) = addresses.partition(IpAddr::is_ipv4);
            vec![(of_v4, Some(v4)), (of_v6, Some(v6))]
        }
        (v4, v6) => vec![(addresses.collect::<Vec<_>>(), v4.as_ref().or(v6.as_ref()))],
    };
    let mut all = Vec::new();
    for (addresses, range) in groups {
        let old = previous_port(previous, &addresses);
        all.extend(on_one_port(&addresses, old, range, settings.buffers)?);
    }
    let mut take = |address| {
        let at = all.iter().position(|(_, bound)| bound.ip() == address)?;
        Some(all.swap_remove(at))
    };
    Ok((interfaces.iter())
        .map(|i| {
            i.addresses
                .iter()
                .filter_map(|net| take(net.addr()))
                .collect()
        })
        .collect())
}

fn previous_port(previous: &[ModuleInfo], addresses: &[IpAddr]) -> Option<u16> {
    (previous.iter().flat_map(|module| &module.addresses)).find_map(|address| match address {
        Address::Ip { socket, .. } if addresses.contains(&socket.ip()) => Some(socket.port()),
        _ => None,
    })
}

fn on_one_port(
    addresses: &[IpAddr],
    previous: Option<u16>,
    range: Option<&PortRange>,
    buffers: Buffers,
) -> Result<Vec<Listener>, Fault> {
    let ports: Box<dyn Iterator<Item = u16>> = match range {
        Some(range) => Box::new(range.ports.clone()),
        None => Box::new(std::iter::repeat_n(0, KERNEL_CHOICES)),
    };
    let mut last = Fault::failed("no port was tried");
    for port in previous.into_iter().chain(ports) {
        match try_port(addresses, port, buffers) {
            Ok(listeners) => return Ok(listeners),
            Err((address, error)) => {
                last = Fault::call(&format!("listen on {address}"), error);
                if !matches!(error, Errno::ADDRINUSE | Errno::ACCESS) {
                    return Err(last);
                }
            }
        }
    }
    let Some(PortRange { ports, names }) = range else {
        return Err(last);
    };
    let ([min, count], first, end) = (names, ports.start(), ports.end());
    Err(Fault::failed(format_args!(
        "no free port in {first}-{end} ({last}); each process needs one, so widen the range with \
         {min} and {count}"
    )))
}

fn try_port(
    addresses: &[IpAddr],
    mut port: u16,
    buffers: Buffers,
) -> Result<Vec<Listener>, (SocketAddr, Errno)> {
    let listen = |&ip| {
        let address = SocketAddr::new(ip, port);
        let listener = socket::listen(address, buffers).map_err(|error| (address, error))?;
        port = listener.1.port();
        Ok(listener)
    };
    addresses.iter().map(listen).collect()
}
