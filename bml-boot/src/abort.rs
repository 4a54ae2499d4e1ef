//! Telling a PMI-1 or PMIx launcher to end the job, once the program has had its say.
//!
//! The launcher kills this process too. So the request waits until the process exits, and carries
//! its status. If the process lingers, the request goes anyway, since other ranks wait for it.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, ptr};

use bml_host::Process;
use rustix::fs::{FileType, fstat};

use crate::deadline::{Deadline, GRACE};

const POLL: Duration = Duration::from_millis(1);
/// For the launcher to pass on output that it has read: Hydra drops it when it sees an abort.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

struct Pending {
    owner: Process,
    status: Sender<u8>,
    thread: JoinHandle<()>,
}

static PENDING: OnceLock<Pending> = OnceLock::new();

/// `send` is given the job's exit status, which is never 0.
pub(crate) fn schedule(send: impl FnOnce(u8, Deadline) + Send + 'static) {
    let (status, exited) = mpsc::channel();
    let thread = bml_host::spawn("bml-abort", move || {
        let status = exited.recv_timeout(GRACE).unwrap_or(1);
        let_output_drain();
        send(status.max(1), Deadline::after(GRACE));
    });
    // Without a thread, an exit that did not finalize is the launcher's sign.
    let Ok(thread) = thread else { return };
    let owner = Process::current();
    if PENDING
        .set(Pending {
            owner,
            status,
            thread,
        })
        .is_ok()
    {
        call_at_exit();
    }
}

fn let_output_drain() {
    let is_pipe = fstat(io::stderr()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
    let is_unread = || rustix::io::ioctl_fionread(io::stderr()).is_ok_and(|bytes| bytes > 0);
    let deadline = Deadline::after(GRACE / 2);
    while is_pipe && is_unread() && !deadline.has_passed() {
        thread::sleep(POLL);
    }
    thread::sleep(LAST_OUTPUT);
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    let Some(pending) = PENDING.get().filter(|it| it.owner.is_current()) else {
        return;
    };
    let _uncancellable = bml_host::Uncancellable::now();
    let _ = pending.status.send(status as u8);
    let deadline = Deadline::after(GRACE);
    while !pending.thread.is_finished() && !deadline.has_passed() {
        thread::sleep(POLL);
    }
}

#[cfg(target_env = "gnu")]
fn call_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: starting the thread has kept this code loaded, and the handler ignores its argument.
    unsafe { on_exit(exiting, ptr::null_mut()) };
}

#[cfg(not(target_env = "gnu"))]
fn call_at_exit() {
    extern "C" fn without_status() {
        exiting(1, ptr::null_mut());
    }
    // SAFETY: starting the thread has kept this code loaded.
    unsafe { libc::atexit(without_status) };
}
