//! What has been done to each pair of nodes. An error or a failover that nothing here excuses is
//! a false alarm.

use std::ops::Range;

#[derive(Clone, Default)]
pub struct Pair {
    /// Something has happened that may end the channel.
    pub may_end: bool,
    /// Something has happened that may fail a rail.
    pub disturbed: bool,
    /// Any further fault may end the channel.
    pub fragile: bool,
    /// One end was paused, or sent more than can be delivered while a goodbye waits.
    pub may_miss_goodbye: bool,
    /// One end was paused for about as long as a connect may take.
    pub may_miss_connect: bool,
    /// No rail joins the two.
    pub unreachable: bool,
    /// A match was undone while later ones stood, so messages may be received out of order.
    pub rematched: bool,
}

/// In each method, `other` names one pair of `node`, and `None` stands for all its pairs.
pub struct Excuses {
    size: usize,
    /// A square table, in which a pair's two entries are always equal.
    pairs: Vec<Pair>,
    /// Any fault may outlast the peer timeout.
    short_peer_timeout: bool,
}

impl Excuses {
    pub fn new(size: usize, short_peer_timeout: bool) -> Self {
        Self {
            size,
            pairs: vec![Pair::default(); size * size],
            short_peer_timeout,
        }
    }

    pub fn pair(&self, node: usize, other: usize) -> &Pair {
        &self.pairs[node * self.size + other]
    }

    pub fn any(&self, node: usize, other: Option<usize>, holds: fn(&Pair) -> bool) -> bool {
        (self.others(other)).any(|other| holds(self.pair(node, other)))
    }

    pub fn mark(&mut self, node: usize, other: Option<usize>, mark: impl Fn(&mut Pair)) {
        for other in self.others(other) {
            mark(&mut self.pairs[node * self.size + other]);
            mark(&mut self.pairs[other * self.size + node]);
        }
    }

    /// Records a fault that may fail a rail.
    pub fn disturb(&mut self, node: usize, other: Option<usize>) {
        let short_peer_timeout = self.short_peer_timeout;
        self.mark(node, other, |pair| {
            pair.disturbed = true;
            pair.may_end |= short_peer_timeout || pair.fragile;
        });
    }

    fn others(&self, other: Option<usize>) -> Range<usize> {
        other.map_or(0..self.size, |other| other..other + 1)
    }
}
