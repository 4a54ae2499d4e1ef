//! Shared receive queues.

use std::sync::Arc;

use btl_core::Fault;

use super::ffi::{Handle, locking_fault};
use super::mr::Segment;
use super::pd::Pd;
use super::receives::post_receives;
use super::sys;

/// Receive buffers that several queue pairs draw on.
pub(crate) struct Srq {
    srq: Handle<sys::ibv_srq>,
    _pd: Arc<Pd>,
}

impl Srq {
    pub(crate) fn new(pd: &Arc<Pd>, buffers: u32) -> Result<Arc<Self>, Fault> {
        let mut attributes = sys::ibv_srq_init_attr {
            srq_context: std::ptr::null_mut(),
            attr: sys::ibv_srq_attr {
                max_wr: buffers,
                max_sge: 1,
                srq_limit: 0,
            },
        };
        // SAFETY: the domain is live.
        let srq = Handle::new(unsafe { sys::ibv_create_srq(pd.raw(), &mut attributes) })
            .map_err(|error| locking_fault("ibv_create_srq", error))?;
        Ok(Arc::new(Self {
            srq,
            _pd: pd.clone(),
        }))
    }

    pub(super) fn raw(&self) -> *mut sys::ibv_srq {
        self.srq.get()
    }

    /// Posts buffers, each with the id that its completion will carry.
    pub(crate) fn post(&self, buffers: impl Iterator<Item = (u64, Segment)>) -> Result<(), Fault> {
        // SAFETY: the queue is live, and the device checks each segment against its registration.
        let post = |chain, bad| unsafe { sys::ibv_post_srq_recv(self.srq.get(), chain, bad) };
        post_receives(buffers, post).map_err(|error| Fault::call("ibv_post_srq_recv", error))
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: every queue pair that uses the queue holds it, so none is left.
        unsafe { sys::ibv_destroy_srq(self.srq.get()) };
    }
}
