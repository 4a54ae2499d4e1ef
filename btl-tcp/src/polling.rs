//! Which sockets a busy poll looks at.
//!
//! Most waiting is for the connection that spoke last. Reading it directly takes one system call
//! where epoll takes two, and once it is out of the epoll set its sender no longer pays to wake
//! the set. The other sockets are looked at now and then, or always while several are active.

use btl_core::Conn;

/// Busy polls between looks at the epoll set, while the favourite is silent and while it is not.
const SCAN_EVERY: u32 = 8;
const SCAN_AT_LEAST_EVERY: u32 = 32;
/// Polls that rely on epoll alone after it found a second connection active.
const CROWDED_POLLS: u32 = 256;
/// Deliveries in a row, with no sleep between, that repay leaving the epoll set and rejoining it.
const STREAK: u32 = 16;
/// Silent polls after which the favourite is no longer worth a system call.
const SILENT_POLLS: u32 = 1 << 16;

#[derive(Default)]
pub(crate) struct PollPlan {
    favourite: Option<Conn>,
    streak: u32,
    silent: u32,
    crowded: u32,
    since_scan: u32,
}

impl PollPlan {
    /// The connection for a busy poll to read directly.
    pub(crate) fn direct(&self) -> Option<Conn> {
        self.favourite.filter(|_| self.crowded == 0)
    }

    /// The connection that belongs outside the epoll set.
    pub(crate) fn unwatched(&self) -> Option<Conn> {
        self.direct().filter(|_| self.streak >= STREAK)
    }

    /// Takes note of a busy poll's direct read, if any, and says whether to ask epoll as well.
    pub(crate) fn should_scan(&mut self, delivered: bool) -> bool {
        if self.crowded > 0 {
            self.crowded -= 1;
            return true;
        }
        self.since_scan += 1;
        if delivered {
            self.streak = self.streak.saturating_add(1);
            self.silent = 0;
            return self.since_scan >= SCAN_AT_LEAST_EVERY;
        }
        self.silent += 1;
        if self.silent >= SILENT_POLLS {
            *self = Self::default();
        }
        self.since_scan >= SCAN_EVERY
    }

    pub(crate) fn scanned(&mut self) {
        self.since_scan = 0;
    }

    /// epoll found input on this connection.
    pub(crate) fn heard(&mut self, conn: Conn) {
        self.silent = 0;
        if self.favourite.replace(conn).is_some_and(|old| old != conn) {
            self.streak = 0;
            self.crowded = CROWDED_POLLS;
        }
    }

    /// A frame went out on this connection, so an answer may come.
    #[inline]
    pub(crate) fn spoke(&mut self, conn: Conn) {
        self.favourite.get_or_insert(conn);
    }

    /// Makes the next busy poll ask epoll.
    pub(crate) fn scan_next(&mut self) {
        self.since_scan = SCAN_AT_LEAST_EVERY;
    }

    /// The caller is about to wait on the epoll set.
    pub(crate) fn sleep(&mut self) {
        self.streak = 0;
        self.scan_next();
    }

    pub(crate) fn forget(&mut self, conn: Conn) {
        if self.favourite == Some(conn) {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn favouring(conn: Conn) -> PollPlan {
        let mut plan = PollPlan::default();
        plan.heard(conn);
        for _ in 0..STREAK {
            assert_eq!(plan.unwatched(), None);
            plan.should_scan(true);
        }
        assert_eq!(plan.unwatched(), Some(conn));
        plan
    }

    #[test]
    fn the_favourite_rejoins_the_set_for_sleep_company_or_silence() {
        let changes: [fn(&mut PollPlan); 3] = [
            PollPlan::sleep,
            |plan| plan.heard(Conn(2)),
            |plan| (0..SILENT_POLLS).for_each(|_| _ = plan.should_scan(false)),
        ];
        for change in changes {
            let mut plan = favouring(Conn(1));
            change(&mut plan);
            assert_eq!(plan.unwatched(), None);
        }
    }

    #[test]
    fn a_ceaseless_favourite_does_not_starve_the_rest() {
        let mut plan = favouring(Conn(1));
        plan.scanned();
        assert!((0..SCAN_AT_LEAST_EVERY).any(|_| plan.should_scan(true)));
    }
}
