//! Messages between the processes of a parallel job, with agreed routes and failover.
//!
//! While any path to a peer works, every message arrives once, whole and in order. When none does,
//! the operations on that peer fail with an [`Error`] that says what was tried.
//!
//! # Where to start
//!
//! - [`Job::init`] joins the job that a launcher started, and agrees on routes with the other
//!   ranks. A `Job` dereferences to its endpoint.
//! - [`Endpoint`] needs no launcher: a host runtime swaps [`Card`]s by its own means.
//! - A library that shares the job with others calls [`Job::join`], and gets a [`Group`] of its own.
//!
//! # Four ways to send and receive
//!
//! | | Calls | The buffer |
//! |---|---|---|
//! | Blocking | [`send`](Endpoint::send), [`recv`](Endpoint::recv) | Is borrowed |
//! | Non-blocking | [`isend`](Endpoint::isend), [`irecv`](Endpoint::irecv) | Is owned by a [`Request`] |
//! | Async | [`send_async`](Endpoint::send_async), [`recv_async`](Endpoint::recv_async) | The same, and a request is a future |
//! | Raw | [`send_raw`](Endpoint::send_raw), [`recv_raw`](Endpoint::recv_raw), [`poll`](Endpoint::poll) | Is the caller's to keep valid |
//!
//! A small send completes when it is copied. [`flush`](Endpoint::flush) and
//! [`close`](Endpoint::close) confirm delivery.
//!
//! # One-sided access
//!
//! A process can [`expose`](Endpoint::expose) a buffer as a [`Region`]. Peers that have its key then
//! put, get and update it through a [`RemoteRegion`], each operation once, while its owner computes.
//!
//! # Faults and settings
//!
//! A rail's failure is never an operation's error. It is an [`Event`], a change in
//! [`Endpoint::status`], and a line for the program's `tracing` subscriber or else standard error.
//! Settings are [`Params`], from code, the environment and files.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

#[doc(hidden)]
pub mod card_service;
#[doc(hidden)]
pub mod control;
mod endpoint;
#[doc(hidden)]
pub mod handover;
mod job;
#[doc(hidden)]
pub mod locked;
#[cfg(feature = "logging")]
pub mod logging;
mod runtime;
mod verbosity;

pub use bml_boot as boot;
pub use bml_proto::blame;
pub use bml_proto::route::agreement::Fallback;
#[doc(hidden)]
pub use bml_proto::survey;
pub use bml_proto::{
    AtomicOp, Card, CardError, Completion, Datatype, Envelope, Error, ErrorKind, Event, EventKind,
    Match, Operation, Peer, PeerState, PeerStatus, RailState, RailStatus, Received, RegionKey,
    Result, Rights, Source,
};
pub use bml_proto::{Effort, End, Figures, Measurement, Trouble, TroubleKind};
pub use endpoint::down_ports;
pub use endpoint::{
    Activity, AnyRequest, Atomic, Buffer, BufferMut, Claim, Confirmation, Endpoint, EventReader,
    Fetched, Memory, Number, Numbers, Part, Plain, Region, Registered, Registration, RemoteRegion,
    Request, Transport, Wait, transports,
};
pub use job::{Group, Job};
pub use mca_params::{self, Params};
