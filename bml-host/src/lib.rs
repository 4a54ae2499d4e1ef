//! What bml shares with the process that hosts it.
//!
//! bml runs inside other people's programs, whose signals, threads, descriptors, forks and exit
//! must stay as they were. Every crate of bml, and any transport, reaches those through this one.
//!
//! | In place of | Use |
//! |---|---|
//! | An `OwnedFd` or a socket | [`Descriptor`] |
//! | `std::thread::spawn` | [`spawn`] |
//! | `std::process::id`, to notice a fork | [`Process`] |
//! | Floating-point arithmetic | The same, within a [`DefaultFloatMode`] |
//! | `getifaddrs`, or a netlink socket | [`net`] |
//! | `tracing::warn!` | [`log!`], or [`log_later!`] in code that may run under an endpoint's lock |

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod credentials;
mod descriptor;
mod errno;
mod exit;
mod float;
mod fork;
mod headroom;
pub mod log;
pub mod net;
mod pin;
mod random;
mod signals;
mod thread;

pub use credentials::Credentials;
pub use descriptor::{Descriptor, above_standard};
pub use errno::SavedErrno;
pub use exit::at_exit;
pub use float::DefaultFloatMode;
pub use fork::{Process, thread_key};
pub use headroom::free_descriptors;
pub use random::random;
pub use thread::{Uncancellable, only_threads_named, preemptions, spawn};

#[doc(hidden)]
pub use tracing;

mca_params::declare! {
    /// Whether bml may use the membarrier system call, in place of an atomic instruction in each
    /// call and a fence for each frame in shared memory. Turn it off where a sandbox kills a process
    /// for that call.
    pub static MEMBARRIER: bool = "bml_membarrier", default "true";
}
