//! The C API of bml. `include/bml.h` is generated from this crate, and its opening comment is the
//! contract that every function here relies on.
//!
//! Each function runs inside `result::guard`, which turns errors and panics into codes, and checks
//! all its arguments before it has any effect. `argument` holds the checks.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]
#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]

mod argument;
mod handle;

// In the order of the header.
pub mod result;

pub mod params;

pub mod job;

pub mod endpoint;

pub mod group;

pub mod message;

pub mod nonblocking;

pub mod memory;

pub mod region;

pub mod access;

pub mod atomic;

pub mod report;
