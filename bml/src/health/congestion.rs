//! Learns from a demotion that the network to a peer is congested.
//!
//! Under congestion a rail often stalls for one of TCP's timeouts, and a failover then only adds
//! duplicates to the queues. The sign is a demoted rail that goes on delivering them for long.

use std::time::Duration;

use super::Time;

/// A fast rail is rid of its backlog sooner.
const LEAST_BACKLOG: Duration = Duration::from_millis(250);
const MEMORY: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct Congestion {
    backlog: Duration,
    until: Time,
}

impl Congestion {
    /// A rail that is out of use has been moving bytes for this long.
    pub fn handle_backlog(&mut self, now: Time, lasted: Duration) {
        if lasted >= LEAST_BACKLOG {
            (self.backlog, self.until) = (lasted.max(self.patience(now)), now + MEMORY);
        }
    }

    /// How long to wait before another failover: as long as the last one kept a link busy.
    pub fn patience(&self, now: Time) -> Duration {
        match now < self.until {
            true => self.backlog,
            false => Duration::ZERO,
        }
    }
}
