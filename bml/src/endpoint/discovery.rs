//! Hears of the host's interfaces and devices, and has the components look at their ports.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use bml_host::net::{DeviceNotices, Monitor, Netdev};
use bml_proto::Discovery;
use btl_core::{
    Component, EndpointId, Fault, Injections, Module, ModuleInfo, OpenContext, PortInfo,
};
use mca_params::Params;

/// What a component is told of the endpoint that opens it.
#[derive(Clone)]
pub(super) struct Site {
    pub params: Params,
    pub id: EndpointId,
    pub local_job: bool,
    pub faults: Injections,
}

impl Site {
    pub fn context<'a>(&'a self, previous: &'a [ModuleInfo]) -> OpenContext<'a> {
        let mut context = OpenContext::new(&self.params, self.id);
        (context.local_job, context.previous) = (self.local_job, previous);
        context.faults = self.faults.clone();
        context
    }
}

pub(super) struct HostWatch {
    site: Site,
    components: Vec<&'static dyn Component>,
    interfaces: Monitor,
    /// As of the last news. Containers' interfaces mostly have no address, and so are no news.
    addressed: Vec<Netdev>,
    classes: Vec<&'static str>,
    devices: Option<DeviceNotices>,
}

impl HostWatch {
    /// `None` where the system gives no notices, as some sandboxes do not.
    pub fn open(site: &Site, components: &[&'static dyn Component]) -> Option<Self> {
        let deaf =
            |error: &_| bml_host::log!(DEBUG, "ports that appear will not be noticed: {error}");
        let interfaces = Monitor::open().inspect_err(deaf).ok()?;
        let classes = Vec::from_iter(components.iter().filter_map(|it| it.device_class()));
        let devices = (!classes.is_empty()).then(|| DeviceNotices::open().inspect_err(deaf).ok());
        Some(Self {
            site: site.clone(),
            components: components.to_vec(),
            // One that waits for its link has no module yet, and so is news from the start.
            addressed: addressed(&interfaces)
                .filter(|it| !it.awaits_link())
                .cloned()
                .collect(),
            interfaces,
            classes,
            devices: devices.flatten(),
        })
    }

    fn component(&self, name: &str) -> Result<&'static dyn Component, Fault> {
        let found = self.components.iter().find(|it| it.name() == name);
        found
            .copied()
            .ok_or_else(|| Fault::failed("it was not selected"))
    }
}

/// The interfaces with an address besides the link-local one that IPv6 gives to all.
fn addressed(interfaces: &Monitor) -> impl Iterator<Item = &Netdev> {
    let is_given = |ip| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let netdevs = interfaces.netdevs().iter();
    netdevs.filter(move |netdev| netdev.addresses.iter().any(|it| is_given(it.net.addr())))
}

impl Discovery for HostWatch {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let devices = self.devices.iter().map(AsFd::as_fd);
        devices.chain([self.interfaces.as_fd()]).collect()
    }

    fn take_news(&mut self) -> bool {
        self.interfaces.update();
        let changed = !addressed(&self.interfaces).eq(&self.addressed);
        if changed {
            self.addressed = addressed(&self.interfaces).cloned().collect();
        }
        let devices = (self.devices.as_mut()).is_some_and(|it| it.take(&self.classes));
        changed || devices || self.interfaces.is_stale()
    }

    fn components(&self) -> Vec<&'static str> {
        self.components.iter().map(|it| it.name()).collect()
    }

    fn ports(&mut self, component: &str, previous: &[ModuleInfo]) -> Result<Vec<PortInfo>, Fault> {
        let component = self.component(component)?;
        bml_host::above_standard(|| component.ports(&self.site.context(previous)))
    }

    fn open(
        &mut self,
        component: &str,
        port: &PortInfo,
        previous: &[ModuleInfo],
    ) -> Result<Box<dyn Module>, Fault> {
        let (component, context) = (self.component(component)?, self.site.context(previous));
        bml_host::above_standard(|| btl_core::open_port_injected(component, &context, port))
    }
}
