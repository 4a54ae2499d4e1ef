//! Typed, documented parameters that know where their value came from.
//!
//! Code declares a parameter beside its use with [`declare!`]. [`Params::load`] reads the override
//! file, the environment and the parameter files, and checks every declared parameter, so that
//! [`Params::get`] cannot fail. Nothing is logged: the caller prints [`Params::warnings`], which
//! lets a job of many processes print each once.
//!
//! `docs/parameter-files.md` describes the sources, their precedence and the grammar.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod declare;
mod error;
mod file;
mod info;
mod interfaces;
mod layer;
mod names;
mod open_mpi;
mod params;
mod precedence;
mod quantity;
mod resolve;
mod selection;
mod show;
mod source;
mod transports;
mod value;

pub use declare::Param;
pub use error::{Error, ErrorKind, escape};
pub use info::{ParamInfo, Unused};
pub use interfaces::{Filter, InterfaceList};
pub use params::{Builder, Params};
pub use quantity::Size;
pub use selection::Selection;
pub use source::Source;
pub use transports::{BTL, Transports};
pub use value::{Ranged, Reported, Value};

#[doc(hidden)]
pub mod __private {
    pub use crate::declare::{Registration, Spec};
    pub use inventory;
}

/// For fuzzers: loads `bytes` as the contents of a file called `name`, and reads nothing else.
#[doc(hidden)]
pub fn parse_bytes(name: &str, bytes: &[u8]) -> Result<Params, Error> {
    let layer = file::parse(std::path::Path::new(name), bytes)?;
    resolve::resolve(vec![layer], Vec::new()).map(Params::new)
}
