//! Setting parameters, and listing them and the transports that they select.

use std::ffi::{OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use bml::mca_params::{Builder, ParamInfo, Params};

use crate::argument::{Growable, Out, c_string, field, handle_slot, required, text};
use crate::handle::{bml_endpoint, endpoint_of};
use crate::result::{BML_END, BML_OK, Result, bml_result, guard};

/// The room for a name in a struct, with its final zero.
pub const BML_NAME_MAX: usize = 128;
/// The room for other text.
pub const BML_TEXT_MAX: usize = 1024;

/// Parameters set in code, on top of the environment and the usual files. One thread at a time may
/// change them. Wherever they are taken, NULL stands for none.
pub struct bml_params(Builder);

/// A parameter and its value.
#[repr(C)]
pub struct bml_param_info {
    /// Set by the caller.
    pub size: usize,
    /// Its name, even if it was asked for by an alias.
    pub name: [c_char; BML_NAME_MAX],
    /// Its value. A size is a number of bytes.
    pub value: [c_char; BML_TEXT_MAX],
    /// The value that it has unless it is set.
    pub default_value: [c_char; BML_TEXT_MAX],
    /// Where the value came from, such as "site.conf:12".
    pub source: [c_char; BML_TEXT_MAX],
    /// What it does.
    pub help: [c_char; BML_TEXT_MAX],
}

/// A transport, and what it finds on this host.
#[repr(C)]
pub struct bml_transport_info {
    /// Set by the caller.
    pub size: usize,
    /// How many ports or interfaces it can use.
    pub modules: u64,
    /// Its name in the parameter `btl`.
    pub name: [c_char; BML_NAME_MAX],
    /// Why it has no modules, or "".
    pub declined: [c_char; BML_TEXT_MAX],
}

impl Growable for bml_param_info {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, help) + BML_TEXT_MAX;
}

impl Growable for bml_transport_info {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, declined) + BML_TEXT_MAX;
}

pub(crate) fn sources(params: Option<&bml_params>) -> Builder {
    params.map_or_else(Params::builder, |params| params.0.clone())
}

pub(crate) fn load(params: Option<&bml_params>) -> Result<Params> {
    Ok(sources(params).load()?)
}

/// Makes an empty set of parameters.
#[unsafe(no_mangle)]
pub extern "C" fn bml_params_new(params: Option<&mut MaybeUninit<*mut bml_params>>) -> bml_result {
    guard(|| {
        let slot = handle_slot(params, "params")?;
        *slot = Box::into_raw(Box::new(bml_params(Params::builder())));
        Ok(BML_OK)
    })
}

/// Sets a parameter, as `--mca` does. The value is checked when an endpoint or a job is opened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_params_set(
    params: Option<&mut bml_params>,
    name: *const c_char,
    value: *const c_char,
) -> bml_result {
    guard(|| {
        let params = required(params, "params")?;
        // SAFETY: the header's contract.
        let (name, value) = unsafe { (text(name, "name")?, text(value, "value")?) };
        params.0 = std::mem::take(&mut params.0).set(name, value);
        Ok(BML_OK)
    })
}

/// Adds a parameter file, as `--tune` does. It is read when an endpoint or a job is opened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_params_tune(
    params: Option<&mut bml_params>,
    path: *const c_char,
) -> bml_result {
    guard(|| {
        let params = required(params, "params")?;
        // SAFETY: the header's contract.
        let path = OsStr::from_bytes(unsafe { c_string(path, "path") }?.to_bytes());
        params.0 = std::mem::take(&mut params.0).tune(path);
        Ok(BML_OK)
    })
}

/// Frees parameters, or nothing if they are NULL. What was opened with them does not need them.
#[unsafe(no_mangle)]
pub extern "C" fn bml_params_free(params: Option<Box<bml_params>>) {
    drop(params);
}

/// Describes one of the parameters that an endpoint was opened with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_param_get(
    endpoint: Option<&bml_endpoint>,
    name: *const c_char,
    info: *mut bml_param_info,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        // SAFETY: the header's contract.
        let (name, info) = unsafe { (text(name, "name")?, Out::required(info, "info")?) };
        info.fill(describe(endpoint.params().find(name)?))
    })
}

/// Describes each of them in turn, from index 0 until `BML_END`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_param_at(
    endpoint: Option<&bml_endpoint>,
    index: usize,
    info: *mut bml_param_info,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        // SAFETY: the header's contract.
        let info = unsafe { Out::required(info, "info") }?;
        let param = endpoint.params().iter().nth(index);
        param.map_or(Ok(BML_END), |param| info.fill(describe(param)))
    })
}

fn describe(param: &ParamInfo) -> bml_param_info {
    bml_param_info {
        size: 0,
        name: field(param.name()),
        value: field(param.value()),
        default_value: field(param.default()),
        source: field(param.source()),
        help: field(param.help()),
    }
}

/// Describes each transport in the library, from index 0 until `BML_END`. To find out, every call
/// opens and closes those that `params` select.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_transport_at(
    params: Option<&bml_params>,
    index: usize,
    info: *mut bml_transport_info,
) -> bml_result {
    guard(|| {
        // SAFETY: the header's contract.
        let info = unsafe { Out::required(info, "info") }?;
        let transports = bml::transports(&sources(params).load()?)?;
        let Some(transport) = transports.get(index) else {
            return Ok(BML_END);
        };
        info.fill(bml_transport_info {
            size: 0,
            modules: transport.modules.len() as u64,
            name: field(transport.name),
            declined: field(transport.declined.as_deref().unwrap_or_default()),
        })
    })
}
