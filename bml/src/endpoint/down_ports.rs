//! The ports that the user has asked for by name, and that cannot be used.

use bml_proto::{End, Trouble, TroubleKind};
use mca_params::Params;

/// The ports that `btl_tcp_if_include` or `btl_openib_if_include` names and that are down now, each
/// as its module's label, such as `tcp:eth1`. So are inactive RDMA ports whose interfaces have addresses.
/// Such a port may have no module, and so no rail that
/// could show its trouble.
pub fn down_ports(params: &Params) -> Vec<(String, Trouble)> {
    let mut components = btl_core::components();
    let names = Vec::from_iter(components.iter().map(|it| it.name()));
    let selected = params.transports(&names).ok();
    components.retain(|it| selected.as_ref().is_some_and(|all| all.contains(it.name())));
    let mut ports = Vec::new();
    for component in components {
        for (port, fault) in bml_host::above_standard(|| component.down_ports(params)) {
            let trouble = Trouble::new(TroubleKind::Down, End::Local, fault);
            ports.push((format!("{}:{port}", component.name()), trouble));
        }
    }
    ports
}
