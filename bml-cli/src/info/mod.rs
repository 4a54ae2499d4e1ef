//! `bml info`: the transports of this host, what is wrong with it, and the parameters.

mod components;
mod diagnosis;
mod parameters;
pub mod ports;
mod reference;
mod traffic_class;

use std::path::Path;

use anyhow::Result;
use bml::Params;
use bml::mca_params::{ParamInfo, Unused, escape};
use serde::Serialize;

use self::components::{Component, component};
use self::diagnosis::Finding;
use self::traffic_class::TrafficClass;
pub use self::traffic_class::requested_tos;
use crate::args::Info;
use crate::output;

#[derive(Serialize)]
struct Listing<'a> {
    version: &'static str,
    components: Vec<Component>,
    params: Vec<&'a ParamInfo>,
    unused: &'a [Unused],
    diagnosis: Vec<Finding>,
    traffic_classes: Vec<TrafficClass>,
}

pub fn show(args: &Info) -> Result<()> {
    if args.markdown {
        return output::print(reference::page(&Params::default()));
    }
    let params = args.parameters.builder().load()?;
    bml::logging::init(&params);
    let chosen = match &args.param {
        Some(name) => vec![params.find(name)?],
        None => params.iter().collect(),
    };
    let transports = bml::transports(&params)?;
    let selected = params.transports(&Vec::from_iter(
        transports.iter().map(|transport| transport.name),
    ))?;
    for warning in params.warnings().iter().chain(selected.warnings()) {
        tracing::warn!("{warning}");
    }
    let ports = ports::list(Path::new(ports::CLASS));
    let listing = Listing {
        version: env!("CARGO_PKG_VERSION"),
        components: transports.iter().map(component).collect(),
        params: chosen,
        unused: params.unused(),
        diagnosis: diagnosis::examine(&params, &transports, &ports),
        traffic_classes: traffic_class::list(&params, &ports),
    };
    match (args.json, &args.param) {
        (true, _) => output::print_json(&listing),
        (false, Some(_)) => output::print(parameters::describe(listing.params[0])),
        (false, None) => output::print(render(&listing, &params, args)),
    }
}

fn render(listing: &Listing<'_>, params: &Params, args: &Info) -> String {
    let host = rustix::system::uname();
    [
        format!(
            "bml {} on {}\n\nTransports\n",
            listing.version,
            escape(&host.nodename().to_string_lossy())
        ),
        components::render(&listing.components, args.all || args.long),
        components::registration_cache(&listing.components, params),
        diagnosis::render(&listing.diagnosis),
        traffic_class::render(&listing.traffic_classes),
        match (args.long, args.all) {
            (true, _) => parameters::explained(&listing.params),
            (false, true) => parameters::all(&listing.params),
            (false, false) => parameters::changed(&listing.params),
        },
        parameters::unused(listing.unused),
    ]
    .concat()
}
