//! Rank, size and collective exchange from a job launcher.
//!
//! [`detect`] finds out what started this process, and gives a [`Launcher`]:
//!
//! | Seen in the environment | Launcher | Started by |
//! |---|---|---|
//! | `BML_RANK` | the built-in rendezvous | `bml run`, a script, an orchestrator |
//! | `PMI_FD` | PMI-1 | MPICH's `mpiexec`, `srun --mpi=pmi2` |
//! | `PMIX_NAMESPACE` | PMIx, loaded at run time | Open MPI's `mpirun`, `srun --mpi=pmix` |
//! | none of these | a job of one | |
//!
//! ```no_run
//! let mut launcher = bml_boot::detect(&mca_params::Params::load()?)?;
//! let greeting = format!("hello from {}", launcher.rank());
//! let all = launcher.all_gather(greeting.as_bytes())?;
//! assert_eq!(all.len(), launcher.size() as usize);
//! launcher.finalize()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A program that starts ranks itself serves their rendezvous with a [`Server`].

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod abort;
mod deadline;
mod detect;
mod error;
#[doc(hidden)]
pub mod fuzz;
mod gathered;
mod interfaces;
mod launcher;
mod limits;
mod nesting;
mod pmi;
mod pmix;
mod rendezvous;
mod session;
mod variables;

pub use detect::detect;
pub use error::{Error, ErrorKind};
pub use gathered::Gathered;
pub use launcher::Launcher;
pub use limits::{MAX_CONTRIBUTION, MAX_RANKS};
pub use rendezvous::Server;

use std::time::Duration;

mca_params::declare! {
    /// How long a rank waits for the others at each step of start-up, before it fails and names
    /// the missing ones.
    pub static TIMEOUT: Duration = "bml_boot_timeout", default "120s",
        range Duration::from_millis(1)..=Duration::from_secs(7 * 24 * 3600);
    /// Run as a job of one, whatever launcher started this process.
    static ALONE: bool = "bml_boot_alone", default "false";
    /// The PMIx client library to load under a PMIx launcher: a path, or a name for the dynamic
    /// linker to find.
    static PMIX_LIBRARY: String = "bml_boot_pmix_library", default "libpmix.so.2";
}
