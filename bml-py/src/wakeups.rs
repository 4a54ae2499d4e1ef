//! Carries a wake-up from bml's threads to a Python thread.
//!
//! A waker must not take the GIL. A progress thread that waited for it would stop failover for as long
//! as Python computes, and at exit it would call an interpreter that is gone.

use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::task::Wake;

use bml_host::Descriptor;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

struct Inbox {
    /// One for each wait that has ended.
    tokens: Mutex<Vec<Py<PyAny>>>,
    bell: Descriptor<OwnedFd>,
}

/// A descriptor that is readable while there are tokens to take.
#[pyclass(module = "bml._native", name = "_Wakeups", frozen, weakref)]
pub struct Wakeups(Arc<Inbox>);

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> PyResult<Self> {
        let bell = Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK));
        Ok(Self(Arc::new(Inbox {
            tokens: Mutex::default(),
            bell: bell.map_err(std::io::Error::from)?,
        })))
    }

    fn fileno(&self) -> i32 {
        self.0.bell.as_raw_fd()
    }

    fn take(&self) -> Vec<Py<PyAny>> {
        // First, so that a token that comes too late to be taken leaves the bell ringing.
        rustix::io::read(&*self.0.bell, &mut [0; 8]).ok();
        mem::take(&mut self.0.tokens.lock())
    }
}

/// Those who wait for one request. A future keeps one waker, and this is it.
#[derive(Default)]
pub struct Listeners(Mutex<Vec<(Arc<Inbox>, Py<PyAny>)>>);

impl Listeners {
    pub fn add(&self, wakeups: &Wakeups, token: Py<PyAny>) {
        self.0.lock().push((Arc::clone(&wakeups.0), token));
    }

    /// Takes back a token, if it has not been delivered.
    pub fn remove(&self, token: &Py<PyAny>) {
        let mut listeners = self.0.lock();
        let place = listeners.iter().rposition(|(_, it)| it.is(token));
        let removed = place.map(|place| listeners.remove(place));
        drop((listeners, removed));
    }

    pub fn notify(&self) {
        let listeners = mem::take(&mut *self.0.lock());
        for (inbox, token) in listeners {
            let mut tokens = inbox.tokens.lock();
            tokens.push(token);
            if tokens.len() == 1 {
                drop(tokens);
                rustix::io::write(&*inbox.bell, &1u64.to_ne_bytes()).ok();
            }
        }
    }
}

impl Wake for Listeners {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}
