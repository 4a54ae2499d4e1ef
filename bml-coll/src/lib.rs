//! Collective operations on a [`bml::Group`].
//!
//! ```no_run
//! use bml_coll::{Communicator, Op};
//!
//! let job = bml::Job::init()?;
//! let world = Communicator::new(&job.context("solver")?)?;
//!
//! let mut sums = [1.0_f32, job.rank() as f32];
//! world.all_reduce(&mut sums, Op::Sum)?;
//!
//! let request = world.all_reduce_async(vec![job.rank(); 1000], Op::Max);
//! // The program may compute here.
//! let (result, greatest) = request.wait();
//! result?;
//! assert_eq!(greatest[0], job.size() - 1);
//! # Ok::<(), bml::Error>(())
//! ```
//!
//! - **Results are reproducible.** The order of a reduction depends on the call and on which ranks
//!   share a host, and never on timing or faults.
//! - **Calls are compared.** If the ranks' calls differ, or one's arguments are wrong, the call fails
//!   on every rank with [`InvalidArgument`](bml::ErrorKind::InvalidArgument). The next one can succeed.
//! - **No rank is left waiting.** Any other failure revokes the communicator on every member.
//!
//! After an error, the contents of a buffer that the call could write are unspecified.

mod buffers;
mod call;
mod collective;
mod communicator;
mod datatype;
mod driver;
mod float_mode;
mod kernel;
mod layout;
mod machine;
mod port;
mod queue;
mod request;
mod schedule;
mod session;
mod signature;

pub use collective::Collective;
pub use communicator::Communicator;
pub use datatype::{Datatype, Element, Op};
pub use driver::Limits;
pub use half::{bf16, f16};
pub use request::Request;

/// The part that does no I/O, for the simulator and the tests.
#[doc(hidden)]
pub mod engine {
    pub use crate::buffers::Buffers;
    pub use crate::layout::Layout;
    pub use crate::machine::{Machine, Port};
    pub use crate::schedule::{Algorithm, Pipeline, Route, Tuning};
}
