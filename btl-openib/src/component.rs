//! The component's entry in the registry.

use btl_core::{Component, Fault, Module, OpenContext};

use crate::params::read_settings;

/// The `openib` component.
#[derive(Debug, Clone, Copy)]
pub struct Openib;

btl_core::register!(Openib);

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

    fn device_class(&self) -> Option<&'static str> {
        cfg!(any(feature = "openib", feature = "openib-dlopen")).then_some("infiniband")
    }

    fn injection_points(&self) -> &'static [&'static str] {
        &["create_cq", "reg_mr", "create_qp", "listen", "dealloc_pd"]
    }
}

#[cfg(any(feature = "openib", feature = "openib-dlopen"))]
use {
    crate::module::{list_ports, open_late_port, open_ports},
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
