//! The loans of credits that this end has received, and gives back if it does not spend them.

use std::time::{Duration, Instant};

use btl_core::Conn;

use crate::module::conn_set::ConnSet;
use crate::module::connection::ConnectionTable;
use crate::module::side_table::SideTable;

/// A loan that is not spent in this time goes back.
const LOAN_TERM: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Borrowers {
    /// The connections that may hold a loan.
    holding: ConnSet,
    last_loan: SideTable<Conn, Instant>,
}

impl Borrowers {
    pub(super) fn on_loan(&mut self, conn: Conn) {
        self.last_loan.insert(conn, Instant::now());
        self.holding.insert(conn);
    }

    pub(super) fn remove_connection(&mut self, conn: Conn) {
        self.last_loan.remove(conn);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.holding.is_empty()
    }

    pub(super) fn return_idle_loans(&mut self, table: &mut ConnectionTable) {
        for _ in 0..self.holding.len() {
            if let Some(conn) = self.holding.pop()
                && let Some(connection) = table.working(conn)
                && connection.ledger().has_borrowed()
            {
                if (self.last_loan.get(conn)).is_some_and(|at| at.elapsed() < LOAN_TERM) {
                    self.holding.insert(conn);
                } else {
                    connection.ledger_mut().return_loans();
                    table.schedule_update(conn);
                }
            }
        }
    }
}
