//! `libbml_preload.so`, which `bml env` preloads so that it reaches `mpirun` however that is started.
//!
//! In an MPI launcher it opens MPTCP sockets in place of TCP ones, follows the launcher to its
//! daemons on other hosts, and stays behind when a rank starts. Only Open MPI 4's ranks keep it,
//! for their dynamic windows. In any other program it passes every call on.
//! `docs/mpi-launch.md` is its manual.

mod daemon;
mod dynamic_windows;
mod hooks;
mod program;
mod variables;
