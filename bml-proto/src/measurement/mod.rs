//! Measures each rail to a peer on its own, whether or not traffic would use it.
//!
//! Messages cannot do that, since they leave a bad rail within milliseconds and never touch a standby.
//! So a test has [frames of its own](crate::wire::LoadFrame), which stay on their path.

mod rail_test;
mod ramp;
mod results;
mod tester;
#[cfg(test)]
mod tests;

pub use results::{Effort, Figures, Measurement};
pub(crate) use tester::Tester;
