//! The transports of this host, and what a job would use each module for.

use bml::mca_params::escape;
use bml::{Params, Transport};
use btl_openib::Openib;
use serde::Serialize;

use crate::output;

#[derive(Serialize)]
pub struct Component {
    name: &'static str,
    available: bool,
    reason: Option<String>,
    modules: Vec<Module>,
}

#[derive(Serialize)]
struct Module {
    name: String,
    addresses: Vec<String>,
    host_only: bool,
    exclusivity: u32,
    latency: u32,
    bandwidth: u32,
    eager_limit: u32,
}

pub fn component(transport: &Transport) -> Component {
    let modules = transport.modules.iter().map(|module| Module {
        name: module.name.clone(),
        // A port belongs to this look at the host, and a rank would listen on another.
        addresses: (module.addresses.iter())
            .filter_map(|address| address.to_string().parse::<std::net::SocketAddr>().ok())
            .map(|socket| socket.ip().to_string())
            .collect(),
        host_only: module.host_only,
        exclusivity: module.ranking.exclusivity,
        latency: module.ranking.latency,
        bandwidth: module.ranking.bandwidth,
        eager_limit: module.limits.eager_limit,
    });
    Component {
        name: transport.name,
        available: transport.declined.is_none(),
        reason: transport.declined.clone(),
        modules: modules.collect(),
    }
}

/// A line for each module, best first, and then one for each transport that has none.
pub fn render(components: &[Component], with_ranking: bool) -> String {
    let mut modules = Vec::from_iter(
        (components.iter()).flat_map(|it| it.modules.iter().map(|module| (it.name, module))),
    );
    modules.sort_by_key(|(_, module)| (module.host_only, std::cmp::Reverse(module.exclusivity)));
    let row = |&(transport, module): &(&str, &Module)| {
        let mut row = vec![
            format!("{transport}:{}", escape(&module.name)),
            role(module, modules.iter().map(|(_, other)| *other)).to_owned(),
            module.addresses.join(" "),
        ];
        row.extend(with_ranking.then(|| {
            format!(
                "exclusivity {}, latency {} us, bandwidth {} Mb/s",
                module.exclusivity, module.latency, module.bandwidth
            )
        }));
        row
    };
    let declined = components.iter().filter_map(|it| {
        let reason = escape(it.reason.as_ref()?);
        Some(vec![it.name.to_owned(), format!("not available: {reason}")])
    });
    output::table(&Vec::from_iter(modules.iter().map(row).chain(declined)))
}

/// What the module does towards a peer whose host is like this one.
fn role<'a>(module: &Module, mut all: impl Iterator<Item = &'a Module>) -> &'static str {
    let stands_by = all.any(|other| {
        other.exclusivity > module.exclusivity && (module.host_only || !other.host_only)
    });
    match (module.host_only, stands_by) {
        (false, false) => "between hosts",
        (false, true) => "standby between hosts",
        (true, false) => "within this host",
        (true, true) => "standby within this host",
    }
}

/// Whether RDMA would keep buffers registered for this user. Empty where there is no RDMA.
pub fn registration_cache(components: &[Component], params: &Params) -> String {
    if !(components.iter()).any(|it| it.name == "openib" && it.available) {
        return String::new();
    }
    match Openib::registration_cache(params) {
        Ok(()) => "  RDMA has a registration cache.\n".to_owned(),
        Err(why) => format!(
            "  RDMA has no registration cache, so large messages are slower:\n    {}\n",
            escape(&why)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transport(name: &'static str, exclusivity: u32, modules: &[(&str, bool)]) -> Component {
        let module = |&(name, host_only): &(&str, bool)| Module {
            name: name.to_owned(),
            addresses: Vec::new(),
            host_only,
            exclusivity,
            latency: 1,
            bandwidth: 1,
            eager_limit: 1,
        };
        Component {
            name,
            available: true,
            reason: None,
            modules: modules.iter().map(module).collect(),
        }
    }

    #[test]
    fn tcp_stands_by_for_rdma_and_shared_memory() {
        let components = [
            transport("tcp", 100, &[("lo", true), ("eth0", false)]),
            transport("sm", 65535, &[("memory", true)]),
            transport("openib", 1024, &[("ib:1", false), ("ib:2", false)]),
        ];
        assert_eq!(
            Vec::from_iter(render(&components, false).lines()),
            [
                "  openib:ib:1  between hosts",
                "  openib:ib:2  between hosts",
                "  tcp:eth0     standby between hosts",
                "  sm:memory    within this host",
                "  tcp:lo       standby within this host",
            ]
        );
    }
}
