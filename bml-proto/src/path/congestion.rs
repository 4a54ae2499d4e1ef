//! Learns from a demotion that the network to a peer is congested.
//!
//! Under congestion a path often stalls for one of TCP's timeouts, and a failover then only adds
//! duplicates to the queues. The sign is a demoted path that goes on delivering them for long.

use std::time::Duration;

use crate::time::Time;

/// A fast path is rid of its backlog sooner.
const LEAST_BACKLOG: Duration = Duration::from_millis(250);
/// Enough for TCP to repeat a segment twice.
const LEAST_TIMEOUT: Duration = Duration::from_secs(1);
const MEMORY: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct Congestion {
    /// The longest recent backlog, and when it is forgotten.
    backlog: Duration,
    until: Time,
    /// Until then, a backlog may still be draining.
    draining_until: Time,
}

impl Congestion {
    /// A path that is out of use has been moving bytes for this long.
    pub fn handle_backlog(&mut self, now: Time, lasted: Duration) {
        self.draining_until = now + 2 * LEAST_BACKLOG;
        if lasted >= LEAST_BACKLOG {
            let earlier = if now < self.until {
                self.backlog
            } else {
                lasted
            };
            (self.backlog, self.until) = (lasted.max(earlier), now + MEMORY);
        }
    }

    /// How long to wait before another failover: as long as the last one kept a link busy. That is
    /// not known yet while its path is still `proving`.
    pub fn timeout(&self, now: Time, proving: bool) -> Duration {
        if now < self.until {
            self.backlog.max(LEAST_TIMEOUT)
        } else if proving && now < self.draining_until {
            LEAST_TIMEOUT
        } else {
            Duration::ZERO
        }
    }
}
