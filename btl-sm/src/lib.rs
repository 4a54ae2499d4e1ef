//! The shared-memory transport of bml.
//!
//! An endpoint listens on an abstract Unix socket named by its id. A dialler passes it a sealed
//! memory file that holds a ring each way, and from then on frames move without system calls.
//! The socket stays, to wake a sleeping peer and to show when that peer has gone. Nothing has a
//! name in a file system, so nothing is left behind however a process ends.
//!
//! The `module` owns the parts. Its `acceptor` takes new sockets. Each `connection` is a `ring` each
//! way and the `control` socket beside them. A poll looks at the connections on the `watchlist`, and
//! the peers of the others ring the `bell` in the endpoint's `page`. Long messages may instead be
//! copied by the `reader` straight from the sender's `regions`.
//!
//! The crate has no API. It registers the component `sm`: `use btl_sm as _;`.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod acceptor;
mod barriers;
mod bell;
mod connection;
mod control;
#[cfg(fuzzing)]
pub mod fuzz;
mod loans;
mod memory;
mod message;
#[cfg(test)]
mod model;
mod module;
mod page;
mod params;
mod poller;
mod reader;
mod regions;
mod ring;
mod socket;
mod sys;
mod timers;
mod tuner;
mod watchlist;

use btl_core::{Component, Fault, Module, OpenContext};

struct Sm;

impl Component for Sm {
    fn name(&self) -> &'static str {
        "sm"
    }

    fn open(&self, context: &OpenContext<'_>) -> Result<Vec<Box<dyn Module>>, Fault> {
        let settings = params::Settings::new(context.params);
        let module = module::SmModule::open(context.endpoint, settings)?;
        Ok(vec![Box::new(module)])
    }
}

btl_core::register!(Sm);
