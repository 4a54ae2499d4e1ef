//! Opens the transports that the parameters select.

use btl_core::{
    Component, EndpointId, Fault, FaultKind, Injections, Module, ModuleInfo, OpenContext,
};
use mca_params::Params;

use crate::{Error, ErrorKind, Result};

// The built-in transports. Naming a crate is what makes the linker keep its registration.
use {btl_openib as _, btl_sm as _, btl_tcp as _};

/// All that is needed to open a component, at the start or again later.
pub(super) struct Opener {
    pub params: Params,
    pub id: EndpointId,
    pub local_job: bool,
    pub faults: Injections,
}

/// What came of opening the selected components.
#[derive(Default)]
pub(crate) struct Opening {
    /// The components that declined, and why.
    pub declined: Vec<(&'static str, Fault)>,
    /// About the parameters. The same on every rank of a job, as a rule.
    pub warnings: Vec<String>,
}

pub(super) type Opened = Vec<(String, Box<dyn Module>)>;

impl Opener {
    pub fn open(
        &self,
        component: &dyn Component,
        previous: &[ModuleInfo],
    ) -> Result<Vec<Box<dyn Module>>, Fault> {
        let mut context = OpenContext::new(&self.params, self.id);
        (context.local_job, context.previous) = (self.local_job, previous);
        context.faults = self.faults.clone();
        let opened = bml_host::above_standard(|| btl_core::inject::open(component, &context));
        bml_host::log::flush();
        opened
    }

    pub fn open_selected(&self) -> Result<(Opened, Opening)> {
        let components = btl_core::components();
        let names: Vec<_> = components
            .iter()
            .map(|component| component.name())
            .collect();
        let selected = self.params.transports(&names)?;
        let mut opening = Opening::default();
        opening.warnings.extend(
            self.params
                .warnings()
                .iter()
                .chain(selected.warnings())
                .cloned(),
        );
        opening.warnings.extend(self.faults.warning());
        let mut modules = Vec::new();
        for component in components
            .into_iter()
            .filter(|component| selected.contains(component.name()))
        {
            let name = component.name();
            match self.open(component, &[]) {
                Ok(opened) => {
                    modules.extend(opened.into_iter().map(|module| (name.to_owned(), module)))
                }
                Err(fault) if fault.kind() == FaultKind::Parameter => {
                    return Err(Error::new(
                        ErrorKind::Parameter,
                        format_args!("{name}: {fault}"),
                    ));
                }
                Err(fault) => opening.declined.push((name, fault)),
            }
        }
        Ok((modules, opening))
    }
}

/// A registered transport, and what it finds on this host.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Transport {
    /// Its name in the `btl` parameter.
    pub name: &'static str,
    /// Its modules, if it can run.
    pub modules: Vec<ModuleInfo>,
    /// Why it cannot run or was not selected.
    pub declined: Option<String>,
}

/// Opens and closes each selected transport, to see what an endpoint would have.
///
/// # Errors
/// If a parameter is wrong.
pub fn transports(params: &Params) -> Result<Vec<Transport>> {
    let id = bml_proto::card::id_of(&random()?);
    let opener = Opener {
        params: params.clone(),
        id,
        local_job: false,
        faults: btl_core::inject::read(params, None),
    };
    let (modules, opening) = opener.open_selected()?;
    let describe = |component: &dyn Component| {
        let name = component.name();
        let own = modules.iter().filter(|(component, _)| component == name);
        let modules: Vec<_> = own.map(|(_, module)| module.info().clone()).collect();
        let fault = opening
            .declined
            .iter()
            .find(|(declined, _)| *declined == name);
        let unselected = || {
            modules
                .is_empty()
                .then(|| "left out by the `btl` parameter".to_owned())
        };
        Transport {
            name,
            declined: fault
                .map(|(_, fault)| fault.to_string())
                .or_else(unselected),
            modules,
        }
    };
    Ok(btl_core::components().into_iter().map(describe).collect())
}

pub(super) fn random() -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    // Up to 256 bytes always come whole.
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })
    .map_err(|error| super::system_error("getrandom", error))?;
    Ok(bytes)
}

/// The rank that a launcher gave this process, so that `bml_inject` can name it even when a host
/// runtime, and not bml, talks to the launcher.
pub(super) fn rank_hint() -> Option<u32> {
    let names = [
        "BML_RANK",
        "PMIX_RANK",
        "PMI_RANK",
        "OMPI_COMM_WORLD_RANK",
        "SLURM_PROCID",
    ];
    names
        .iter()
        .find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// What the ranks of one job on this host have in common, under a launcher that bml does not talk to.
pub(super) fn job_hint() -> String {
    let named = ["BML_ROOT", "PMIX_NAMESPACE"].map(std::env::var);
    (named.into_iter().flatten().next())
        .unwrap_or_else(|| std::os::unix::process::parent_id().to_string())
}
