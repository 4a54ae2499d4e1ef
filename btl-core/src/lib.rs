//! The contract between bml and its transports.
//!
//! # The life of a transport
//!
//! A [`Component`] is a kind of transport. It announces itself with [`register!`], and bml opens
//! it if the `btl` parameter selects it. Opening yields one [`Module`] for each port or interface,
//! or a [`Fault`] that says why the component declines. An open module is listening, and its
//! [`ModuleInfo`] is what bml publishes to the other processes.
//!
//! [`Module::activate`] is Open MPI's `add_procs`: the module takes its real resources. That may
//! fail on one process after all the others have seen its advertisement, so bml drops the module
//! and tells the peers. Dropping is the only teardown that a module needs, and must close the
//! listener first.
//!
//! Ports may come and go. A component that lists its [ports](Component::ports) is asked again whenever
//! the host's interfaces change, and bml then opens, [moves](Module::follow) or drops modules to match.
//!
//! Connections are lazy. bml calls [`Module::connect`] with an opaque [`Greeting`], and the far
//! module reports [`Event::Incoming`] with the same bytes. bml accepts or closes it. Both ends
//! then report [`Event::Connected`], and the connection carries [`Frame`]s: whole, at most once,
//! and in any order. Who is at the other end is settled over those frames, not by the transport.
//!
//! A module is thin. It moves frames, may read remote memory, and reports what happened.
//! Numbering, replay, rendezvous, matching, retries, deadlines and failover belong to bml. A
//! module never blocks, never panics on what a peer or device does, and never logs a fault that
//! it also reports.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

pub mod checksum;
mod component;
#[cfg(feature = "conformance")]
pub mod conformance;
mod copy;
mod fault;
#[doc(hidden)]
pub mod framing;
mod id;
mod info;
mod inject;
mod memory;
mod module;
mod short;
#[doc(hidden)]
pub mod wireup;

pub use component::{Component, OpenContext, components};
pub use fault::{Fault, FaultKind};
pub use id::{EndpointId, Host};
pub use info::{Address, Limits, ModuleInfo, PortInfo, Ranking, Reach};
pub use inject::Injections;
pub use memory::{Access, Extent, Read, Region, RegionId, RemoteKey, Span};
pub use module::{
    BULK_HEADER, Class, Conn, Depth, Dial, Event, Frame, Greeting, Losses, Module, Readiness, Sent,
    Sink,
};

pub use short::{ShortHeader, Taken};
#[doc(hidden)]
pub use {
    component::Registration, copy::copy, inject::open as open_injected,
    inject::open_port as open_port_injected, inject::read as read_injections, inventory,
};
