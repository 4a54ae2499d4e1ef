//! [`Worker`], and the steps that its calls are made of. Each step borrows the parts that it joins.

mod closing;
mod driver;
mod fast;
mod messaging;
mod monitor;
mod sink;
mod suspension;
#[expect(clippy::module_inception)]
mod worker;

pub use driver::Rest;
pub use worker::{Parts, Worker};
