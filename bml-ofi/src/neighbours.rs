//! Progress for a domain's endpoints whose own queues nobody reads.
//!
//! A multi-receive buffer fills only during a call, and without a progress thread so does everything.
//! A program may then wait on one queue for what needs progress on another endpoint. So a read also
//! drives the endpoints that have been left alone. One that is being read is spared, since its thread
//! would lose the lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use crate::endpoint::Endpoint;

/// An endpoint counts as left alone after this long. It is also the longest sleep while one may be.
const PATIENCE: Duration = Duration::from_millis(1);

struct Neighbour {
    endpoint: Arc<Endpoint>,
    /// It was not read between the last two reviews.
    is_neglected: AtomicBool,
}

/// Readers take no lock here. Writers hold the domain's.
pub struct Neighbours {
    /// Set for good once an endpoint depends on calls.
    needs_calls: Arc<AtomicBool>,
    are_several: AtomicBool,
    all: ArcSwap<Vec<Arc<Neighbour>>>,
    start: Instant,
    /// When the last review was, in multiples of [`PATIENCE`] from the start.
    reviewed: AtomicU64,
}

impl Neighbours {
    pub fn new() -> Self {
        Self {
            needs_calls: Arc::default(),
            are_several: AtomicBool::new(false),
            all: ArcSwap::default(),
            start: Instant::now(),
            reviewed: AtomicU64::new(0),
        }
    }

    /// For an endpoint to set when it comes to depend on calls.
    pub fn needs_calls(&self) -> &Arc<AtomicBool> {
        &self.needs_calls
    }

    pub fn add(&self, endpoint: &Arc<Endpoint>) {
        self.edit(|all| {
            all.push(Arc::new(Neighbour {
                endpoint: Arc::clone(endpoint),
                is_neglected: AtomicBool::new(false),
            }));
        });
    }

    pub fn remove(&self, endpoint: &Arc<Endpoint>) {
        self.edit(|all| all.retain(|it| !Arc::ptr_eq(&it.endpoint, endpoint)));
    }

    fn edit(&self, edit: impl FnOnce(&mut Vec<Arc<Neighbour>>)) {
        let mut all = self.all.load().to_vec();
        edit(&mut all);
        self.are_several.store(all.len() > 1, Relaxed);
        self.all.store(Arc::new(all));
    }

    /// Drives the endpoints that are left alone, and says how long a sleep may then last. The caller
    /// holds no endpoint's lock.
    #[inline(always)]
    pub fn help(&self) -> Duration {
        if self.are_several.load(Relaxed) && self.needs_calls.load(Relaxed) {
            self.drive_neglected();
            return PATIENCE;
        }
        Duration::MAX
    }

    #[inline(never)]
    fn drive_neglected(&self) {
        let round = (self.start.elapsed().as_nanos() / PATIENCE.as_nanos()) as u64;
        let is_review =
            self.reviewed.load(Relaxed) < round && self.reviewed.fetch_max(round, Relaxed) < round;
        for Neighbour {
            endpoint,
            is_neglected,
        } in self.all.load().iter().map(Arc::as_ref)
        {
            if is_review {
                is_neglected.store(!endpoint.take_was_read(), Relaxed);
            }
            if is_neglected.load(Relaxed) && !endpoint.was_read() {
                endpoint.drive();
            }
        }
    }
}
