//! The simulated network, and the modules through which workers use it.

mod address;
mod connection;
mod discovery;
mod exposed;
mod fabric;
mod inbox;
mod links;
mod module;
mod packet;
mod port;
mod receipts;
mod registrations;
mod send_queue;
mod stream;
mod traps;
mod wire;

pub use connection::{State, far};
pub use discovery::SimulatedDiscovery;
pub use fabric::{Network, SharedNetwork};
pub use links::{Shape, lane, time_needed};
pub use module::SimulatedModule;
pub use port::{Corruption, Flavour, Hardware, Port};
pub use traps::PHASES;
pub use wire::Blockage;
