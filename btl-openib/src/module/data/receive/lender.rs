//! Lends the spare credits of one shared receive queue to the peers that ask, in turn.

use std::time::{Duration, Instant};

use btl_core::Conn;

use crate::credit::{Ledger, SharedCredits};
use crate::module::conn_set::ConnSet;
use crate::module::connection::ConnectionTable;
use crate::queues::QueueSpec;

/// A loan cannot be taken back from a peer that is stopped. So when others have waited this long
/// for one, the queue gets another buffer.
const GROW_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Lender {
    /// The index of the queue's lane in each connection.
    index: usize,
    credits: SharedCredits,
    /// The connections that have asked for a loan.
    waiting: ConnSet,
    /// Since when they have waited with no loan being made.
    exhausted_since: Option<Instant>,
}

impl Lender {
    pub(super) fn new(index: usize, queue: &QueueSpec) -> Self {
        Self {
            index,
            credits: SharedCredits::new(queue),
            waiting: ConnSet::default(),
            exhausted_since: None,
        }
    }

    pub(super) fn spare(&self) -> u16 {
        self.credits.spare()
    }

    pub(super) fn credits_mut(&mut self) -> &mut SharedCredits {
        &mut self.credits
    }

    /// Takes back what a connection has repaid, and queues its request for more.
    pub(super) fn settle(&mut self, conn: Conn, ledger: &mut Ledger) {
        self.credits.repay(ledger.take_repaid(self.index));
        if ledger.peer_awaits_loan(self.index) {
            self.waiting.insert(conn);
        }
    }

    /// A connection whose window is full loses its turn. It is queued again when it next receives.
    pub(super) fn lend(&mut self, table: &mut ConnectionTable) {
        while self.spare() > 0
            && let Some(conn) = self.waiting.pop()
        {
            if let Some(ledger) = table.working(conn).map(|it| it.ledger_mut())
                && ledger.peer_awaits_loan(self.index)
                && let room @ 1.. = ledger.room(self.index)
            {
                ledger.lend(self.index, self.credits.lend(room));
                self.exhausted_since = None;
                table.schedule_update(conn);
            }
        }
    }

    /// Whether a peer waits for a loan, and there is nothing to lend.
    pub(super) fn is_exhausted(&self) -> bool {
        !self.waiting.is_empty() && self.spare() == 0
    }

    /// Times an exhaustion. True when it has lasted too long, and then the timer starts again.
    pub(super) fn growth_due(&mut self) -> bool {
        let since = self.exhausted_since.get_or_insert_with(Instant::now);
        let due = since.elapsed() >= GROW_AFTER;
        if due {
            self.exhausted_since = None;
        }
        due
    }
}
