//! The `params` argument.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyMapping};

/// The environment and the parameter files, with the mapping's values above them.
pub fn builder(params: Option<&Bound<'_, PyMapping>>) -> PyResult<bml::mca_params::Builder> {
    let mut builder = bml::Params::builder();
    for item in params.map(|it| it.items()).transpose()?.iter().flatten() {
        let (name, value): (String, Bound<'_, PyAny>) = item.extract()?;
        builder = match value.cast::<PyBool>() {
            Ok(flag) => builder.set(name, flag.is_true()),
            Err(_) => builder.set(name, value.str()?.to_str()?),
        };
    }
    Ok(builder)
}
