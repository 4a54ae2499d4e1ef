//! The receive buffers that one lane has to itself.

use btl_core::Fault;

use crate::module::connection::Lane;
use crate::module::data::pool::Pool;
use crate::module::data::work::Work;

pub(super) struct OwnBuffers {
    all: Vec<u32>,
    /// Those that wait to be posted.
    unposted: Vec<u32>,
}

impl OwnBuffers {
    pub(super) fn take_from(pool: &mut Pool, count: usize) -> Result<Self, Fault> {
        let all = pool.take_many(count)?;
        Ok(Self {
            unposted: all.clone(),
            all,
        })
    }

    pub(super) fn on_filled(&mut self, buffer: u32) {
        self.unposted.push(buffer);
    }

    pub(super) fn post(&mut self, lane: &Lane, pool: &Pool) -> Result<(), Fault> {
        if self.unposted.is_empty() {
            return Ok(());
        }
        let (qp, lane) = (lane.qp()?, lane.id());
        let request = |buffer| (Work::Receive { lane, buffer }.id(), pool.segment(buffer));
        qp.post_receives(self.unposted.drain(..).map(request))
    }

    /// The lane's queue pair must have been destroyed.
    pub(super) fn give_back(self, pool: &mut Pool) {
        for buffer in self.all {
            pool.give_back(buffer);
        }
    }
}
