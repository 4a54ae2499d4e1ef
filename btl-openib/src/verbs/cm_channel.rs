//! The connection manager's event channel.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use bml_host::Descriptor;
use btl_core::Fault;

use super::ffi::{Handle, set_nonblocking};
use super::sys;

/// Where the events of a module's ids arrive. The kernel ends their connections and listeners when
/// its last descriptor closes, so a child that kept one would hide its parent's death.
pub(crate) struct CmChannel(Descriptor<Channel>);

struct Channel(Handle<sys::rdma_event_channel>);

impl CmChannel {
    pub(crate) fn new() -> Result<Arc<Self>, Fault> {
        // SAFETY: the call has no precondition.
        let open = || Handle::new(unsafe { sys::rdma_create_event_channel() }).map(Channel);
        let channel = Descriptor::open(open).map_err(|error| {
            let missing = matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ENOENT));
            let fault = Fault::call("rdma_create_event_channel", error);
            match missing {
                true => Fault::failed(format_args!("{fault} (try `modprobe rdma_ucm`)")),
                false => fault,
            }
        })?;
        let channel = Self(channel);
        set_nonblocking(channel.as_fd())?;
        Ok(Arc::new(channel))
    }

    pub(super) fn raw(&self) -> *mut sys::rdma_event_channel {
        self.0.0.get()
    }
}

/// Makes librdmacm close its own context on each device that has gone. It does so only when it
/// lists devices, and some drivers cannot finish a removal while a context is open.
pub(crate) fn forget_removed_devices() {
    // SAFETY: the count is optional, and the list is freed once.
    unsafe {
        let list = sys::rdma_get_devices(null_mut());
        if !list.is_null() {
            sys::rdma_free_devices(list);
        }
    }
}

impl AsFd for CmChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns the descriptor until it is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.0.get()).fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: every id holds the channel, so none is left.
        unsafe { sys::rdma_destroy_event_channel(self.0.get()) }
    }
}
