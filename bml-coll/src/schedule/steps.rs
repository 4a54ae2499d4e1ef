//! A schedule: one rank's part in a call, as a list of steps.
//!
//! Steps are taken in order, and only `Wait` blocks. Messages carry no step number, so two ranks must
//! list those between them in the same order.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Area {
    Input,
    Output,
    Scratch,
}

/// Some bytes of an area.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    pub area: Area,
    pub start: usize,
    pub len: usize,
}

impl Span {
    pub const EMPTY: Self = Self::whole(Area::Scratch, 0);

    pub const fn whole(area: Area, len: usize) -> Self {
        Self {
            area,
            start: 0,
            len,
        }
    }

    /// As much of the range as lies within it.
    pub fn part(self, range: Range<usize>) -> Self {
        let (start, end) = (range.start.min(self.len), range.end.min(self.len));
        Self {
            area: self.area,
            start: self.start + start,
            len: end - start,
        }
    }

    pub fn first(self, len: usize) -> Self {
        self.part(0..len)
    }

    /// One of the parts of this length that it falls into. The last ones are shorter, or empty.
    pub fn piece(self, index: usize, len: usize) -> Self {
        self.part(index * len..(index + 1) * len)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Message {
    pub peer: u32,
    pub span: Span,
    /// Whether it is one of the opening's, which go even if the calls differ.
    pub opens: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Send(Message),
    Receive(Message),
    /// For the send or receive with this index. The end of a schedule waits for all.
    Wait(usize),
    Reduce {
        into: Span,
        with: Span,
    },
    Copy {
        into: Span,
        from: Span,
    },
}

/// A send or receive to wait for, unless there was nothing to move.
pub(crate) type Ticket = Option<usize>;

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    pub steps: Vec<Step>,
    /// How many bytes of scratch memory it uses.
    pub scratch: usize,
}

impl Schedule {
    pub fn clear(&mut self) {
        self.steps.clear();
        self.scratch = 0;
    }

    /// Sets some scratch memory aside, on cache lines of its own.
    pub fn allocate(&mut self, len: usize) -> Span {
        let start = self.scratch;
        self.scratch += len.next_multiple_of(64);
        Span {
            area: Area::Scratch,
            start,
            len,
        }
    }

    pub fn send(&mut self, peer: u32, span: Span) -> Ticket {
        self.post(Step::Send, peer, span, false)
    }

    pub fn receive(&mut self, peer: u32, span: Span) -> Ticket {
        self.post(Step::Receive, peer, span, false)
    }

    pub fn send_opening(&mut self, peer: u32, span: Span) -> Ticket {
        self.post(Step::Send, peer, span, true)
    }

    pub fn receive_opening(&mut self, peer: u32, span: Span) -> Ticket {
        self.post(Step::Receive, peer, span, true)
    }

    fn post(&mut self, step: fn(Message) -> Step, peer: u32, span: Span, opens: bool) -> Ticket {
        (opens || span.len > 0).then(|| {
            self.steps.push(step(Message { peer, span, opens }));
            self.steps.len() - 1
        })
    }

    pub fn wait(&mut self, ticket: Ticket) {
        self.steps.extend(ticket.map(Step::Wait));
    }

    /// Waits for every send and receive among these steps.
    pub fn wait_for_all(&mut self, steps: Range<usize>) {
        for index in steps {
            if matches!(self.steps[index], Step::Send(_) | Step::Receive(_)) {
                self.steps.push(Step::Wait(index));
            }
        }
    }

    /// The indexes of the steps that `add` adds.
    pub fn record(&mut self, add: impl FnOnce(&mut Self)) -> Range<usize> {
        let start = self.steps.len();
        add(self);
        start..self.steps.len()
    }

    /// Sends and receives at once, and waits for both.
    pub fn exchange(&mut self, (to, sent): (u32, Span), (from, received): (u32, Span)) {
        let tickets = [self.send(to, sent), self.receive(from, received)];
        tickets.into_iter().for_each(|ticket| self.wait(ticket));
    }

    pub fn reduce(&mut self, into: Span, with: Span) {
        debug_assert_eq!(into.len, with.len);
        if into.len > 0 {
            self.steps.push(Step::Reduce { into, with });
        }
    }

    pub fn copy(&mut self, into: Span, from: Span) {
        debug_assert_eq!(into.len, from.len);
        if into.len > 0 {
            self.steps.push(Step::Copy { into, from });
        }
    }

    /// Keeps `window` of `count` stages under way. `start` posts a stage's messages, and `finish`
    /// follows once they have ended, just before the stage that is `window` later starts.
    pub fn pipeline(
        &mut self,
        (count, window): (usize, usize),
        mut start: impl FnMut(&mut Self, usize),
        mut finish: impl FnMut(&mut Self, usize),
    ) {
        let mut posted = [const { 0..0 }; WIDEST_WINDOW];
        for stage in 0..count + window {
            if let Some(earlier) = stage.checked_sub(window) {
                self.wait_for_all(posted[stage % window].clone());
                finish(self, earlier);
            }
            if stage < count {
                posted[stage % window] = self.record(|schedule| start(schedule, stage));
            }
        }
    }
}

pub(crate) const WIDEST_WINDOW: usize = 32;
