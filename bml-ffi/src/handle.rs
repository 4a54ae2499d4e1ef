//! What lies behind a `bml_endpoint` pointer.

use std::collections::HashMap;
use std::ops::{Deref, Range};

use bml::locked::{Embedded, QueueId};
use bml::{Endpoint, Memory, Region, Registration};
use bml_host::Process;

use crate::argument::required;
use crate::result::{BML_ERR_CLOSED, Failure, Result};

/// One end of any number of channels.
pub struct bml_endpoint {
    // First, so that it has closed, and reported any leaks, before the memory goes.
    endpoint: Endpoint,
    owner: Owner,
    process: Process,
    state: Embedded<State>,
}

/// Who frees the handle.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Caller,
    Job,
    Group,
}

/// What the C API keeps under the endpoint's lock.
#[derive(Default)]
pub(crate) struct State {
    /// Counts the calls of `bml_wake`.
    pub wakes: u64,
    /// By key. They come before the memory, which they may lie in.
    pub regions: HashMap<u64, Exposed>,
    /// By address, which is all that C has to name it with. Each has its length.
    pub memory: HashMap<usize, (usize, Held)>,
}

/// Dropping it revokes it, and takes the lock as for [`Held`].
pub(crate) struct Exposed {
    pub addresses: Range<usize>,
    pub _region: Region<()>,
}

/// Kept for what dropping it does. That takes the lock, so it must not be done under it.
pub(crate) enum Held {
    Allocated { _memory: Memory },
    Registered { _registration: Registration },
}

impl bml_endpoint {
    pub(crate) fn new(endpoint: Endpoint, owner: Owner) -> Self {
        Self {
            state: Embedded::new(&endpoint, State::default()),
            endpoint,
            owner,
            process: Process::current(),
        }
    }

    #[inline]
    pub(crate) fn state(&self) -> &Embedded<State> {
        &self.state
    }

    /// Where its completions go.
    #[inline]
    pub(crate) fn queue(&self) -> QueueId {
        self.scope().1
    }

    pub(crate) fn owner(&self) -> Owner {
        self.owner
    }
}

impl Deref for bml_endpoint {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

/// Refuses NULL, and every call in a forked child.
#[inline]
pub(crate) fn endpoint_of(endpoint: Option<&bml_endpoint>) -> Result<&bml_endpoint> {
    Some(required(endpoint, "endpoint")?)
        .filter(|endpoint| endpoint.process.is_current())
        .ok_or_else(forked)
}

#[cold]
fn forked() -> Failure {
    let text = "the endpoint belongs to the process that opened it, and is closed in a forked child; \
                open another there";
    Failure::new(BML_ERR_CLOSED, text)
}

/// Whether a forked child is tidying up, which has nothing to do.
pub(crate) fn is_inherited(endpoint: Option<&bml_endpoint>) -> bool {
    endpoint.is_some_and(|endpoint| !endpoint.process.is_current())
}
