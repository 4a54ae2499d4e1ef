//! Sends iWARP connection requests without blocking the caller.
//!
//! Soft-iWARP's `rdma_connect` waits for TCP, which takes minutes when packets are dropped. Each
//! request therefore gets a short-lived thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use bml_host::Descriptor;
use btl_core::Fault;
use rustix::event::{EventfdFlags, eventfd};

use crate::verbs::{CmId, ConnectParams};

pub(super) struct Dialler {
    /// Lanes whose request could not be sent. The others get an event from the kernel.
    failures: Mutex<Vec<(usize, Fault)>>,
    bell: Descriptor,
}

impl Dialler {
    pub(super) fn new() -> Result<Arc<Self>, Fault> {
        let bell = Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map_err(|error| Fault::call("eventfd", error))?;
        Ok(Arc::new(Self {
            failures: Mutex::default(),
            bell,
        }))
    }

    pub(super) fn connect(
        self: &Arc<Self>,
        lane: usize,
        id: Arc<CmId>,
        params: ConnectParams,
    ) -> Result<JoinHandle<()>, Fault> {
        let dialler = self.clone();
        spawn(move || {
            if let Err(fault) = id.connect(&params) {
                let failures = dialler.failures.lock();
                failures
                    .unwrap_or_else(PoisonError::into_inner)
                    .push((lane, fault));
                let _ = rustix::io::write(&dialler.bell, &1u64.to_ne_bytes());
            }
        })
    }

    pub(super) fn take_failures(&self) -> Vec<(usize, Fault)> {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        std::mem::take(&mut self.failures.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Fault> {
    bml_host::spawn("bml-iwarp", work).map_err(|error| Fault::call("pthread_create", error))
}

impl AsFd for Dialler {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
