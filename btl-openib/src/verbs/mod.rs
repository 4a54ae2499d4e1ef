//! libibverbs and librdmacm behind owning types.
//!
//! A child holds its parent, so objects are destroyed in a legal order however they are dropped.
//! Events are copied and acknowledged at once, since an unacknowledged one blocks destruction.
//! Errors in a destructor are ignored: a removed device fails them all, and the kernel frees
//! whatever is left when the device is closed.
#![allow(unsafe_code)]

mod channel;
mod cm_id;
mod cq;
mod device;
mod fork;
mod mr;
mod pd;
mod qp;
mod srq;
mod sys;

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use btl_core::Fault;
use rustix::process::{Resource, getrlimit};

pub(crate) use channel::{CmChannel, CmEvent, CmEventKind, forget_removed_devices};
pub(crate) use cm_id::{CmId, ConnectParams};
pub(crate) use cq::{Completion, CompletionChannel, Cq};
pub(crate) use device::{Device, DeviceEvent, DeviceList, PortState};
pub(crate) use fork::{Hiding, protect_from_fork, reveal};
pub(crate) use mr::{Mr, Pages, Permission, Segment};
pub(crate) use pd::Pd;
pub(crate) use qp::{Operation, Qp, QpShape, SEND_BATCH, SendRequest, Tuning};
pub(crate) use srq::Srq;

/// A pointer to a library object, which any thread may use.
struct Handle<T>(NonNull<T>);

// SAFETY: both libraries lock internally, and tie no object to the thread that made it.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes the result of a call that returns null and sets errno.
    fn new(pointer: *mut T) -> io::Result<Self> {
        NonNull::new(pointer)
            .map(Self)
            .ok_or_else(io::Error::last_os_error)
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// Takes a status in any of the libraries' conventions: -1 with errno, or an errno of either sign.
fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.saturating_abs())),
    }
}

/// `ulimit -l` in bytes, if there is one.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// The fault of a call that locks memory.
fn locking_fault(call: &str, error: io::Error) -> Fault {
    let code = error.raw_os_error();
    let fault = Fault::call(call, error);
    match (code, locked_memory_limit()) {
        (Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN), Some(limit)) => {
            Fault::failed(format_args!(
                "{fault} (locked memory is limited: `ulimit -l` is {} KiB; raise it with \
                 `ulimit -l unlimited`, memlock in /etc/security/limits.conf, or LimitMEMLOCK in \
                 the launcher's systemd unit)",
                limit / 1024
            ))
        }
        _ => fault,
    }
}

fn set_nonblocking(descriptor: BorrowedFd<'_>) -> Result<(), Fault> {
    rustix::io::ioctl_fionbio(descriptor, true).map_err(|error| Fault::call("ioctl", error))
}

/// # Safety
/// `text` is null or a C string.
unsafe fn text(text: *const c_char) -> String {
    if text.is_null() {
        return "unknown".to_owned();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned()
}

/// The most receives posted in one call.
const RECEIVE_BATCH: usize = 32;

/// Links `buffers` into chains of receive requests, and hands each to `post`.
fn post_receives(
    mut buffers: impl Iterator<Item = (u64, Segment)>,
    post: impl Fn(*mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> c_int,
) -> io::Result<()> {
    let mut entries = [const { std::mem::MaybeUninit::<sys::ibv_sge>::uninit() }; RECEIVE_BATCH];
    let mut chain = [const { std::mem::MaybeUninit::<sys::ibv_recv_wr>::uninit() }; RECEIVE_BATCH];
    let first = chain.as_mut_ptr().cast::<sys::ibv_recv_wr>();
    loop {
        let mut count = 0;
        for (entry, (id, segment)) in entries.iter_mut().zip(&mut buffers) {
            // SAFETY: `count` is below the length of `chain`, which equals that of `entries`.
            unsafe {
                first.add(count).write(sys::ibv_recv_wr {
                    wr_id: id,
                    next: first.add(count + 1),
                    sg_list: entry.write(segment.entry()),
                    num_sge: 1,
                });
            }
            count += 1;
        }
        if count == 0 {
            return Ok(());
        }
        // SAFETY: that request was written above.
        unsafe { (*first.add(count - 1)).next = std::ptr::null_mut() };
        check(post(first, &mut std::ptr::null_mut()))?;
    }
}
