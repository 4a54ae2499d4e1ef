//! The endpoints that a CQ or a counter is bound to, which it reads in turn.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use bml::locked::{Core, QueueId};
use bml_host::Process;

use crate::abi::*;
use crate::bell::Bell;
use crate::endpoint::{Awaited, Endpoint, State};
use crate::errno::{Errno, Result, require};

/// The longest sleep on one endpoint while another may have news.
const SHORT_SLEEP: Duration = Duration::from_millis(1);

#[derive(Clone)]
struct Binding {
    endpoint: Arc<Endpoint>,
    /// Where its completions wait for this reader.
    queue: QueueId,
}

/// Readers take no lock here. Writers hold the domain's.
pub struct Bindings {
    /// The usual case, which a read reaches with no atomic write. It is kept until the reader is
    /// closed, since nothing shows when other threads have finished with it.
    first: OnceLock<Binding>,
    /// `first` is the only one, and is open.
    is_simple: AtomicBool,
    all: ArcSwap<Vec<Binding>>,
    /// Where the next read of `all` begins, so that a busy endpoint starves no other.
    turn: AtomicUsize,
    process: Process,
    bell: Option<Arc<Bell>>,
}

impl Bindings {
    pub fn new(bell: Option<Bell>) -> Self {
        Self {
            first: OnceLock::new(),
            is_simple: AtomicBool::new(false),
            all: ArcSwap::default(),
            turn: AtomicUsize::new(0),
            process: Process::current(),
            bell: bell.map(Arc::new),
        }
    }

    /// The queue that an endpoint has for this reader, if it is bound.
    pub fn queue_of(&self, endpoint: &Arc<Endpoint>) -> Option<QueueId> {
        let all = self.all.load();
        let binding = all.iter().find(|it| Arc::ptr_eq(&it.endpoint, endpoint));
        binding.map(|binding| binding.queue)
    }

    pub fn add(&self, endpoint: &Arc<Endpoint>, queue: QueueId) {
        let endpoint = Arc::clone(endpoint);
        let binding = Binding { endpoint, queue };
        let mut all = self.all.load().to_vec();
        all.push(binding.clone());
        self.all.store(Arc::new(all));
        (self.is_simple).store(self.first.set(binding).is_ok(), Release);
        self.wake();
    }

    /// Lets go of the endpoints that are closed and have nothing left to read.
    pub fn remove_closed(&self) {
        let mut all = self.all.load().to_vec();
        all.retain(|Binding { endpoint, queue }| {
            let in_use = endpoint.with(|core, state| {
                Ok(!state.is_closed() || state.reporter().has_unread(core, *queue))
            });
            in_use == Ok(true)
        });
        self.is_simple.store(false, Release);
        self.all.store(Arc::new(all));
    }

    /// Has every [`wait`](Self::wait), and whoever sleeps on the descriptor, look again.
    pub fn wake(&self) {
        self.all.load().iter().for_each(|it| it.endpoint.wake());
        self.bell.iter().for_each(|bell| bell.ring());
    }

    /// Fails unless the reader was opened with `FI_WAIT_FD`.
    pub fn bell(&self) -> Result<&Arc<Bell>> {
        self.check_process()?;
        self.bell.as_ref().ok_or(Errno(FI_EINVAL))
    }

    /// Has the bell rung when an endpoint has what is `awaited`. `FI_EAGAIN` if one has it already.
    pub fn prepare_sleep(&self, awaited: impl Fn(QueueId) -> Awaited) -> Result<()> {
        let (bell, all) = (self.bell()?, self.all.load());
        (all.iter()).try_for_each(|it| it.endpoint.prepare_sleep(bell, awaited(it.queue)))
    }

    /// Fails in a forked child.
    pub fn check_process(&self) -> Result<()> {
        require(self.process.is_current(), FI_EOPBADSTATE)
    }

    #[inline(always)]
    fn only(&self) -> Option<&Binding> {
        self.first.get().filter(|_| self.is_simple.load(Acquire))
    }

    /// Visits each endpoint, with its queue, until a visit finds something.
    #[inline(always)]
    pub fn find<T>(
        &self,
        mut visit: impl FnMut(&Endpoint, QueueId) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        match self.only() {
            Some(only) => visit(&only.endpoint, only.queue),
            None => self.find_among_all(visit),
        }
    }

    #[inline(never)]
    fn find_among_all<T>(
        &self,
        mut visit: impl FnMut(&Endpoint, QueueId) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.check_process()?;
        let all = self.all.load();
        let start = self.turn.load(Relaxed);
        for at in (start..start + all.len()).map(|at| at % all.len()) {
            if let Some(found) = visit(&all[at].endpoint, all[at].queue)? {
                self.turn.store(at + 1, Relaxed);
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Waits until `look` finds something in an endpoint, or `check` does outside them. `None` comes
    /// after `timeout` at the latest, and may come sooner.
    pub fn wait<T>(
        &self,
        timeout: Duration,
        mut look: impl FnMut(&mut Core<'_>, &mut State, QueueId) -> Option<T>,
        mut check: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        if let Some(only) = self.only() {
            let ended = only.endpoint.wait(timeout, |core, state| {
                let found = look(core, state, only.queue).or_else(&mut check);
                (found.is_some() || self.only().is_none()).then_some(found)
            });
            return Ok(ended?.flatten());
        }
        let found = self.find_among_all(|endpoint, queue| {
            endpoint.wait(Duration::ZERO, |core, state| look(core, state, queue))
        })?;
        if let Some(found) = found.or_else(&mut check) {
            return Ok(Some(found));
        }
        // Traffic tends to come where it came last.
        let (all, timeout) = (self.all.load_full(), timeout.min(SHORT_SLEEP));
        let Some(latest) = all
            .get(self.turn.load(Relaxed).saturating_sub(1))
            .or(all.first())
        else {
            std::thread::sleep(timeout);
            return Ok(check());
        };
        latest.endpoint.wait(timeout, |core, state| {
            look(core, state, latest.queue).or_else(&mut check)
        })
    }
}
