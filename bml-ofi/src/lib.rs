//! The libfabric provider `bml`, which gives unmodified MPI programs bml's failover.
//!
//! It offers reliable datagram endpoints with tagged and untagged messages. Each is one
//! [`bml::Endpoint`], and its address is that endpoint's card. Matching, ordering and failover
//! all happen there; this crate only translates.
//!
//! | Module | Job |
//! |---|---|
//! | `abi` | libfabric's structs and constants, checked against its headers by a test |
//! | `calls` | The functions that C calls, one file an object. No panic gets past them |
//! | `offer` | What `fi_getinfo` answers to a set of hints |
//! | `domain` | All the objects of a domain, behind the one lock that a call takes |
//! | `port` | An endpoint: turns calls into bml operations, and their ends into completions |
//! | `outlets`, `table` | Completion queues and counters; address vectors |
//! | `courtesy` | Gives the core away when a caller spins on an empty queue |

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod abi;
mod calls;
mod courtesy;
mod domain;
mod errno;
mod offer;
mod outlets;
mod port;
mod table;
