//! The TCP transport of bml: a module for each network interface.
//!
//! Opening asks the kernel for its interfaces, picks some (`interfaces`) and listens on them
//! (`listen`). A `module` then owns one epoll set. New sockets wait in its `acceptor` until they
//! have sent their hello; a `connection` writes from its `log` and reads through `receive`;
//! `polling` decides which sockets a poll looks at; and `port` follows the interface's state.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod acceptor;
mod connection;
#[cfg(fuzzing)]
pub mod fuzz;
mod interfaces;
mod listen;
mod log;
mod module;
mod params;
mod polling;
mod pool;
mod port;
mod receive;
mod routes;
mod socket;
mod wire;

use btl_core::{Component, Fault, Module, OpenContext};

/// The `tcp` component.
#[derive(Debug, Clone, Copy)]
pub struct Tcp;

btl_core::register!(Tcp);

impl Component for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn open(&self, context: &OpenContext<'_>) -> Result<Vec<Box<dyn Module>>, Fault> {
        let settings = params::Settings::read(context.params)?;
        let found = bml_host::net::netdevs().map_err(|e| Fault::call("listing interfaces", e))?;
        let allows_family = |ip| settings.allows_family(ip);
        let interfaces =
            interfaces::choose(&found, &settings.filter, allows_family, context.local_job)?;
        let listeners = listen::on_all(&interfaces, &settings, context.previous)?;
        (interfaces.iter().zip(listeners))
            .map(|(interface, listeners)| {
                let module = module::TcpModule::new(interface, listeners, &settings)?;
                Ok(Box::new(module) as Box<dyn Module>)
            })
            .collect()
    }
}
