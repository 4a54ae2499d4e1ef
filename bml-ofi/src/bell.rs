//! The descriptor of an object that was opened with `FI_WAIT_FD`.

use std::os::fd::{AsRawFd, RawFd};

use bml_host::{Descriptor, Uncancellable};
use rustix::event::{EventfdFlags, eventfd};

use crate::errno::Result;

/// Readable from a [`ring`](Self::ring) until the next [`silence`](Self::silence).
pub struct Bell(Descriptor);

impl Bell {
    pub fn new() -> Result<Self> {
        let open = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self(Descriptor::open(open).map_err(std::io::Error::from)?))
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Like `silence`, it fails only if the bell is in that state already.
    pub fn ring(&self) {
        let _uncancellable = Uncancellable::now();
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).ok();
    }

    pub fn silence(&self) {
        rustix::io::read(&self.0, &mut [0; 8]).ok();
    }
}
