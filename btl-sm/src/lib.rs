//! The shared-memory transport of bml.
//!
//! An endpoint listens on an abstract Unix socket named by its id. A dialler passes it a sealed
//! memory file that holds a ring each way, and from then on frames move without system calls.
//! The socket stays, to wake a sleeping peer and to show when that peer has gone. Nothing has a
//! name in a file system, so nothing is left behind however a process ends.
//!
//! The crate has no API. It registers the component `sm`: `use btl_sm as _;`.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod bell;
#[cfg(fuzzing)]
pub mod fuzz;
mod link;
mod loans;
mod memory;
mod message;
#[cfg(test)]
mod model;
mod module;
mod params;
mod reader;
mod regions;
mod ring;
mod socket;
mod sys;
mod tuner;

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
