//! The native part of the Python package `bml`. `docs/python.md` is its manual.
//!
//! It translates, and leaves all policy to `bml` and `bml-coll`. Their threads never call Python.

mod buffer;
mod collective;
mod element;
mod endpoint;
mod error;
mod group;
mod handle;
mod job;
mod lifetime;
mod members;
mod messages;
mod operation;
mod params;
mod records;
mod request;
mod scope;
mod upcall;
mod wait;
mod wakeups;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `bml` command, and gives its exit status.
#[pyfunction(name = "_command")]
fn command(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| bml_cli::main_in_python(program, arguments))
}

// Locks that only the GIL keeps free at a fork would not be so without it.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    error::classes(module.py())?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<buffer::RawBuffer>()?;
    module.add_class::<endpoint::Endpoint>()?;
    module.add_class::<group::Group>()?;
    module.add_class::<job::Job>()?;
    module.add_class::<records::Event>()?;
    module.add_class::<records::Message>()?;
    module.add_class::<records::PeerStatus>()?;
    module.add_class::<records::RailStatus>()?;
    module.add_class::<request::Request>()?;
    module.add_class::<wakeups::Wakeups>()?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(lifetime::exiting, module)?)
}
