//! Opens the transports that the parameters select, and the runtime over them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bml_proto::{Parts, Settings, Worker};
use btl_core::wireup::Secret;
use btl_core::{Component, EndpointId, Fault, FaultKind, Host, Module, ModuleInfo};
use mca_params::Params;

use super::discovery::{HostWatch, Site};
use super::{placement, report};
use crate::runtime::{Linux, Pollers, ProgressThread, Runtime, System, close_at_exit};
use crate::{Error, ErrorKind, Result};

// The built-in transports. Naming a crate is what makes the linker keep its registration.
use {btl_openib as _, btl_sm as _, btl_tcp as _};

mca_params::declare! {
    /// Run a thread that connects, acknowledges and replays while the application is not calling
    /// bml. Without it, a process that computes for longer than bml_peer_timeout may be given up.
    pub(crate) static PROGRESS_THREAD: bool = "bml_progress_thread", default "true";
    /// How long a waiting call polls with nothing arriving before it sleeps. While messages
    /// keep coming further apart than this, it sleeps after 30 microseconds.
    static SPIN_TIME: Duration = "bml_spin_time", default "1ms";
}

/// All that is needed to open a component, at the start or again later.
pub(super) struct Opener {
    site: Site,
    secret: Secret,
}

/// What came of opening the selected components.
#[derive(Default)]
pub(crate) struct Opening {
    /// The components that declined, and why.
    declined: Vec<(&'static str, Fault)>,
    /// About the parameters. The same on every rank of a job, as a rule.
    warnings: Vec<String>,
}

impl Opening {
    pub fn declined(&self) -> &[(&'static str, Fault)] {
        &self.declined
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn log(&self) {
        for warning in &self.warnings {
            bml_host::log!(WARN, "{warning}");
        }
        for (name, fault) in &self.declined {
            match fault.kind() {
                FaultKind::Absent => bml_host::log!(DEBUG, "{name} is not used: {fault}"),
                _ => bml_host::log!(WARN, "{name} is not used: {fault}"),
            }
        }
    }
}

type Opened = Vec<(String, Box<dyn Module>)>;

impl Opener {
    pub fn new(params: &Params, rank: Option<u32>, local_job: bool) -> Result<Self> {
        let secret = random()?;
        let site = Site {
            params: params.clone(),
            id: bml_proto::card::id_of(&secret),
            local_job,
            faults: btl_core::read_injections(params, rank),
        };
        Ok(Self { site, secret })
    }

    pub fn params(&self) -> &Params {
        &self.site.params
    }

    pub fn id(&self) -> EndpointId {
        self.site.id
    }

    /// Also gives the time from which the worker's clock counts.
    pub fn open_runtime(&self) -> Result<(Runtime, Instant, Opening)> {
        bml_host::log::set_level(crate::verbosity::level(&self.site.params));
        if self.site.params.get(&bml_host::MEMBARRIER) {
            Linux::register();
        }
        self.site.faults.hold_clock();
        // Subscribing comes first, so that no port appears unnoticed after the others were opened.
        let watch = HostWatch::open(&self.site, &self.selected()?.0);
        let (modules, opening) = self.open_selected()?;
        let pollers = Pollers::new().map_err(|error| system_error("epoll_create", error))?;
        let (pollers, opened) = (Arc::new(pollers), Instant::now());
        let worker = Worker::new(Parts {
            settings: Settings::new(&self.site.params),
            host: Host::current(),
            secret: self.secret,
            seed: random()?,
            modules,
            environment: Box::new(System::new(opened, Arc::clone(&pollers))),
            memory: placement::memory(),
            local_ranks: placement::local_ranks(),
            has_progress_thread: self.site.params.get(&PROGRESS_THREAD),
        });
        let mut worker = worker.map_err(|error| system_error("epoll_ctl", error))?;
        if let Some(watch) = watch {
            (worker.discover(Box::new(watch))).map_err(|error| system_error("epoll_ctl", error))?;
        }
        let runtime = Runtime::new(worker, pollers, self.site.params.get(&SPIN_TIME));
        Ok((runtime, opened, opening))
    }

    pub fn start(&self, runtime: &Arc<Runtime>) -> Result<Option<ProgressThread>> {
        self.site.faults.restart_clock();
        close_at_exit(runtime, report::traffic_if_wanted(&self.site.params));
        let wanted = self.site.params.get(&PROGRESS_THREAD);
        let thread = wanted.then(|| ProgressThread::start(runtime)).transpose();
        thread.map_err(|error| system_error("starting the progress thread", error))
    }

    pub fn open(
        &self,
        component: &dyn Component,
        previous: &[ModuleInfo],
    ) -> Result<Vec<Box<dyn Module>>, Fault> {
        let context = self.site.context(previous);
        let opened = bml_host::above_standard(|| btl_core::open_injected(component, &context));
        bml_host::log::flush();
        opened
    }

    /// The components that the `btl` parameter selects, and what is wrong with it.
    fn selected(&self) -> Result<(Vec<&'static dyn Component>, Vec<String>)> {
        let mut components = btl_core::components();
        let names = Vec::from_iter(components.iter().map(|component| component.name()));
        let selected = self.site.params.transports(&names)?;
        components.retain(|component| selected.contains(component.name()));
        Ok((components, selected.warnings().to_vec()))
    }

    fn open_selected(&self) -> Result<(Opened, Opening)> {
        let (components, warnings) = self.selected()?;
        let mut opening = Opening::default();
        opening
            .warnings
            .extend(self.site.params.warnings().iter().cloned());
        opening.warnings.extend(warnings);
        opening.warnings.extend(self.site.faults.warning());
        let mut modules = Vec::new();
        for component in components {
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
    let (modules, opening) = Opener::new(params, None, false)?.open_selected()?;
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

fn random() -> Result<[u8; 16]> {
    bml_host::random().map_err(|error| system_error("getrandom", error))
}

pub(super) fn system_error(call: &str, error: impl Into<std::io::Error>) -> Error {
    Error::new(ErrorKind::Exhausted, Fault::call(call, error))
}
