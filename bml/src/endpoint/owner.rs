//! What an endpoint's handles share, and which closes when the last of them goes.

use std::sync::Arc;
use std::time::Instant;

use bml_proto::{ContextKey, Members, QueueId};
use mca_params::Params;
use parking_lot::Mutex;

use super::close;
use super::open::{Opener, Opening};
use crate::control::{Member, Presence};
use crate::runtime::{ProgressThread, Runtime};
use crate::{Card, Error, ErrorKind, Result};

/// The endpoint itself.
pub(crate) struct Owner {
    pub(super) runtime: Arc<Runtime>,
    pub(super) opener: Opener,
    /// As it was at the start.
    pub(super) card: Card,
    pub(super) opened: Instant,
    pub(super) member: Arc<Member>,
    progress_thread: Mutex<Option<ProgressThread>>,
    presence: Mutex<Option<Presence>>,
}

impl Owner {
    pub(super) fn new(params: &Params, rank: Option<u32>, local: bool) -> Result<(Self, Opening)> {
        let opener = Opener::new(params, rank, local)?;
        let (runtime, opened, opening) = opener.open_runtime()?;
        let card = runtime.inspect()?.card();
        let runtime = Arc::new(runtime);
        let member = Member::new(&runtime, opener.id(), params);
        let owner = Self {
            presence: Mutex::new(Presence::new(&member)),
            member,
            runtime,
            opener,
            card,
            opened,
            progress_thread: Mutex::new(None),
        };
        Ok((owner, opening))
    }

    pub(super) fn start(&self) -> Result<()> {
        *self.progress_thread.lock() = self.opener.start(&self.runtime)?;
        Ok(())
    }

    /// With `only_news`, losses that the application knows of are no error.
    pub(super) fn shut(&self, only_news: bool) -> Result<()> {
        if self.runtime.is_forked() {
            return Ok(());
        }
        let thread = self.progress_thread.lock().take();
        thread.into_iter().for_each(|it| it.stop(&self.runtime));
        let closed = close::close(&self.runtime, self.opener.params(), only_news);
        // Last, since a close may be what the process is stuck in.
        let presence = self.presence.lock().take();
        drop(presence);
        closed
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.runtime.is_forked() || self.runtime.enter_if_usable().is_none() {
            // The modules' connections are the parent's, or their state is in doubt.
            std::mem::forget(Arc::clone(&self.runtime));
            std::mem::forget(self.progress_thread.get_mut().take());
            return;
        }
        if let Err(error) = self.shut(true) {
            bml_host::log!(WARN, "{error}");
        }
    }
}

/// A context other than the default one.
pub(super) struct Context {
    runtime: Arc<Runtime>,
    pub key: ContextKey,
    pub queue: QueueId,
    pub members: Option<Members>,
}

impl Context {
    pub fn open(
        runtime: &Arc<Runtime>,
        (parent, name): (ContextKey, &str),
        members: Option<Members>,
    ) -> Result<Self> {
        let peers = members.as_ref().map_or(&[][..], Members::peers);
        let hash = parent.derive(name.as_bytes(), peers);
        let mut worker = runtime.enter()?;
        let (key, queue) = worker.open_context(hash, members.clone())?.ok_or_else(|| {
            let text = format_args!(
                "{name:?} is open already; clone that handle to share it, drop it, or choose another name"
            );
            Error::new(ErrorKind::InvalidArgument, text)
        })?;
        worker.waits_mut().name(key, parent, name);
        worker.follow_up();
        Ok(Self {
            runtime: Arc::clone(runtime),
            key,
            queue,
            members,
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(mut worker) = self.runtime.enter_if_usable() {
            if let Err(error) = close::close_context(&mut worker, (self.key, self.queue)) {
                bml_host::log_later!(WARN, "{error}");
            }
            worker.waits_mut().forget(self.key);
            worker.release_context(self.queue);
        }
    }
}
