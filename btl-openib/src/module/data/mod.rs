//! Moving frames and reading memory, over lanes that are set up elsewhere.

mod completions;
mod path;
mod pool;
mod prober;
mod qp_factory;
mod reader;
mod receive;
mod send;
mod verifier;
mod work;

pub(crate) use path::DataPath;
