//! Listeners, and the search for a port that really listens.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use btl_core::{Address, Fault};

use crate::params::Settings;
use crate::verbs::{CmChannel, CmId};

/// How often to let the system choose a port before giving up.
const ANY_PORT_ATTEMPTS: usize = 64;

/// The most that the kernel allows. The module applies the user's backlog itself, because the
/// kernel may drop a request that overflows, and leave the dialler waiting for seconds.
const KERNEL_BACKLOG: u16 = 1024;

pub(super) struct Listener {
    pub(super) address: SocketAddr,
    pub(super) prefix: u8,
    pub(super) id: CmId,
}

impl Listener {
    /// Listens on `previous` if it is free, or else on the first free port that the settings allow.
    /// `sabotage` makes `rdma_listen` fail.
    pub(super) fn open(
        channel: &Arc<CmChannel>,
        settings: &Settings,
        (ip, prefix): (IpAddr, u8),
        previous: Option<u16>,
        sabotage: bool,
    ) -> Result<Self, Fault> {
        let chosen = settings.ports.clone().into_iter().flatten();
        let any = if settings.ports.is_some() {
            0
        } else {
            ANY_PORT_ATTEMPTS
        };
        let ports = previous
            .into_iter()
            .chain(chosen)
            .chain(std::iter::repeat_n(0, any));
        for port in ports {
            // On iWARP a bind can succeed on a port that TCP holds. Only the listen finds out, and
            // the id cannot be bound again.
            let mut id = CmId::new(channel)?;
            id.set_tos(settings.tos)?;
            let address = SocketAddr::new(ip, port);
            match listen(&mut id, address, sabotage) {
                Ok(()) => {
                    return Ok(Self {
                        address: id.local_address().unwrap_or(address),
                        prefix,
                        id,
                    });
                }
                Err((_, error)) if is_taken(&error) => {}
                Err((call, error)) => {
                    return Err(Fault::call(&format!("{call} on {address}"), error));
                }
            }
        }
        Err(match &settings.ports {
            Some(ports) => Fault::failed(format_args!(
                "every port from {} to {} is in use on {ip}; change \
                 btl_openib_connect_rdmacm_port or btl_openib_connect_rdmacm_port_range",
                ports.start(),
                ports.end()
            )),
            None => Fault::failed(format_args!(
                "found no free port on {ip} in {ANY_PORT_ATTEMPTS} attempts"
            )),
        })
    }

    pub(super) fn advertised(&self) -> Address {
        Address::Ip {
            socket: self.address,
            prefix: self.prefix,
        }
    }
}

fn listen(
    id: &mut CmId,
    address: SocketAddr,
    sabotage: bool,
) -> Result<(), (&'static str, io::Error)> {
    id.bind(address)
        .map_err(|error| ("rdma_bind_addr", error))?;
    // The kernel refuses to listen twice.
    (0..=u8::from(sabotage))
        .try_for_each(|_| id.listen(KERNEL_BACKLOG))
        .map_err(|error| ("rdma_listen", error))
}

/// The second is the answer when someone holds the port for all addresses.
fn is_taken(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable
    )
}
