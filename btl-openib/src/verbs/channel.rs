//! The connection manager's event channel.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use bml_host::Descriptor;
use btl_core::Fault;

use super::{CmId, Handle, check, set_nonblocking, sys, text};
use crate::wire::{Offer, PrivateData};

/// What happened to an id.
pub(crate) enum CmEventKind {
    AddressResolved,
    RouteResolved,
    /// Someone dialled a listener, and this is the id of the new connection.
    Request(CmId),
    /// InfiniBand and RoCE: the far end accepted, and waits for [`CmId::establish`].
    Response,
    Established,
    Rejected,
    /// An attempt failed in the way that the text names.
    Failed(String),
    Disconnected,
    AddressChanged,
    DeviceRemoved,
    /// Needs no action, or is unknown.
    Other(u32),
}

/// A copy of an event.
pub(crate) struct CmEvent {
    pub(crate) kind: CmEventKind,
    /// The [tag](CmId::set_tag) of the id.
    pub(crate) tag: usize,
    /// A negative errno, or a code of the fabric's.
    pub(crate) status: i32,
    /// Padded with zeros.
    pub(crate) private_data: PrivateData,
}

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

    pub(super) fn get(&self) -> *mut sys::rdma_event_channel {
        self.0.0.get()
    }

    /// The next event, if there is one.
    pub(crate) fn next_event(self: &Arc<Self>) -> io::Result<Option<CmEvent>> {
        let mut event = null_mut();
        // SAFETY: the channel is live.
        match check(unsafe { sys::rdma_get_cm_event(self.get(), &mut event) }) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            result => result?,
        }
        // SAFETY: the event, its id and its private data live until the acknowledgement.
        unsafe {
            let copy = self.copy_event(&*event);
            sys::rdma_ack_cm_event(event);
            Ok(Some(copy))
        }
    }

    /// # Safety
    /// `event` came from this channel and is not acknowledged yet.
    unsafe fn copy_event(self: &Arc<Self>, event: &sys::rdma_cm_event) -> CmEvent {
        use sys::rdma_cm_event_type::*;
        // SAFETY: the caller's promise. Ids are connected ones, so `conn` is the member in use.
        // The id of a request is new, and ours to destroy.
        unsafe {
            let mut private_data = [0; Offer::WITH_GREETING];
            let from = event.param.conn;
            if !from.private_data.is_null() {
                let len = private_data.len().min(from.private_data_len.into());
                let bytes = std::slice::from_raw_parts(from.private_data.cast(), len);
                private_data[..len].copy_from_slice(bytes);
            }
            let tag = (*event.id).context as usize;
            let kind = match event.event {
                RDMA_CM_EVENT_ADDR_RESOLVED => CmEventKind::AddressResolved,
                RDMA_CM_EVENT_ROUTE_RESOLVED => CmEventKind::RouteResolved,
                RDMA_CM_EVENT_CONNECT_REQUEST => match CmId::adopt(self, event.id) {
                    Ok(id) => CmEventKind::Request(id),
                    Err(_) => CmEventKind::Other(event.event),
                },
                RDMA_CM_EVENT_CONNECT_RESPONSE => CmEventKind::Response,
                RDMA_CM_EVENT_ESTABLISHED => CmEventKind::Established,
                RDMA_CM_EVENT_REJECTED => CmEventKind::Rejected,
                RDMA_CM_EVENT_ADDR_ERROR
                | RDMA_CM_EVENT_ROUTE_ERROR
                | RDMA_CM_EVENT_CONNECT_ERROR
                | RDMA_CM_EVENT_UNREACHABLE => {
                    CmEventKind::Failed(text(sys::rdma_event_str(event.event)))
                }
                RDMA_CM_EVENT_DISCONNECTED => CmEventKind::Disconnected,
                RDMA_CM_EVENT_ADDR_CHANGE => CmEventKind::AddressChanged,
                RDMA_CM_EVENT_DEVICE_REMOVAL => CmEventKind::DeviceRemoved,
                code => CmEventKind::Other(code),
            };
            CmEvent {
                kind,
                tag,
                status: event.status,
                private_data,
            }
        }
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
