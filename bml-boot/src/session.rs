//! What the built-in launchers share: deadlines, limits, lasting failure, and leaving.

use std::time::Duration;
use std::{mem, thread};

use bml_host::Process;

use crate::deadline::Deadline;
use crate::{Error, ErrorKind, Gathered, Launcher, MAX_CONTRIBUTION};

/// The part of a launcher that talks to the outside.
pub(crate) trait Exchange: Send {
    fn all_gather(&mut self, contribution: &[u8], deadline: Deadline) -> Result<Gathered, Error>;

    fn finalize(self: Box<Self>, deadline: Deadline) -> Result<(), Error>;

    /// Leaves so that the job fails.
    fn abandon(self: Box<Self>, _reason: &str) {}
}

/// A process that has found its launcher.
pub(crate) struct Joined {
    pub name: &'static str,
    pub rank: u32,
    pub size: u32,
    pub local: bool,
    pub exchange: Box<dyn Exchange>,
}

impl Joined {
    pub fn alone() -> Self {
        Self {
            name: "none",
            rank: 0,
            size: 1,
            local: true,
            exchange: Box::new(Alone),
        }
    }
}

struct Alone;

impl Exchange for Alone {
    fn all_gather(&mut self, contribution: &[u8], _: Deadline) -> Result<Gathered, Error> {
        Ok([contribution].into_iter().collect())
    }

    fn finalize(self: Box<Self>, _: Deadline) -> Result<(), Error> {
        Ok(())
    }
}

pub(crate) struct Session {
    name: &'static str,
    rank: u32,
    size: u32,
    local: bool,
    /// Once the exchange has ended, the error for every later use.
    exchange: Result<Box<dyn Exchange>, Error>,
    timeout: Duration,
    /// Joining and the first exchange both wait for late ranks, so they share one timeout.
    first_timeout: Option<Duration>,
    owner: Process,
}

impl Session {
    pub fn new(joined: Joined, timeout: Duration, unspent: Duration) -> Self {
        let Joined {
            name,
            rank,
            size,
            local,
            exchange,
        } = joined;
        bml_host::log!(
            DEBUG,
            "joined the job as rank {rank} of {size}, through {name} (local: {local})"
        );
        Self {
            name,
            rank,
            size,
            local,
            exchange: Ok(exchange),
            timeout,
            first_timeout: Some(unspent),
            owner: Process::current(),
        }
    }

    /// Takes the exchange, if it is still there and this is not a forked child.
    fn end(&mut self, why: Error) -> Option<Box<dyn Exchange>> {
        self.exchange.as_ref().ok()?;
        let exchange = mem::replace(&mut self.exchange, Err(why)).ok()?;
        if !self.owner.is_current() {
            // It belongs to the parent, and to threads that the child lacks.
            mem::forget(exchange);
            return None;
        }
        Some(exchange)
    }

    fn fail(&mut self, why: Error) {
        let reason = why.to_string();
        if let Some(exchange) = self.end(why) {
            exchange.abandon(&reason);
        }
    }
}

impl Launcher for Session {
    fn name(&self) -> &str {
        self.name
    }

    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn is_local(&self) -> bool {
        self.local
    }

    fn all_gather(&mut self, contribution: &[u8]) -> Result<Gathered, Error> {
        if !self.owner.is_current() {
            let message = "a forked child cannot use its parent's launcher; exchange in the parent";
            return Err(Error::new(ErrorKind::Environment, message));
        }
        let exchange = self.exchange.as_mut().map_err(|error| error.clone())?;
        let result = if contribution.len() <= MAX_CONTRIBUTION {
            let timeout = self.first_timeout.take().unwrap_or(self.timeout);
            exchange.all_gather(contribution, Deadline::after(timeout))
        } else {
            let message = format!(
                "{} bytes of start-up data exceed the limit of {MAX_CONTRIBUTION} for one rank",
                contribution.len()
            );
            Err(Error::new(ErrorKind::Limit, message))
        };
        result.inspect_err(|error| self.fail(error.clone()))
    }

    fn finalize(&mut self) -> Result<(), Error> {
        let why = Error::new(
            ErrorKind::Launcher,
            "this rank has already left its launcher",
        );
        match self.end(why) {
            Some(exchange) => exchange.finalize(Deadline::after(self.timeout)),
            None => Ok(()),
        }
    }

    fn abort(&mut self, reason: &str) {
        self.fail(Error::new(ErrorKind::RankLost, reason));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if thread::panicking() {
            self.abort("it panicked");
        } else if let Err(error) = self.finalize() {
            bml_host::log!(WARN, "{error}");
        }
    }
}
