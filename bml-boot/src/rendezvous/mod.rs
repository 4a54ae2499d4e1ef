//! The built-in launcher: every rank holds one TCP connection to a server that runs the exchanges.
//!
//! [`wire`] is the format and [`roll`] the server's logic, both without I/O. [`hub`] is the
//! server's event loop, [`server`] the handle to its thread, and [`client`] a rank's side.

mod client;
mod hub;
pub(crate) mod roll;
mod root;
mod server;
#[cfg(test)]
mod tests;
pub(crate) mod wire;

pub(crate) use client::join;
pub(crate) use root::Root;
pub use server::Server;
pub(crate) use wire::JobKey;

/// What the `BML_*` variables tell a rank.
#[derive(Clone)]
pub(crate) struct Invitation {
    pub rank: u32,
    pub size: u32,
    pub root: Root,
    pub key: JobKey,
    pub served: bool,
}

fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    use rustix::rand::{GetRandomFlags, getrandom};
    // The kernel never cuts short a request this small.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(bytes)
}
