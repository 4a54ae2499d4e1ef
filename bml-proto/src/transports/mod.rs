//! The endpoint's open modules. Nothing else in this crate calls a [`Module`](btl_core::Module).

mod batch;
mod modules;

pub(crate) use modules::Transports;
