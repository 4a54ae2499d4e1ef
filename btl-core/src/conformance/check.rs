//! The form that every check takes.

use super::world::World;

/// A promise of the contract, and the function that panics if it is broken.
pub(super) type Check = (&'static str, fn(&mut World<'_>));
