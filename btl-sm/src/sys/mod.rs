//! All the `unsafe` of the crate: mappings, copies and other processes.
#![allow(unsafe_code)]

mod copy;
mod mapping;
mod process;

#[cfg(test)]
pub(crate) use mapping::sealed_file;
pub(crate) use mapping::{ReadOnly, Shared};
pub(crate) use process::{Liveness, PeerProcess, has_exited};
