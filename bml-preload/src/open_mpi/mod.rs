//! What Open MPI 4.1 gets wrong once it is put on libfabric, and no setting can mend.

mod dynamic_windows;
mod library;
mod lock_epochs;
mod locked_swaps;
mod long_accumulates;
mod persistent_sends;
mod start;
