//! The connection manager's events.

use std::io;
use std::ptr::null_mut;
use std::sync::Arc;

use super::cm_channel::CmChannel;
use super::cm_id::CmId;
use super::ffi::{check, text};
use super::sys;
use crate::wire::PrivateData;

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

/// The next event, if there is one.
pub(crate) fn next_cm_event(channel: &Arc<CmChannel>) -> io::Result<Option<CmEvent>> {
    let mut event = null_mut();
    // SAFETY: the channel is live.
    match check(unsafe { sys::rdma_get_cm_event(channel.raw(), &mut event) }) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
        result => result?,
    }
    // SAFETY: the event, its id and its private data live until the acknowledgement.
    unsafe {
        let copy = copy_event(channel, &*event);
        sys::rdma_ack_cm_event(event);
        Ok(Some(copy))
    }
}

/// # Safety
/// `event` came from `channel` and is not acknowledged yet.
unsafe fn copy_event(channel: &Arc<CmChannel>, event: &sys::rdma_cm_event) -> CmEvent {
    use sys::rdma_cm_event_type::*;
    // SAFETY: the caller's promise. Ids are connected ones, so `conn` is the member in use.
    // The id of a request is new, and ours to destroy.
    unsafe {
        let mut private_data = [0; size_of::<PrivateData>()];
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
            RDMA_CM_EVENT_CONNECT_REQUEST => match CmId::adopt(channel, event.id) {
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
