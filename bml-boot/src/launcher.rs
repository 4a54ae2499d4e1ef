//! The contract between a job and whatever started it.

use crate::{Error, Gathered};

/// A process's place in its job, and a way to exchange data before any transport is up.
///
/// [`detect`](crate::detect) finds the launcher that started this process. A runtime with
/// collectives of its own implements the trait instead.
pub trait Launcher: Send {
    /// A short name for messages, such as `pmix`.
    fn name(&self) -> &str {
        "host runtime"
    }

    /// This process's rank, below [`size`](Self::size).
    fn rank(&self) -> u32;

    /// The number of processes in the job.
    fn size(&self) -> u32;

    /// Whether all ranks are known to share one loopback interface, so that nothing needs to
    /// listen on another.
    fn is_local(&self) -> bool {
        false
    }

    /// Gives `contribution` to every rank, and returns what each gave. Lengths may differ.
    ///
    /// Every rank must call this the same number of times. The built-in launchers give up after
    /// `bml_boot_timeout`, and fail every later call once an exchange has failed.
    fn all_gather(&mut self, contribution: &[u8]) -> Result<Gathered, Error>;

    /// Leaves the launcher in good order, after the last exchange. It does not wait for other
    /// ranks to do the same. Dropping a built-in launcher has the same effect.
    fn finalize(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Leaves the launcher because this rank cannot go on.
    ///
    /// It returns, so that the caller can report its error. The built-in rendezvous passes
    /// `reason` to the other ranks at once; PMIx and PMI-1 launchers are told to end the job when
    /// this process exits, or after two seconds.
    fn abort(&mut self, reason: &str) {
        let _ = reason;
    }
}
