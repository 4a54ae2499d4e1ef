//! Completion queues, and the channel that wakes a sleeper.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use bml_host::Descriptor;
use btl_core::Fault;

use super::descriptors::{Foreign, close_in_children};
use super::device::Device;
use super::ffi::{Handle, check, locking_fault, set_nonblocking, text};
use super::sys;

/// A descriptor that becomes readable when an armed queue gets a completion.
pub(crate) struct CompletionChannel {
    channel: Handle<sys::ibv_comp_channel>,
    descriptor: Option<Descriptor<Foreign>>,
    device: Arc<Device>,
}

impl CompletionChannel {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Arc<Self>, Fault> {
        // SAFETY: the context is open.
        let channel = Handle::new(unsafe { sys::ibv_create_comp_channel(device.raw()) })
            .map_err(|error| Fault::call("ibv_create_comp_channel", error))?;
        let channel = Self {
            // SAFETY: the channel is live, and `drop` lets go of this first.
            descriptor: Some(unsafe { close_in_children((*channel.get()).fd) }),
            channel,
            device: device.clone(),
        };
        set_nonblocking(channel.as_fd())?;
        Ok(Arc::new(channel))
    }

    /// Consumes the wake-ups so far. There is at most one for each time that a queue was armed.
    pub(crate) fn drain(&self) {
        let (mut cq, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is live, and a queue lives until its events are acknowledged.
        unsafe {
            while sys::ibv_get_cq_event(self.channel.get(), &mut cq, &mut context) == 0 {
                sys::ibv_ack_cq_events(cq, 1);
            }
        }
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns the descriptor until it is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.channel.get()).fd) }
    }
}

impl Drop for CompletionChannel {
    fn drop(&mut self) {
        self.descriptor = None;
        // SAFETY: every queue holds the channel, so none is left.
        unsafe { sys::ibv_destroy_comp_channel(self.channel.get()) };
    }
}

/// The end of a work request. If it failed, only the id, the queue pair and the status are set.
#[repr(transparent)]
pub(crate) struct Completion(sys::ibv_wc);

impl Completion {
    pub(crate) fn empty() -> Self {
        // SAFETY: the struct holds only integers.
        Self(unsafe { std::mem::zeroed() })
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.wr_id
    }

    pub(crate) fn qp_number(&self) -> u32 {
        self.0.qp_num
    }

    pub(crate) fn len(&self) -> usize {
        self.0.byte_len as usize
    }

    pub(crate) fn succeeded(&self) -> bool {
        self.0.status == sys::ibv_wc_status::IBV_WC_SUCCESS
    }

    /// It was cancelled because its queue pair had stopped, which says nothing about why.
    pub(crate) fn flushed(&self) -> bool {
        self.0.status == sys::ibv_wc_status::IBV_WC_WR_FLUSH_ERR
    }

    pub(crate) fn status(&self) -> String {
        // SAFETY: the library has a static string for any number.
        let status = unsafe { text(sys::ibv_wc_status_str(self.0.status)) };
        format!(
            "{status} (status {}, vendor code {:#x})",
            self.0.status, self.0.vendor_err
        )
    }
}

/// A completion queue.
pub(crate) struct Cq {
    cq: Handle<sys::ibv_cq>,
    _channel: Arc<CompletionChannel>,
}

impl Cq {
    pub(crate) fn new(channel: &Arc<CompletionChannel>, entries: u32) -> Result<Arc<Self>, Fault> {
        let entries = entries.try_into().unwrap_or(i32::MAX);
        let context = channel.device.raw();
        // SAFETY: the context is open, and the channel is its own.
        let cq =
            unsafe { sys::ibv_create_cq(context, entries, null_mut(), channel.channel.get(), 0) };
        Ok(Arc::new(Self {
            cq: Handle::new(cq).map_err(|error| locking_fault("ibv_create_cq", error))?,
            _channel: channel.clone(),
        }))
    }

    pub(super) fn raw(&self) -> *mut sys::ibv_cq {
        self.cq.get()
    }

    /// Fills the start of `completions`, and says how much of it.
    pub(crate) fn poll(&self, completions: &mut [Completion]) -> Result<usize, Fault> {
        let room = completions.len().try_into().unwrap_or(i32::MAX);
        // SAFETY: the queue is live, and the slice has room for that many `ibv_wc`.
        let count =
            unsafe { sys::ibv_poll_cq(self.cq.get(), room, completions.as_mut_ptr().cast()) };
        usize::try_from(count)
            .map_err(|_| Fault::failed(format_args!("ibv_poll_cq: error {count}")))
    }

    /// Asks for a wake-up at the next completion. Those already queued may cause none.
    pub(crate) fn arm(&self) -> Result<(), Fault> {
        // SAFETY: the queue is live.
        check(unsafe { sys::ibv_req_notify_cq(self.cq.get(), 0) })
            .map_err(|error| Fault::call("ibv_req_notify_cq", error))
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: every queue pair holds the queue, so none is left.
        unsafe { sys::ibv_destroy_cq(self.cq.get()) };
    }
}
