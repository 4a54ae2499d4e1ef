//! A domain: its endpoints, address vectors, queues and counters, behind one lock.
//!
//! Any of them can be bound to any number of the others, so one lock for all is what keeps a call
//! to a single acquisition. It is never held while a thread sleeps or an endpoint closes.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bml::{Card, Params};
use bml_host::Process;
use slab::Slab;

use crate::abi::*;
use crate::courtesy::{self, Courtesy};
use crate::errno::{Errno, Result, require};
use crate::outlets::Outlets;
use crate::port::Port;
use crate::table::Table;

/// The longest sleep when the endpoint slept on is not the only source of completions.
const SHORT_SLEEP: Duration = Duration::from_millis(1);

pub struct Domain {
    pub params: Params,
    process: Process,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub ports: Slab<Port>,
    pub tables: Slab<Table>,
    pub outlets: Outlets,
    courtesy: Courtesy,
    sleepers: usize,
}

impl Domain {
    pub fn new(params: Params) -> Self {
        Self {
            params,
            process: Process::current(),
            state: Mutex::default(),
        }
    }

    /// True in a forked child of the process that opened it.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    /// Fails once a call has panicked, since the state is then in doubt. Fails in a forked child
    /// too, where the lock may belong to a thread that is not there.
    #[inline]
    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        require(!self.is_inherited(), FI_EOPBADSTATE)?;
        self.state.lock().map_err(|_| Errno(FI_EOTHER))
    }

    /// Runs a call that may give a sleeping thread what it waits for.
    #[inline]
    pub fn change<T>(&self, call: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.lock()?;
        if state.sleepers > 0 {
            state.wake();
        }
        call(&mut state)
    }

    /// Makes progress and looks once. `look` also says whether it found nothing new.
    #[inline]
    pub fn poll<T>(&self, look: impl FnOnce(&mut Outlets) -> (T, bool)) -> Result<T> {
        let mut state = self.lock()?;
        state.progress();
        let (found, empty) = look(&mut state.outlets);
        if state.courtesy.is_due(empty) {
            state.tend();
            drop(state);
            let took = courtesy::give_way();
            self.lock()?.courtesy.gave_way(took);
        }
        Ok(found)
    }

    /// Makes progress until `look` finds something, or gives `None` at the timeout.
    pub fn wait<T>(
        &self,
        timeout: Duration,
        mut look: impl FnMut(&mut Outlets) -> Option<T>,
    ) -> Result<Option<T>> {
        let start = Instant::now();
        let mut state = self.lock()?;
        loop {
            let first = state.ports.iter().next().map(|(_, port)| &port.endpoint);
            let watched = first.map(|endpoint| (Arc::clone(endpoint), endpoint.activity()));
            state.progress();
            let found = look(&mut state.outlets).or_else(|| {
                state.tend();
                look(&mut state.outlets)
            });
            let left = timeout.saturating_sub(start.elapsed());
            if found.is_some() || left.is_zero() {
                return Ok(found);
            }
            let short = left.min(SHORT_SLEEP);
            let alone = state.ports.len() == 1 && !state.ports().any(|port| port.is_confirming());
            state.sleepers += 1;
            drop(state);
            match watched {
                Some((endpoint, seen)) => {
                    endpoint.wait_for_activity(seen, Some(if alone { left } else { short }));
                }
                None => std::thread::sleep(short),
            }
            state = self.lock()?;
            state.sleepers -= 1;
        }
    }
}

impl State {
    fn ports(&mut self) -> impl Iterator<Item = &mut Port> {
        self.ports.iter_mut().map(|(_, port)| port)
    }

    #[cold]
    fn wake(&mut self) {
        self.ports().for_each(|port| port.endpoint.wake());
    }

    #[inline]
    fn progress(&mut self) {
        for (_, port) in &mut self.ports {
            port.progress(&mut self.outlets);
        }
    }

    #[cold]
    fn tend(&mut self) {
        for (_, port) in &mut self.ports {
            port.tend(&mut self.outlets);
        }
    }

    /// Refuses to let an object close while an endpoint is bound to it.
    pub fn check_unused(&mut self, uses: impl Fn(&Port) -> bool) -> Result<()> {
        require(!self.ports().any(|port| uses(port)), FI_EBUSY)
    }

    pub fn bind_table(&mut self, port: usize, table: usize) -> Result<()> {
        let port = &mut self.ports[port];
        require(port.table.is_none(), FI_EINVAL)?;
        port.table = Some(table);
        (self.tables[table].iter()).try_for_each(|(index, card)| port.learn(index, card))
    }

    pub fn insert_address(&mut self, table: usize, card: Card) -> Result<usize> {
        let index = self.tables[table].insert(card);
        (self.ports().filter(|port| port.table == Some(table)))
            .try_for_each(|port| port.learn(index, &card))?;
        Ok(index)
    }

    /// The channel stays: runtimes remove addresses one by one as they finalise, and a goodbye
    /// to each in turn would wait for each in turn.
    pub fn remove_address(&mut self, table: usize, index: usize) -> Result<()> {
        self.tables[table].remove(index).ok_or(Errno(FI_EINVAL))?;
        (self.ports().filter(|port| port.table == Some(table))).for_each(|port| port.forget(index));
        Ok(())
    }
}
