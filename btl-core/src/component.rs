//! Kinds of transport, and the registry that finds them.

use mca_params::Params;

use crate::{EndpointId, Fault, Host, Injections, Module, ModuleInfo, PortInfo};

/// A kind of transport, such as `tcp`.
pub trait Component: Sync {
    /// The name used in the `btl` parameter and as the prefix `btl_<name>_` of its own.
    fn name(&self) -> &'static str;

    /// Opens a listening module on each usable port or interface, best first.
    ///
    /// # Errors
    /// The component declines when it has no module to offer, and the fault says why.
    fn open(&self, context: &OpenContext<'_>) -> Result<Vec<Box<dyn Module>>, Fault>;

    /// The ports that [`open`](Self::open) would use now. A component whose modules never change
    /// lists none.
    ///
    /// # Errors
    /// If it cannot tell. bml leaves the modules as they are, and asks again.
    fn ports(&self, _context: &OpenContext<'_>) -> Result<Vec<PortInfo>, Fault> {
        Ok(Vec::new())
    }

    /// Opens a listening module on one of those ports, after start-up.
    ///
    /// # Errors
    /// bml tries again a few times.
    fn open_port(
        &self,
        _context: &OpenContext<'_>,
        _port: &PortInfo,
    ) -> Result<Box<dyn Module>, Fault> {
        Err(Fault::failed(
            "this transport opens no ports after start-up",
        ))
    }

    /// The ports that are meant to be used and that are down now, by name, each with the cause.
    fn down_ports(&self, _params: &Params) -> Vec<(String, Fault)> {
        Vec::new()
    }

    /// The kernel's class of its devices, such as `infiniband`, if one can appear without a change to
    /// any network interface.
    fn device_class(&self) -> Option<&'static str> {
        None
    }

    /// The calls, besides those every component has, that `bml_inject` can make fail.
    fn injection_points(&self) -> &'static [&'static str] {
        &[]
    }
}

/// What a component knows about the endpoint that opens it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OpenContext<'a> {
    /// The endpoint's parameters.
    pub params: &'a Params,
    /// The endpoint's id, which diallers know and can name a listener by.
    pub endpoint: EndpointId,
    /// Where the endpoint runs.
    pub host: Host,
    /// The whole job is on this host, so listen on loopback unless the user chose interfaces.
    pub local_job: bool,
    /// After start-up, the component's modules as last advertised. One that is opened again should
    /// take its old address.
    pub previous: &'a [ModuleInfo],
    /// The failures to rehearse, for a component with [points](Component::injection_points) of
    /// its own.
    pub faults: Injections,
}

impl<'a> OpenContext<'a> {
    /// The context for a first opening on this host.
    pub fn new(params: &'a Params, endpoint: EndpointId) -> Self {
        Self {
            params,
            endpoint,
            host: Host::current(),
            local_job: false,
            previous: &[],
            faults: Injections::default(),
        }
    }
}

#[doc(hidden)]
pub struct Registration(pub &'static dyn Component);

inventory::collect!(Registration);

/// Adds a [`Component`] to the registry: `register!(MyTransport);`.
///
/// The linker drops a crate that nothing names, so a program that wants an outside transport
/// says `use my_transport as _;`.
#[macro_export]
macro_rules! register {
    ($component:expr) => {
        $crate::inventory::submit! { $crate::Registration(&$component) }
    };
}

/// Every registered component, sorted by name so that all processes see one order.
pub fn components() -> Vec<&'static dyn Component> {
    let mut all: Vec<_> = inventory::iter::<Registration>()
        .map(|entry| entry.0)
        .collect();
    all.sort_by_key(|component| component.name());
    all
}
