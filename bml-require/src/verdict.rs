//! Whether a runtime that has started can only use bml.

/// What a rank can find out once MPI has started.
pub trait Rank {
    fn variable(&self, name: &str) -> Option<String>;
    fn has_library(&self, name: &str) -> bool;
    /// Whether Open MPI still has this component open. It closes those that it will not use.
    fn has_component(&self, framework: &str, name: &str) -> bool;
    /// Whether this parameter of Open MPI's, an integer, exists and is not zero.
    fn is_enabled(&self, parameter: &str) -> bool;
    fn is_open_mpi(&self) -> bool;
}

const PROVIDER: &str = "FI_PROVIDER";

/// Open MPI's components that reach other hosts by themselves, and what they would carry.
const BYPASSES: [(&str, &[&str], &str); 3] = [
    ("osc", &["ucx", "portals4"], "windows"),
    (
        "btl",
        &["tcp", "uct", "openib", "usnic", "ugni", "portals4"],
        "windows",
    ),
    ("coll", &["portals4"], "collectives"),
];

/// Why bml may not carry everything, and the remedy.
pub fn objection(rank: &impl Rank) -> Option<String> {
    let open_mpi = rank.is_open_mpi().then(|| open_mpi_objection(rank));
    open_mpi.flatten().or_else(|| libfabric_objection(rank))
}

/// The same before MPI starts, as a runtime may abort over another provider and not say why.
pub fn early_objection(rank: &impl Rank) -> Option<String> {
    provider_objection(&rank.variable(PROVIDER)?)
}

fn provider_objection(provider: &str) -> Option<String> {
    (provider != "bml").then(|| {
        format!(
            "FI_PROVIDER is {provider:?}, which lets libfabric use another provider; do not \
             override what `bml env` sets"
        )
    })
}

fn open_mpi_objection(rank: &impl Rank) -> Option<String> {
    const REMEDY: &str = "use `bml env openmpi`, and do not override what it sets";
    if !rank.has_component("pml", "cm") || !rank.has_component("mtl", "ofi") {
        return Some(format!(
            "Open MPI does not send messages through pml/cm and mtl/ofi; {REMEDY}"
        ));
    }
    let is_enabled = |name: &&str| rank.is_enabled(&format!("coll_{name}_enable"));
    if let Some(name) = ["hcoll", "ucc"].into_iter().find(is_enabled) {
        return Some(format!(
            "Open MPI can put collectives on coll/{name}; {REMEDY}"
        ));
    }
    BYPASSES.iter().find_map(|(framework, names, traffic)| {
        let name = names.iter().find(|it| rank.has_component(framework, it))?;
        Some(format!(
            "Open MPI can put {traffic} on {framework}/{name}; {REMEDY}"
        ))
    })
}

fn libfabric_objection(rank: &impl Rank) -> Option<String> {
    if !rank.has_library("libfabric.so") {
        return Some("this MPI library does not use libfabric; use one that is built with it, such as MPICH with ch4:ofi".into());
    }
    if let Some(objection) = provider_objection(&rank.variable(PROVIDER).unwrap_or_default()) {
        return Some(objection);
    }
    // libfabric loads its providers when it is first asked for one.
    (!rank.has_library("libbml-fi.so")).then(|| {
        format!(
            "the MPI library has not loaded libbml-fi.so from FI_PROVIDER_PATH ({:?}); install it \
             there on every host, and do not override what `bml env` sets",
            rank.variable("FI_PROVIDER_PATH").unwrap_or_default()
        )
    })
}
