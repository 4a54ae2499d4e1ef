//! `libbml_require.so`, which `bml env --require` preloads into every rank.
//!
//! Once `MPI_Init` has chosen its transports, this ends the process if messages or windows could
//! travel without bml. The provider cannot do that, since a runtime that ignores it never loads it.

mod hooks;
mod loaded;
mod verdict;
