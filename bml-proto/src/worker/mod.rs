//! [`Worker`], and the steps that its calls are made of. Each step borrows the parts that it joins.

mod closing;
mod draining;
mod driver;
mod fast;
mod flushing;
mod grouping;
mod inspection;
mod introducing;
mod messaging;
mod monitor;
mod ports;
mod revoking;
mod sink;
mod survey;
mod suspension;
mod whereabouts;
#[expect(clippy::module_inception)]
mod worker;

pub use draining::DrainProgress;
pub use driver::Rest;
pub use inspection::Inspector;
pub use worker::{Parts, Worker};
