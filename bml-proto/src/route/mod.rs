//! Which rails join two endpoints. Nothing here does I/O or reads a clock.
//!
//! A *module* is one transport on one device, and a *rail* is a pair of modules, one at each end.
//! An endpoint describes its modules in a [`listing`], and [`pairing`] turns two listings into
//! rails. The ranks of a job exchange their listings by [`agreement`], and keep them in a
//! [`roster`].

pub(crate) mod address;
pub mod agreement;
mod directory;
#[cfg(test)]
pub(crate) mod fixtures;
mod interner;
pub mod listing;
pub mod pairing;
mod profiles;
mod ranks;
pub mod roster;
pub(crate) mod text;
mod wire;
