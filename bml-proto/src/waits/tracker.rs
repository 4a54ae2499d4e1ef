//! What the table of operations does not say of waits: their ages, names, and those that are no operation.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ages::Ages;
use crate::matching::Filter;
use crate::route::text::{neutralise, shorten};
use crate::space::{ContextKey, Space};
use crate::time::Time;

const LONGEST_NAME: usize = 128;
/// A program that has not peeked for so long has stopped waiting.
const PEEK_LAPSES: Duration = Duration::from_secs(1);

/// A blocking call that has no operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blocked {
    /// A flush, and the peer that it has come to.
    Flush(u32),
    /// A goodbye to this peer, or to all.
    Close(Option<u32>),
}

/// Names a [`Blocked`] call until it returns.
#[derive(Debug, PartialEq, Eq)]
pub struct Ticket(u64);

struct Call {
    number: u64,
    what: Blocked,
    since: Option<Time>,
}

/// Peeks in a row that have found nothing.
struct Peeks {
    filter: Filter,
    /// How many messages had come by the first. Any more, and the program may have found its own.
    arrivals: u64,
    /// There has been one since the last mark.
    is_fresh: bool,
    /// The first and the last mark that followed one.
    marks: Option<(Time, Time)>,
}

impl Peeks {
    /// A program that tries several sources or tags in turn waits for any.
    fn add(&mut self, filter: &Filter) {
        self.is_fresh = true;
        self.filter.source.take_if(|it| Some(*it) != filter.source);
        if self.filter.wanted != filter.wanted {
            (self.filter.wanted.tag, self.filter.wanted.ignore) = (0, u64::MAX);
        }
    }

    /// False once they have stopped.
    fn mark(&mut self, now: Time) -> bool {
        let (first, last) = self.marks.unwrap_or((now, now));
        if !std::mem::take(&mut self.is_fresh) {
            return now < last + PEEK_LAPSES;
        }
        // While they go on, the timers run once a second at least.
        let has_paused = now > last + 3 * PEEK_LAPSES;
        self.marks = Some((if has_paused { now } else { first }, now));
        true
    }
}

struct Label {
    name: String,
    collective: Option<&'static str>,
}

/// It is told the time only by the timers, a caller that is about to sleep, and a status report.
pub struct Tracker {
    ages: Ages,
    calls: Vec<Call>,
    tickets: u64,
    peeks: Option<Peeks>,
    labels: FxHashMap<ContextKey, Label>,
}

impl Tracker {
    pub(crate) fn new(generation: u32) -> Self {
        Self {
            ages: Ages::new(generation),
            calls: Vec::with_capacity(4),
            tickets: 0,
            peeks: None,
            labels: FxHashMap::default(),
        }
    }

    /// `now` is real time, which goes on while the process is stopped.
    pub(crate) fn mark(&mut self, generation: u32, now: Time) {
        self.ages.mark(generation, now);
        for call in &mut self.calls {
            call.since.get_or_insert(now);
        }
        self.peeks.take_if(|it| !it.mark(now));
    }

    pub(crate) fn age(&self, generation: u32, now: Time) -> Duration {
        self.ages.age(generation, now)
    }

    /// A call begins to block.
    pub fn begin(&mut self, what: Blocked) -> Ticket {
        self.tickets += 1;
        let (number, since) = (self.tickets, None);
        self.calls.push(Call {
            number,
            what,
            since,
        });
        Ticket(number)
    }

    /// It has gone on to wait for something else.
    pub fn update(&mut self, ticket: &Ticket, what: Blocked) {
        let own = self.calls.iter_mut().filter(|it| it.number == ticket.0);
        own.for_each(|call| call.what = what);
    }

    /// It returns.
    pub fn end(&mut self, ticket: Ticket) {
        self.calls.retain(|it| it.number != ticket.0);
    }

    pub(crate) fn calls(&self, now: Time) -> impl Iterator<Item = (Blocked, Duration)> {
        (self.calls.iter()).map(move |it| (it.what, now.saturating_sub(it.since.unwrap_or(now))))
    }

    pub(crate) fn note_peek(&mut self, filter: &Filter, arrivals: u64) {
        match &mut self.peeks {
            // A runtime looks for these all the time, also while its program computes.
            _ if filter.wanted.space == Space::UNTAGGED && filter.source.is_none() => {}
            Some(peeks) if peeks.arrivals == arrivals => peeks.add(filter),
            peeks => {
                *peeks = Some(Peeks {
                    filter: *filter,
                    arrivals,
                    is_fresh: true,
                    marks: None,
                });
            }
        }
    }

    /// What the program keeps peeking for, and for how long it has.
    pub(crate) fn peeks(&self, arrivals: u64, now: Time) -> Option<(Filter, Duration)> {
        let peeks = self.peeks.as_ref().filter(|it| it.arrivals == arrivals)?;
        let (first, last) = peeks.marks?;
        (now < last + PEEK_LAPSES).then(|| (peeks.filter, last.saturating_sub(first)))
    }

    /// A context has been opened within `parent`.
    pub fn name(&mut self, key: ContextKey, parent: ContextKey, name: &str) {
        let mut name = match self.labels.get(&parent) {
            Some(parent) => format!("{}/{name}", parent.name),
            None => name.to_owned(),
        };
        shorten(&mut name, LONGEST_NAME);
        neutralise(&mut name);
        let collective = None;
        self.labels.insert(key, Label { name, collective });
    }

    /// It has been dropped.
    pub fn forget(&mut self, key: ContextKey) {
        self.labels.remove(&key);
    }

    /// The context's operations are steps of this collective from now on.
    pub fn note_collective(&mut self, key: ContextKey, collective: &'static str) {
        if let Some(label) = self.labels.get_mut(&key) {
            label.collective = Some(collective);
        }
    }

    /// A context's name and collective. Collectives have a context of their own within their group's.
    pub(crate) fn label(&self, key: ContextKey) -> Option<(&str, Option<&'static str>)> {
        let Label { name, collective } = self.labels.get(&key)?;
        let group = collective.and_then(|_| name.rsplit_once('/'));
        Some((group.map_or(name, |(group, _)| group), *collective))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Match;

    #[test]
    fn peeks_for_several_messages_in_turn_are_one_wait_until_they_stop() {
        let (mut tracker, second) = (Tracker::new(1), Duration::from_secs(1));
        let filter = |peer: u32| Filter {
            source: Some(peer),
            wanted: Match::tag(peer.into()),
        };
        for step in 0..=10 {
            tracker.note_peek(&filter(step % 2), 0);
            tracker.mark(1, second * step);
        }
        let (seen, age) = tracker.peeks(0, second * 10).unwrap();
        assert_eq!(
            (seen.source, seen.wanted.ignore, age),
            (None, u64::MAX, second * 10)
        );
        assert_eq!(tracker.peeks(1, second * 10), None);

        tracker.mark(1, second * 60);
        tracker.note_peek(&filter(5), 0);
        tracker.mark(1, second * 61);
        assert_eq!(
            tracker.peeks(0, second * 61),
            Some((filter(5), Duration::ZERO))
        );
    }
}
