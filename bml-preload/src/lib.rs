//! `libbml_preload.so`, which `bml env` preloads so that it reaches `mpirun` however that is started.
//!
//! In an MPI launcher it opens MPTCP sockets in place of TCP ones, follows the launcher to its
//! daemons on other hosts, and stays behind when a rank starts. Only Open MPI 4's ranks keep it,
//! which it mends where libfabric brings out that release's faults. In any other program it passes every call on.
//! `docs/mpi.md` is its manual.

mod daemon;
mod hooks;
mod open_mpi;
mod program;
mod variables;
