//! The libfabric provider `bml`, which gives unmodified MPI programs bml's failover.
//!
//! It offers reliable datagram endpoints with messages, RMA and atomics. Each is one
//! [`bml::Endpoint`], and its address is that endpoint's card. Matching, ordering and failover
//! all happen there; this crate only translates.
//!
//! | Module | Job |
//! |---|---|
//! | `abi` | libfabric's structs and constants, checked against its headers by a test |
//! | `calls` | The functions that C calls, one file an object. No panic gets past them |
//! | `offer` | What `fi_getinfo` answers to a set of hints |
//! | `endpoint` | Turns calls into bml operations, and their ends into CQ entries |
//! | `bindings` | The endpoints that a CQ or a counter reads |
//! | `domain` | Opens, binds and closes objects, under a lock that no transfer takes |
//! | `av`, `counter` | The contents of address vectors and counters |
//! | `address` | A card, or the node and service that lead to one |
//! | `region`, `atomics` | Registered memory; which atomics there are |
//! | `bell` | The descriptor behind `FI_WAIT_FD` |
//!
//! A send, a receive or a read takes one lock, which is the bml endpoint's. Completions and claims
//! stay in bml, and a blocking call waits in bml's loop. See `bml::locked`.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod abi;
mod address;
mod atomics;
mod av;
mod bell;
mod bindings;
mod calls;
mod counter;
mod domain;
mod endpoint;
mod errno;
mod offer;
mod region;
