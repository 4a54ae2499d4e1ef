//! The two ways of making a call, which every method of a communicator comes down to.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use bml::{Group, Result};

use crate::buffers::Buffers;
use crate::call::Call;
use crate::collective::Collective;
use crate::datatype::Datatype;
use crate::driver::{Driver, Limits};
use crate::layout::Layout;
use crate::queue::{Queue, Queued};
use crate::request::Request;
use crate::schedule::Tuning;

/// What the clones of a communicator share. Dropping it closes the queue.
pub(crate) struct Session {
    pub queue: Arc<Queue>,
    /// The rank and the size.
    pub seat: (u32, u32),
}

impl Session {
    pub fn open(group: &Group, layout: Layout, tuning: Tuning) -> Result<Self> {
        let group = group.context("bml-coll")?;
        let seat = (group.rank(), group.size());
        let driver = Driver::new(group.clone(), layout, tuning);
        Ok(Self {
            queue: Arc::new(Queue::new(group, driver)),
            seat,
        })
    }

    pub fn run(
        &self,
        collective: Collective<'_>,
        datatype: Datatype,
        buffers: Buffers,
        limits: Limits<'_>,
    ) -> Result<()> {
        let Some(mut turn) = self.queue.turn(limits.timeout)? else {
            return self.run_in_line(self.check(collective, datatype, buffers)?, buffers, limits);
        };
        let driver = turn.driver();
        if let Err(invalid) = driver.machine.begin(collective, datatype, buffers) {
            // No step of the machine's refusal is taken. This one does not keep the caller waiting.
            drop(turn);
            self.refuse();
            return Err(invalid);
        }
        match limits.interrupt {
            Some(interrupt) => driver.run_unless(interrupt),
            None => driver.run(None).expect("there was no pause"),
        }
    }

    #[cold]
    fn run_in_line(&self, call: Call, buffers: Buffers, mut limits: Limits<'_>) -> Result<()> {
        let request = Request::new(&self.queue, (), |outcome| {
            self.queue.push(Queued {
                call,
                buffers,
                timeout: limits.timeout,
                outcome: Some(outcome),
            })
        });
        // Not even a panic leaves while the queue has the buffers.
        let mut panic = None;
        let result = request.wait_unless(limits.timeout.or(self.queue.timeout()), || {
            limits.interrupt.as_mut().is_some_and(|interrupt| {
                catch_unwind(AssertUnwindSafe(interrupt)).unwrap_or_else(|payload| {
                    panic = Some(payload);
                    true
                })
            })
        });
        panic.map_or(result, |panic| resume_unwind(panic))
    }

    pub fn start<K: Send + 'static>(
        &self,
        collective: Collective<'_>,
        datatype: Datatype,
        (buffers, owner): (Buffers, K),
        timeout: Option<Duration>,
    ) -> Request<K> {
        Request::new(&self.queue, owner, |outcome| {
            self.queue.start(Queued {
                call: self.check(collective, datatype, buffers)?,
                buffers,
                timeout,
                outcome: Some(outcome),
            })
        })
    }

    fn check(
        &self,
        collective: Collective<'_>,
        datatype: Datatype,
        buffers: Buffers,
    ) -> Result<Call> {
        let mut call = Call::refusal();
        let checked = call.set(collective, datatype, buffers.lengths(), self.seat);
        checked.map(|()| call).inspect_err(|_| self.refuse())
    }

    #[cold]
    pub fn refuse(&self) {
        let refusal = Queued {
            call: Call::refusal(),
            buffers: Buffers::NONE,
            timeout: None,
            outcome: None,
        };
        // If it cannot start, the group is revoked, or this is a forked child.
        self.queue.start(refusal).ok();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A plain drop must not revoke, since slower ranks may be in the last call.
        if std::thread::panicking() {
            self.queue.revoke("a panic dropped the communicator");
        }
        self.queue.close();
    }
}
