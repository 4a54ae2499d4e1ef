//! The ranks of a `Group` or a `Job`, and the communicator that runs their collectives.

use std::sync::Arc;
use std::time::Duration;

use bml::ErrorKind;
use bml_coll::Communicator;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::collective::{Arguments, Call, Scaled};
use crate::handle::Handle;
use crate::request::Request;
use crate::{error, lifetime, wait};

pub struct Members {
    /// Locked only with the GIL. Closing takes it, which frees its name.
    communicator: Mutex<Option<Communicator>>,
    pub rank: u32,
    pub size: u32,
    pub handle: Arc<Handle>,
}

impl Members {
    pub fn new(py: Python<'_>, handle: Arc<Handle>, group: &bml::Group) -> PyResult<Self> {
        Ok(Self {
            communicator: Mutex::new(Some(handle.checked(py, Communicator::new(group))?)),
            rank: group.rank(),
            size: group.size(),
            handle,
        })
    }

    #[inline]
    pub fn communicator(&self, py: Python<'_>) -> PyResult<Communicator> {
        error::check_process(py, self.handle.owner)?;
        let communicator = self.communicator.lock().clone();
        communicator.ok_or_else(|| error::new(py, ErrorKind::Closed, "the group is closed"))
    }

    pub fn close(&self) {
        let communicator = self.communicator.lock().take();
        if lifetime::must_leak(self.handle.owner) {
            std::mem::forget(communicator);
        }
    }

    /// A call with bad arguments still takes its turn, so that the other ranks get an error too, and
    /// do not pair theirs with this rank's next.
    #[inline]
    fn with_call<'py, T>(
        &self,
        py: Python<'py>,
        arguments: (Arguments<'_, 'py>, Option<f64>),
        then: impl FnOnce(Call<'_, 'py>, &Communicator) -> PyResult<T>,
    ) -> PyResult<T> {
        let (communicator, mut counts) = (self.communicator(py)?, Scaled::default());
        if !communicator.wait_for_room(Duration::ZERO) {
            wait_for_room(py, &communicator, arguments.1)?;
        }
        match Call::new(py, (self.rank, self.size), arguments, &mut counts) {
            Ok(call) => then(call, &communicator),
            Err(mistake) => {
                py.detach(|| communicator.refuse());
                Err(mistake)
            }
        }
    }

    pub fn run<'py>(
        &self,
        py: Python<'py>,
        arguments: Arguments<'_, 'py>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.with_call(py, (arguments, timeout), |call, communicator| {
            call.run(py, &self.handle, communicator)
        })
    }

    pub fn start<'py>(
        &self,
        py: Python<'py>,
        arguments: Arguments<'_, 'py>,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        self.with_call(py, (arguments, timeout), |call, communicator| {
            Ok(Request::new(&self.handle, call.start(py, communicator)?))
        })
    }
}

/// bml-coll would wait for this itself, but without a look at signals or the timeout.
#[cold]
fn wait_for_room(
    py: Python<'_>,
    communicator: &Communicator,
    timeout: Option<f64>,
) -> PyResult<()> {
    let timeout = wait::duration(py, timeout)?;
    let room = wait::in_slices(py, timeout, |slice| {
        communicator.wait_for_room(slice).then_some(())
    });
    let what = "no more collectives can start, since earlier ones did not end";
    let room = room.and_then(|room| room.ok_or_else(|| wait::timed_out(py, timeout, what)));
    // The others would pair this call with the next one.
    room.inspect_err(|_| communicator.revoke("a collective call was given up before it began"))
}

impl Drop for Members {
    fn drop(&mut self) {
        self.close();
    }
}
