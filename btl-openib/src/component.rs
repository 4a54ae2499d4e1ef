//! The component's entry in the registry.

use btl_core::{Component, Fault, Module, OpenContext};
use mca_params::Params;

use crate::params::read_settings;

/// The `openib` component.
#[derive(Debug, Clone, Copy)]
pub struct Openib;

btl_core::register!(Openib);

impl Openib {
    /// Finds by trial why this process would keep no registration cache. It is for `bml info`.
    #[doc(hidden)]
    pub fn registration_cache(params: &Params) -> Result<(), String> {
        let settings = read_settings(params).map_err(|fault| fault.to_string())?;
        if settings.cache_size == 0 {
            return Err("btl_openib_cache_size is 0".to_owned());
        }
        try_cache(settings.cache_trust).map_err(|why| why.to_string())
    }
}

impl Component for Openib {
    fn name(&self) -> &'static str {
        "openib"
    }

    fn open(&self, context: &OpenContext<'_>) -> Result<Vec<Box<dyn Module>>, Fault> {
        open_ports(context, &read_settings(context.params)?)
    }

    #[cfg(any(feature = "openib", feature = "openib-dlopen"))]
    fn ports(&self, context: &OpenContext<'_>) -> Result<Vec<PortInfo>, Fault> {
        list_ports(&read_settings(context.params)?)
    }

    #[cfg(any(feature = "openib", feature = "openib-dlopen"))]
    fn open_port(
        &self,
        context: &OpenContext<'_>,
        port: &PortInfo,
    ) -> Result<Box<dyn Module>, Fault> {
        open_late_port(context, &read_settings(context.params)?, port)
    }

    fn down_ports(&self, params: &mca_params::Params) -> Vec<(String, Fault)> {
        let settings = read_settings(params).ok();
        let Some(settings) = settings.filter(|_| self.device_class().is_some()) else {
            return Vec::new();
        };
        crate::sysfs::down_ports(&settings.devices, |name| {
            let netdevs = bml_host::net::netdevs().unwrap_or_default();
            let own = netdevs.iter().filter(|it| it.name == name && it.is_up);
            (own.flat_map(|it| it.subnets()))
                .any(|net| settings.addresses.allows(name, &[net.addr()]))
        })
    }

    fn device_class(&self) -> Option<&'static str> {
        cfg!(any(feature = "openib", feature = "openib-dlopen")).then_some("infiniband")
    }

    fn injection_points(&self) -> &'static [&'static str] {
        &["create_cq", "reg_mr", "create_qp", "listen", "dealloc_pd"]
    }
}

#[cfg(any(feature = "openib", feature = "openib-dlopen"))]
use {
    crate::module::{list_ports, open_late_port, open_ports, try_cache},
    btl_core::PortInfo,
};

#[cfg(not(any(feature = "openib", feature = "openib-dlopen")))]
fn open_ports(
    _: &OpenContext<'_>,
    _: &crate::params::Settings,
) -> Result<Vec<Box<dyn Module>>, Fault> {
    Err(crate::sysfs::decline(
        "bml was built without RDMA support",
        "rebuild with the cargo feature `openib` or `openib-dlopen`",
    ))
}

#[cfg(not(any(feature = "openib", feature = "openib-dlopen")))]
fn try_cache(_: crate::cache::Trust) -> std::io::Result<()> {
    Err(std::io::Error::other("bml was built without RDMA support"))
}
