//! The connections that every poll looks at. The peers of the others ring the bell, so a poll
//! costs the same however many idle connections there are.

use slab::Slab;

use crate::barriers::Barriers;
use crate::connection::Connection;
use crate::ring::Barrier;

/// A connection is dropped from the list at this idleness. A fruitless poll adds the length of the
/// list, so a long list, which makes polls slow, is pruned sooner.
const IDLE_LIMIT: u32 = 4096;

#[derive(Default)]
pub(crate) struct WatchList(Vec<u32>);

impl WatchList {
    /// Makes room for every connection, so that sends and polls never allocate.
    pub(crate) fn reserve(&mut self, connections: usize) {
        self.0.reserve(connections.saturating_sub(self.0.len()));
    }

    pub(crate) fn add(&mut self, index: usize, connection: &mut Connection) {
        if connection.start_watching() {
            self.0.push(index as u32);
        }
    }

    pub(crate) fn forget(&mut self, index: usize) {
        self.0.retain(|&other| other as usize != index);
    }

    #[inline(always)]
    pub(crate) fn get(&self, at: usize) -> Option<usize> {
        self.0.get(at).map(|&index| index as usize)
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Notes that a poll found nothing on `connection`. True if it is time to
    /// [`prune`](Self::prune).
    #[inline(always)]
    pub(crate) fn note_idle(&self, connection: &mut Connection) -> bool {
        let len = self.0.len() as u32;
        connection.idle(len) >= IDLE_LIMIT && len > 1
    }

    /// Drops the idle connections, and with them those that soon will be, since one barrier serves
    /// them all. The most recently active one always stays.
    #[cold]
    pub(crate) fn prune(&mut self, connections: &mut Slab<Connection>, barriers: &mut Barriers) {
        let idleness = |index: &u32| connections[*index as usize].idleness();
        let freshest = self.0.iter().copied().min_by_key(idleness);
        self.drop_where(connections, barriers, |index, connection| {
            Some(index) != freshest && connection.idleness() >= IDLE_LIMIT / 2
        });
    }

    /// Drops every connection, before a sleep. False if one has work.
    pub(crate) fn clear(
        &mut self,
        connections: &mut Slab<Connection>,
        barriers: &mut Barriers,
    ) -> bool {
        if (self.0.iter()).any(|&index| connections[index as usize].has_work()) {
            return false;
        }
        self.drop_where(connections, barriers, |_, _| true);
        self.0.is_empty()
    }

    fn drop_where(
        &mut self,
        connections: &mut Slab<Connection>,
        barriers: &mut Barriers,
        chosen: impl Fn(u32, &Connection) -> bool,
    ) {
        let mut barrier = Barrier::Local;
        for &index in &self.0 {
            let connection = &mut connections[index as usize];
            if chosen(index, connection) {
                barrier = barrier.max(connection.stop_watching());
            }
        }
        // Without the barrier a frame may be on its way unseen, so all stay for another poll.
        let ordered = barriers.make(barrier);
        self.0.retain(|&index| {
            let connection = &mut connections[index as usize];
            if !connection.is_watched() && (!ordered || connection.has_work()) {
                connection.start_watching();
            }
            connection.is_watched()
        });
    }
}
