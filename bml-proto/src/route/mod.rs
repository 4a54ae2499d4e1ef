//! Which rails join two endpoints. Nothing here does I/O or reads a clock.
//!
//! A *module* is one transport on one device, and a *rail* is a pair of modules, one at each end.
//! An endpoint describes its modules in a [`module_list`], and [`pairing`] turns two module lists into
//! rails. The ranks of a job exchange their module lists by [`agreement`], and keep them in a
//! [`rank_table`].

pub(crate) mod address;
pub mod agreement;
mod directory;
#[cfg(test)]
pub(crate) mod fixtures;
mod interner;
pub(crate) mod left_out;
pub mod module_list;
pub mod pairing;
mod profiles;
pub mod rank_table;
mod ranks;
pub(crate) mod text;
mod wire;
