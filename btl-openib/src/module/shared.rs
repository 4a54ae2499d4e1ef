//! A receive queue that all connections draw on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use btl_core::Fault;

use super::completions::Work;
use super::conn_set::ConnSet;
use super::pool::Pool;
use super::port::Port;
use crate::credit::Supply;
use crate::queues::Queue;
use crate::verbs::{Pd, Srq};
use crate::wire::Header;

/// A loan cannot be taken back from a peer that is stopped. So when others have waited this long
/// for one, the queue gets another buffer.
const RELIEF_AFTER: Duration = Duration::from_millis(500);
const MOST_EXTRA: u16 = 256;

/// The most buffers that a shared queue may come to hold.
pub(super) fn capacity(port: &Port, queue: &Queue) -> u32 {
    let extra = if port.device.is_iwarp() {
        MOST_EXTRA
    } else {
        0
    };
    u32::from(queue.count.saturating_add(extra)).min(port.device.max_shared_receives())
}

/// Where a buffer is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Whereabouts {
    /// In the pool, or about to be posted again.
    Here,
    /// Posted, as the n-th ever.
    Posted(u64),
    /// Taken by a queue pair long ago, and replaced since.
    Missing,
}

pub(super) struct SharedQueue {
    pub(super) srq: Arc<Srq>,
    pub(super) pool: Pool,
    /// Only on iWARP. The other fabrics retry a send that finds the queue empty, so there every
    /// peer gets a full window.
    pub(super) supply: Option<Supply>,
    /// Connections that have asked for a loan.
    pub(super) waiting: ConnSet,
    /// Since when they have waited with no loan being made.
    pub(super) dry_since: Option<Instant>,
    place: usize,
    count: usize,
    /// Buffers added to `count` for their relief.
    extra: u16,
    capacity: u32,
    whereabouts: Vec<Whereabouts>,
    /// Completed, and not posted again yet.
    used: Vec<u32>,
    posts: u64,
    lanes: usize,
    /// Soft-RoCE gives no completion for a buffer that a queue pair was filling when it stopped.
    /// Whether any may have gone that way.
    maybe_lost: bool,
}

impl SharedQueue {
    pub(super) fn new(port: &Port, pd: &Arc<Pd>, place: usize) -> Result<Self, Fault> {
        let queue = &port.settings.queues[place];
        let mut pool = Pool::new(queue.size as usize + Header::LEN);
        let used = pool.take_many(port, pd, queue.count.into())?;
        let capacity = capacity(port, queue);
        let mut shared = Self {
            srq: Srq::new(pd, capacity)?,
            supply: port.device.is_iwarp().then(|| Supply::new(queue)),
            waiting: ConnSet::default(),
            dry_since: None,
            place,
            count: used.len(),
            extra: 0,
            capacity,
            whereabouts: vec![Whereabouts::Here; pool.len()],
            pool,
            used,
            posts: 0,
            lanes: 0,
            maybe_lost: false,
        };
        shared.post_used()?;
        Ok(shared)
    }

    /// A buffer has come back, filled or flushed.
    pub(super) fn completed(&mut self, buffer: u32) {
        match std::mem::replace(&mut self.whereabouts[buffer as usize], Whereabouts::Here) {
            Whereabouts::Posted(_) => self.used.push(buffer),
            Whereabouts::Missing => self.pool.give_back(buffer),
            Whereabouts::Here => {}
        }
    }

    /// Posts the buffers that have come back.
    pub(super) fn replenish(&mut self, port: &Port, pd: &Arc<Pd>) -> Result<(), Fault> {
        if self.used.is_empty() {
            return Ok(());
        }
        let lap = self.posts / self.count as u64;
        self.post_used()?;
        if self.maybe_lost && self.supply.is_none() && self.posts / self.count as u64 != lap {
            self.replace_missing(port, pd);
        }
        Ok(())
    }

    fn post_used(&mut self) -> Result<(), Fault> {
        let place = self.place;
        self.srq.post(self.used.drain(..).map(|buffer| {
            self.whereabouts[buffer as usize] = Whereabouts::Posted(self.posts);
            self.posts += 1;
            (
                Work::SharedReceive { place, buffer }.id(),
                self.pool.segment(buffer),
            )
        }))
    }

    /// Buffers are taken in order, so one that the queue has lapped is with a queue pair. That one
    /// may be alive and still fill it, so another buffer takes its place.
    #[cold]
    fn replace_missing(&mut self, port: &Port, pd: &Arc<Pd>) {
        let lapped = self.posts.saturating_sub(2 * self.count as u64);
        for index in 0..self.whereabouts.len() {
            if matches!(self.whereabouts[index], Whereabouts::Posted(post) if post < lapped)
                && let Ok(fresh) = self.pool.take_many(port, pd, 1)
            {
                self.whereabouts.resize(self.pool.len(), Whereabouts::Here);
                self.used.extend(&fresh);
                if self.post_used().is_err() {
                    // The queue is full, so this device takes buffers in another order.
                    self.whereabouts[fresh[0] as usize] = Whereabouts::Here;
                    self.pool.give_back(fresh[0]);
                    self.maybe_lost = false;
                    return;
                }
                self.whereabouts[index] = Whereabouts::Missing;
            }
        }
    }

    pub(super) fn awaits_relief(&self) -> bool {
        !self.waiting.is_empty()
            && self.supply.as_ref().is_some_and(|it| it.spare() == 0)
            && self.count + usize::from(self.extra) < self.capacity as usize
    }

    /// Adds a buffer to lend, if one is due. Without memory for it, the wait starts again.
    pub(super) fn relieve(&mut self, port: &Port, pd: &Arc<Pd>) -> Result<(), Fault> {
        if self.dry_since.get_or_insert_with(Instant::now).elapsed() < RELIEF_AFTER {
            return Ok(());
        }
        self.dry_since = None;
        if let (Some(supply), Ok(fresh)) = (&mut self.supply, self.pool.take_many(port, pd, 1)) {
            self.whereabouts.resize(self.pool.len(), Whereabouts::Here);
            self.used.extend(fresh);
            self.extra += 1;
            supply.repay(1);
        }
        self.post_used()
    }

    pub(super) fn attach(&mut self) {
        self.lanes += 1;
    }

    /// A lane's queue pair is destroyed, and its completions have been taken. After the last, the
    /// queue is made anew, which brings back every buffer for certain.
    pub(super) fn detach(&mut self, pd: &Arc<Pd>) -> Result<(), Fault> {
        self.lanes -= 1;
        self.maybe_lost = true;
        if self.lanes > 0 {
            return Ok(());
        }
        let Ok(srq) = Srq::new(pd, self.capacity) else {
            return Ok(());
        };
        self.srq = srq;
        self.maybe_lost = false;
        for buffer in 0..self.whereabouts.len() {
            self.completed(buffer as u32);
        }
        if let Some(supply) = &mut self.supply {
            supply.withdraw(std::mem::take(&mut self.extra));
            let extra = self.used.drain(self.count.min(self.used.len())..);
            extra.for_each(|buffer| self.pool.give_back(buffer));
        }
        self.post_used()
    }
}
