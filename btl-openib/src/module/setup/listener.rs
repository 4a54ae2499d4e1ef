//! One listener, and the search for a free port.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use btl_core::Fault;

use crate::module::port::Port;
use crate::verbs::{CmChannel, CmId};

/// How often to let the system choose a port before giving up.
const ANY_PORT_ATTEMPTS: usize = 64;

/// The most that the kernel allows. The module applies the user's backlog itself, because the
/// kernel may drop a request that overflows, and leave the dialler waiting for seconds.
const KERNEL_BACKLOG: u16 = 1024;

pub(crate) struct Listener {
    address: SocketAddr,
    prefix: u8,
    id: CmId,
}

impl Listener {
    /// Listens on `preferred` if it is free, or else on the first free port that the settings
    /// allow.
    pub(super) fn open(
        channel: &Arc<CmChannel>,
        port: &Port,
        ip: IpAddr,
        prefix: u8,
        preferred: Option<u16>,
    ) -> Result<Self, Fault> {
        let (settings, inject_failure) = (port.settings(), port.fail_points().fires("listen"));
        let chosen = settings.ports.clone().into_iter().flatten();
        let any = if settings.ports.is_some() {
            0
        } else {
            ANY_PORT_ATTEMPTS
        };
        let ports = preferred
            .into_iter()
            .chain(chosen)
            .chain(std::iter::repeat_n(0, any));
        for number in ports {
            // On iWARP a bind can succeed on a port that TCP holds. Only the listen finds out, and
            // the id cannot be bound again.
            let mut id = CmId::new(channel)?;
            id.set_tos(settings.tos)?;
            let address = SocketAddr::new(ip, number);
            match listen(&mut id, address, inject_failure) {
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

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// The length of the prefix of its subnet.
    pub(super) fn prefix(&self) -> u8 {
        self.prefix
    }

    pub(super) fn with_prefix(self, prefix: u8) -> Self {
        Self { prefix, ..self }
    }

    /// See [`CmId::release_removed_device`].
    pub(super) fn release_removed_device(&self) {
        self.id.release_removed_device();
    }
}

fn listen(
    id: &mut CmId,
    address: SocketAddr,
    inject_failure: bool,
) -> Result<(), (&'static str, io::Error)> {
    id.bind(address)
        .map_err(|error| ("rdma_bind_addr", error))?;
    // The injected failure is a second listen, which the kernel refuses.
    (0..=u8::from(inject_failure))
        .try_for_each(|_| id.listen(KERNEL_BACKLOG))
        .map_err(|error| ("rdma_listen", error))
}

/// The kernel says "not available" when someone holds the port for all addresses.
fn is_taken(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable
    )
}
