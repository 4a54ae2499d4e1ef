//! Finding a port that is free on every address, so that a process needs only one.

use std::net::{IpAddr, SocketAddr};

use btl_core::{Address, Fault, ModuleInfo};
use rustix::io::Errno;
use rustix::net::{self, sockopt};

use crate::acceptor::Listener;
use crate::interfaces::Interface;
use crate::params::{PortRange, Settings};
use crate::socket::{self, Buffers, Watched};

/// The kernel's choice is free on the first address, and may be taken on another.
const KERNEL_CHOICES: usize = 64;

/// A listener on each address, in no order.
pub(crate) fn on_each(
    addresses: impl Iterator<Item = IpAddr>,
    settings: &Settings,
    previous: &[ModuleInfo],
) -> Result<Vec<Listener>, Fault> {
    let groups = match (&settings.ports_v4, &settings.ports_v6) {
        (Some(v4), Some(v6)) if v4.ports != v6.ports => {
            let (of_v4, of_v6) = addresses.partition(IpAddr::is_ipv4);
            vec![(of_v4, Some(v4)), (of_v6, Some(v6))]
        }
        (v4, v6) => vec![(addresses.collect::<Vec<_>>(), v4.as_ref().or(v6.as_ref()))],
    };
    let mut all = Vec::new();
    for (addresses, range) in groups {
        let old = previous_port(previous, &addresses, settings);
        all.extend(on_one_port(&addresses, old, range, settings.buffers)?);
    }
    Ok(all)
}

/// A listener on each address of each interface, in their order.
pub(crate) fn on_all(
    interfaces: &[Interface],
    settings: &Settings,
    previous: &[ModuleInfo],
) -> Result<Vec<Vec<Listener>>, Fault> {
    let addresses = (interfaces.iter().flat_map(|i| &i.addresses)).map(|net| net.addr());
    let mut all = on_each(addresses, settings, previous)?;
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

/// A second listener on the same address, which takes the connections that come in by one interface.
pub(crate) fn twin((plain, address): &Listener, device: u32, buffers: Buffers) -> Option<Listener> {
    let fd = socket::stream(address.ip(), buffers).ok()?;
    socket::tie_to_device(&fd, device).then_some(())?;
    // The port is shared only for this moment, so that no other process can join it later.
    let listen = || {
        sockopt::set_ip_freebind(&fd, true)?;
        sockopt::set_socket_reuseport(plain, true)?;
        sockopt::set_socket_reuseport(&fd, true)?;
        net::bind(&fd, address)?;
        net::listen(&fd, i32::MAX)
    };
    let listening = listen();
    sockopt::set_socket_reuseport(plain, false).ok();
    listening.ok().map(|()| (Watched::new(fd), *address))
}

/// The port that one of these addresses had, or else the one that the process has on its others.
fn previous_port(
    previous: &[ModuleInfo],
    addresses: &[IpAddr],
    settings: &Settings,
) -> Option<u16> {
    let sockets =
        (previous.iter().flat_map(|module| &module.addresses)).filter_map(|it| match it {
            Address::Ip { socket, .. } => Some(socket),
            _ => None,
        });
    let one_range = settings.ports_v4.is_none() || settings.ports_v6.is_none();
    let has_family = |ip: IpAddr| addresses.iter().any(|it| it.is_ipv4() == ip.is_ipv4());
    let usable = sockets.filter(|it| one_range || has_family(it.ip()));
    usable
        .min_by_key(|it| !addresses.contains(&it.ip()))
        .map(SocketAddr::port)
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
