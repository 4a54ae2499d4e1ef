//! Messages that are taken out of matching before they are received.

use std::sync::{Arc, Weak};

use bml_proto::{ClaimId, Filter, Space};

use crate::runtime::Runtime;
use crate::{Received, Result};

/// A message taken out of matching, which only the holder can receive. If it is dropped instead,
/// the message goes to the oldest receive that accepts it, or back to its place in line.
#[derive(Debug)]
#[must_use]
pub struct Claim {
    runtime: Weak<Runtime>,
    id: ClaimId,
    space: Space,
    message: Received,
}

impl Claim {
    pub(super) fn take(runtime: &Arc<Runtime>, filter: &Filter) -> Result<Option<Self>> {
        let mut worker = runtime.enter()?;
        worker.step();
        Ok(worker.claim(filter)?.map(|(id, message)| Self {
            runtime: Arc::downgrade(runtime),
            id,
            space: filter.wanted.space(),
            message,
        }))
    }

    /// The message's sender, tag and length.
    pub fn message(&self) -> Received {
        self.message
    }

    pub(super) fn id(&self) -> ClaimId {
        self.id
    }

    pub(super) fn space(&self) -> Space {
        self.space
    }

    pub(super) fn discard(self, runtime: &Runtime) {
        if matches!(runtime.with(|worker| worker.discard(self.id)), Ok(false)) {
            bml_host::log!(
                WARN,
                "nothing was discarded: the claim is another endpoint's, or was used already"
            );
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.upgrade()
            && let Some(mut worker) = runtime.enter_if_usable()
        {
            worker.release_claim(self.id);
            worker.follow_up();
        }
    }
}
