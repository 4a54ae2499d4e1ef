//! What a module takes from the device when it is activated, and shares among its connections.

use std::sync::Arc;

use btl_core::Fault;

use super::completions::Completions;
use super::pool::Pool;
use super::port::Port;
use super::send_pool::SendPool;
use super::shared::{SharedQueue, capacity};
use crate::counters::Counters;
use crate::queues::{MAX_LANES, Queue};
use crate::verbs::{Cq, Pd, Qp, QpShape};
use crate::wire::Header;

/// The step by which the inline size is lowered until the device takes it.
const INLINE_STEP: u32 = 16;

/// Where the lanes at one place in their connections get their receive buffers.
pub(super) enum Receiver {
    /// Each takes its own from this pool.
    PerPeer(Pool),
    Shared(Box<SharedQueue>),
}

impl Receiver {
    pub(super) fn pool(&self) -> &Pool {
        match self {
            Self::PerPeer(pool) => pool,
            Self::Shared(shared) => &shared.pool,
        }
    }
}

/// All empty until activation, and again after shutdown.
pub(super) struct Resources {
    pub(super) completions: Completions,
    /// By place.
    pub(super) receivers: Vec<Receiver>,
    pub(super) sends: SendPool,
    /// The longest inline send. The device has its say when the first queue pair is made.
    pub(super) inline: u32,
    inline_settled: bool,
    pub(super) pd: Option<Arc<Pd>>,
}

impl Resources {
    pub(super) fn new(port: &Port) -> Self {
        Self {
            completions: Completions::default(),
            receivers: Vec::new(),
            sends: SendPool::new(port),
            inline: port.settings.max_inline,
            inline_settled: false,
            pd: None,
        }
    }

    pub(super) fn activate(&mut self, port: &Port) -> Result<(), Fault> {
        let pd = Pd::new(&port.device)?;
        let shared = port.settings.queues.iter().filter(|queue| queue.shared);
        self.completions
            .activate(port, shared.map(|queue| capacity(port, queue)).sum())?;
        self.sends.activate(port, &pd)?;
        for place in 0..MAX_LANES {
            let queue = queue_at(port, place);
            self.receivers.push(match queue.shared {
                true => Receiver::Shared(Box::new(SharedQueue::new(port, &pd, place)?)),
                false => Receiver::PerPeer(Pool::new(queue.size as usize + Header::LEN)),
            });
        }
        // Notes take so little that buffers for many peers are registered at once.
        if let Receiver::PerPeer(pool) = &mut self.receivers[0] {
            pool.grow(port, &pd, ((16 << 10) / pool.size().max(64)).max(1))?;
        }
        self.pd = Some(pd);
        Ok(())
    }

    pub(super) fn pd(&self) -> Result<Arc<Pd>, Fault> {
        self.pd
            .clone()
            .ok_or_else(|| Fault::failed("the module is not activated"))
    }

    pub(super) fn shared(&mut self, place: usize) -> Option<&mut SharedQueue> {
        match self.receivers.get_mut(place)? {
            Receiver::Shared(shared) => Some(shared),
            Receiver::PerPeer(_) => None,
        }
    }

    pub(super) fn awaits_relief(&self) -> bool {
        let mut receivers = self.receivers.iter();
        receivers.any(|it| matches!(it, Receiver::Shared(shared) if shared.awaits_relief()))
    }

    /// Grows the shared queues whose spare buffers are all with peers that do not use them.
    pub(super) fn relieve(&mut self, port: &Port) -> Result<(), Fault> {
        let pd = self.pd()?;
        self.receivers.iter_mut().try_for_each(|it| match it {
            Receiver::Shared(shared) if shared.awaits_relief() => shared.relieve(port, &pd),
            _ => Ok(()),
        })
    }

    /// Makes a queue pair. No verb tells the inline limit, so it is found by trial.
    pub(super) fn create_qp(
        &mut self,
        port: &Port,
        cq: &Arc<Cq>,
        place: usize,
        (sends, receives): (u32, u32),
    ) -> Result<Qp, Fault> {
        let pd = self.pd()?;
        let srq = self.shared(place).map(|shared| shared.srq.clone());
        let mut shape = QpShape {
            sends: if port.injects("create_qp") {
                u32::MAX
            } else {
                sends
            },
            receives,
            shared: srq.as_ref(),
            inline: self.inline,
        };
        loop {
            match Qp::new(&pd, cq, shape) {
                Ok(qp) => {
                    (self.inline, self.inline_settled) = (shape.inline, true);
                    return Ok(qp);
                }
                Err(fault) if self.inline_settled || shape.inline == 0 => return Err(fault),
                Err(_) => shape.inline = (shape.inline - 1) / INLINE_STEP * INLINE_STEP,
            }
        }
    }

    /// Releases everything. Queue pairs and the application's registrations must be gone.
    pub(super) fn release(&mut self, port: &Port) -> Result<(), Fault> {
        self.receivers.clear();
        self.sends.clear();
        self.completions = Completions::default();
        match self.pd.take().map(Arc::try_unwrap) {
            None => Ok(()),
            Some(Ok(pd)) => pd.release(port.injects("dealloc_pd")),
            Some(Err(_)) => Err(Fault::failed(
                "the device is still held by a connection request that has had no answer, and will \
                 be released when that ends",
            )),
        }
    }

    pub(super) fn counters(&self) -> Counters {
        let receiving = self.receivers.iter().map(Receiver::pool);
        let sending = self.sends.pools().iter();
        let all = receiving.clone().chain(sending.clone());
        let spare = |receiver: &Receiver| match receiver {
            Receiver::Shared(shared) => shared.supply.as_ref().map(|s| usize::from(s.spare())),
            Receiver::PerPeer(_) => None,
        };
        Counters {
            completion_queues: self.completions.len(),
            buffers: all.clone().map(Pool::len).sum(),
            free_buffers: all.map(Pool::free).sum(),
            spare_credits: self.receivers.iter().filter_map(spare).sum(),
            receive_bytes: receiving.map(Pool::registered_bytes).sum(),
            send_bytes: sending.map(Pool::registered_bytes).sum(),
            ..Counters::default()
        }
    }
}

/// This end's queue for the lanes at `place`.
pub(super) fn queue_at(port: &Port, place: usize) -> Queue {
    port.settings
        .queues
        .get(place)
        .copied()
        .unwrap_or(Queue::NONE)
}
