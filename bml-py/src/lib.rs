//! The native part of the Python package `bml`. `docs/python.md` is its manual.

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `bml` command, and gives its exit status.
#[pyfunction(name = "_command")]
fn command(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| bml_cli::main_in_python(program, arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
