//! Figures that tests read from outside a module.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use btl_core::EndpointId;

/// One module's figures. `work_requests` and `regions` are always current; the rest are as of its last
/// full poll.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Sends and reads posted.
    pub work_requests: u64,
    /// Queue pairs, counting those of closed connections that still drain.
    pub queue_pairs: usize,
    /// Completion queues.
    pub completion_queues: usize,
    /// Registered buffers, for sending and receiving.
    pub buffers: usize,
    /// Those that are in their pool.
    pub free_buffers: usize,
    /// Shared receive buffers that are promised to no peer.
    pub spare_credits: usize,
    /// Bytes registered for receiving.
    pub receive_bytes: usize,
    /// Bytes registered for sending.
    pub send_bytes: usize,
    /// Registrations of the application's memory that are in use.
    pub regions: usize,
    /// Bytes in the process's registration cache, if the module uses it.
    pub cached_bytes: usize,
}

/// The figures of this endpoint's open module of this name.
pub fn counters(endpoint: EndpointId, module: &str) -> Option<Counters> {
    let registry = lock(&REGISTRY);
    let mut open = registry.iter().filter_map(Weak::upgrade);
    let live = open.find(|live| live.endpoint == endpoint && live.module == module)?;
    Some(live.read())
}

/// The figures of every module that is open in this process, oldest first.
pub fn all_counters() -> Vec<Counters> {
    let registry = lock(&REGISTRY);
    let open = registry.iter().filter_map(Weak::upgrade);
    open.map(|live| live.read()).collect()
}

static REGISTRY: Mutex<Vec<Weak<LiveCounters>>> = Mutex::new(Vec::new());

/// Where one module publishes its figures.
pub(crate) struct LiveCounters {
    endpoint: EndpointId,
    module: String,
    work_requests: AtomicU64,
    regions: AtomicUsize,
    gauges: Mutex<Counters>,
}

impl LiveCounters {
    pub(crate) fn new(endpoint: EndpointId, module: &str) -> Arc<Self> {
        let live = Arc::new(Self {
            endpoint,
            module: module.to_owned(),
            work_requests: AtomicU64::new(0),
            regions: AtomicUsize::new(0),
            gauges: Mutex::default(),
        });
        let mut registry = lock(&REGISTRY);
        registry.retain(|live| live.strong_count() > 0);
        registry.push(Arc::downgrade(&live));
        live
    }

    /// There is one writer, so the data path is spared a locked instruction.
    pub(crate) fn count_work_requests(&self, posted: usize) {
        let total = self.work_requests.load(Relaxed) + posted as u64;
        self.work_requests.store(total, Relaxed);
    }

    pub(crate) fn set_regions(&self, in_use: usize) {
        self.regions.store(in_use, Relaxed);
    }

    fn read(&self) -> Counters {
        Counters {
            work_requests: self.work_requests.load(Relaxed),
            regions: self.regions.load(Relaxed),
            ..lock(&self.gauges).clone()
        }
    }

    pub(crate) fn publish(&self, gauges: Counters) {
        *lock(&self.gauges) = gauges;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
