//! A module's part of the registration cache, which the whole process shares.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bml_host::Process;
use btl_core::{Access, Fault, Region};
use rustc_hash::FxHashSet;

use super::port::Port;
use crate::cache::{Bounds, Cache, Group, Trust};
use crate::verbs::{Mr, kernel_copies, locked_memory_limit};

const MOST_ENTRIES: usize = 1 << 16;

pub(super) type Watch<'a> = &'a dyn Fn(BorrowedFd<'_>) -> Result<(), Fault>;
type Shared = Mutex<Cache<Mr>>;

pub(super) struct SharedCache {
    cache: Arc<Shared>,
    owner: usize,
    bounds: Bounds,
    /// The groups in which it may have entries.
    groups: FxHashSet<u64>,
}

impl SharedCache {
    /// `None` where no cache would be safe. It has its descriptor watched, for [`take_changes`](Self::take_changes).
    pub(super) fn join(port: &Port, watch: Watch<'_>) -> Option<Self> {
        let (settings, name) = (port.settings(), port.name());
        (settings.cache_size > 0).then_some(())?;
        let cache = the_cache(settings.cache_trust)
            .inspect_err(|why| {
                bml_host::log_later!(INFO, "openib: {name} keeps no registration cache: {why}");
            })
            .ok()?;
        watch(lock(&cache).as_fd()).ok()?;
        let bounds = Bounds {
            bytes: settings.cache_size,
            // Other processes use the device too.
            entries: MOST_ENTRIES.min(port.device().max_registrations() / 16),
        };
        Some(Self {
            cache,
            owner: Arc::as_ptr(port.device()).addr(),
            bounds,
            groups: FxHashSet::default(),
        })
    }

    /// Finds a registration of the region, or keeps the one that `make` gives.
    pub(super) fn get(
        &mut self,
        (region, number): (Region<'_>, u64),
        make: impl FnOnce() -> Option<Mr>,
    ) -> Option<Arc<Mr>> {
        let start = region.span.start().addr();
        let (group, range) = (
            self.group(number, region.access),
            start..start + region.span.len(),
        );
        let mut cache = lock(&self.cache);
        cache.find(group, &range).or_else(|| {
            self.groups.insert(number);
            // The rest is for the transport's own buffers and queues, and for what is not cached.
            let lockable = locked_memory_limit().and_then(|it| usize::try_from(it / 4).ok());
            let bounds = Bounds {
                bytes: self.bounds.bytes.min(lockable.unwrap_or(usize::MAX)),
                ..self.bounds
            };
            cache.add((group, &range), (bounds, region.optional), make)
        })
    }

    fn group(&self, number: u64, access: Access) -> Group {
        Group {
            owner: self.owner,
            number,
            access,
        }
    }

    pub(super) fn take_changes(&self) {
        lock(&self.cache).take_changes();
    }

    pub(super) fn bytes(&self) -> usize {
        lock(&self.cache).bytes()
    }

    pub(super) fn remove_group(&mut self, number: u64) {
        if self.groups.remove(&number) {
            lock(&self.cache).remove(None, |it| (it.owner, it.number) == (self.owner, number));
        }
    }

    /// Takes out the module's entries that overlap the range, or without one all of them.
    pub(super) fn remove_own(&self, range: Option<Range<usize>>) -> Vec<Arc<Mr>> {
        lock(&self.cache).remove(range, |it| it.owner == self.owner)
    }

    /// Empties the cache for every module. False if it was empty.
    pub(super) fn make_room(&self) -> bool {
        !lock(&self.cache).remove(None, |_| true).is_empty()
    }
}

impl Drop for SharedCache {
    fn drop(&mut self) {
        self.remove_own(None);
    }
}

/// Starts a cache as a module would, to learn why this process can have none.
pub(crate) fn try_cache(trust: Trust) -> std::io::Result<()> {
    the_cache(trust).map(drop)
}

/// It lasts while any module uses it. A forked child gets one of its own.
fn the_cache(trust: Trust) -> std::io::Result<Arc<Shared>> {
    static CURRENT: Mutex<Option<(Process, Weak<Shared>)>> = Mutex::new(None);
    if !kernel_copies() {
        return Err(std::io::Error::other("a fork would move its pages"));
    }
    let mut current = lock(&CURRENT);
    let ours = current.as_ref().filter(|(process, _)| process.is_current());
    if let Some(cache) = ours.and_then(|(_, cache)| cache.upgrade()) {
        return Ok(cache);
    }
    let cache = Arc::new(Mutex::new(Cache::start(trust)?));
    *current = Some((Process::current(), Arc::downgrade(&cache)));
    Ok(cache)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
