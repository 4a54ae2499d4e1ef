//! What the host's interfaces say about a name that is to be drained.

use std::path::Path;

use anyhow::Result;
use bml::mca_params::escape;
use bml_host::net::{netdevs, settings_for_a_shared_subnet};

use crate::output;

/// Whether the name is that of a transport, or of an interface or RDMA port that this host has.
pub fn exists(name: &str) -> Result<bool> {
    let is_interface = |name: &str| anyhow::Ok(netdevs()?.iter().any(|it| it.name == name));
    let is_rdma = |name: &str| {
        let (device, port) = name.split_once(':').unwrap_or((name, "1"));
        let path = format!("/sys/class/infiniband/{device}/ports/{port}");
        !name.contains('/') && !port.is_empty() && Path::new(&path).exists()
    };
    Ok(match name.split_once(':') {
        Some(("tcp", interface)) => is_interface(interface)?,
        Some(("openib", port)) => is_rdma(port),
        _ => {
            ["sm", "sm:memory", "tcp", "openib"].contains(&name)
                || is_interface(name)?
                || is_rdma(name)
        }
    })
}

/// The bond or bridge that the interface belongs to.
pub fn master_of(name: &str) -> Option<String> {
    let (all, name) = (netdevs().ok()?, name.strip_prefix("tcp:").unwrap_or(name));
    let master = all.iter().find(|it| it.name == name)?.master?;
    Some(all.into_iter().find(|it| it.index == master)?.name)
}

/// The other port's proof may have come in by the drained one.
pub fn warn_of_a_shared_subnet(module: &str) -> Option<()> {
    let (all, name) = (netdevs().ok()?, module.strip_prefix("tcp:")?);
    let own = all.iter().find(|it| it.name == name)?;
    let other =
        (all.iter()).find(|it| own.subnets_shared_with(it).any(|net| net.addr().is_ipv4()))?;
    let settings = settings_for_a_shared_subnet(name).join(" ");
    (!settings.is_empty()).then(|| {
        output::note(&format!(
            "bml: warning: {} shares a subnet with {name}, and its packets may still arrive there; run \
             `sysctl -w {settings}` on every host, and let their ARP entries expire, before you take {name} down\n",
            escape(&other.name)
        ));
    })
}
