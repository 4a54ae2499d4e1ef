//! The sending half of a connection: numbers, the replay window, and who holds each frame.
//!
//! A transport keeps a frame in the buffer that it was sent from, so there is no second copy. Only
//! frames that no path holds, before the first connection or after a failover, wait in the replay queue.

use std::collections::VecDeque;

use btl_core::wireup::Link;
use btl_core::{Class, Frame};

use super::pieces::Splitter;
use crate::bits::bits;
use crate::io::Io;
use crate::path::{PathId, Paths, Route};
use crate::pool::Pool;
use crate::wire::{self, FIRST_SEQ, Handler, LongHeader, Malformed, PathSet, cost};

const LONGEST_PREFIX: usize = 40;

/// A numbered frame to be sent. Its body is `prefix` and then `rest`.
#[derive(Clone, Copy)]
pub(crate) struct Outbound<'a> {
    pub handler: Handler,
    pub context: u16,
    /// At most 40 bytes.
    pub prefix: &'a [u8],
    pub rest: &'a [u8],
}

/// A place in the stream: a frame's number, and the running cost of all those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Mark {
    seq: u64,
    total: u64,
}

pub(super) struct Sender {
    next: Mark,
    /// The peer has every frame before this one.
    acked: u64,
    /// Not every frame has a mark, so the window opens only as acknowledgements pass one.
    marks: VecDeque<Mark>,
    /// The last mark that they have passed.
    passed: Mark,
    /// Where the peer was last asked for an acknowledgement.
    asked: Mark,
    /// The acknowledgement that the transports were last told of.
    released: u64,
    replay: VecDeque<(u64, Vec<u8>)>,
    /// The paths that may hold frames.
    keeping: PathSet,
    /// The one that was given the last frame, and the end of the frames that the others may hold.
    latest: (PathId, u64),
    /// Those that are to give them back.
    salvaging: PathSet,
    /// Those whose frames may be later ones than the replay queue's.
    ahead: PathSet,
    /// Those that have refused a frame.
    blocked: PathSet,
    /// The state in which the peer was last asked to make room on a path.
    asked_for_room: Option<(PathId, u64, u64)>,
    splitter: Splitter,
}

impl Default for Sender {
    fn default() -> Self {
        let first = Mark {
            seq: FIRST_SEQ,
            total: 0,
        };
        Self {
            next: first,
            acked: FIRST_SEQ,
            marks: VecDeque::new(),
            passed: first,
            asked: first,
            released: FIRST_SEQ,
            replay: VecDeque::new(),
            keeping: 0,
            latest: (0, FIRST_SEQ),
            salvaging: 0,
            ahead: 0,
            blocked: 0,
            asked_for_room: None,
            splitter: Splitter::default(),
        }
    }
}

impl Sender {
    pub fn next(&self) -> u64 {
        self.next.seq
    }

    pub fn acked(&self) -> u64 {
        self.acked
    }

    pub fn is_confirmed(&self) -> bool {
        self.acked == self.next.seq
    }

    pub fn in_flight(&self) -> u64 {
        self.next.total - self.passed.total
    }

    pub fn keeping(&self) -> PathSet {
        self.keeping
    }

    /// The paths that hold frames which are not acknowledged.
    pub fn holding(&self) -> PathSet {
        match self.latest {
            _ if self.is_confirmed() => 0,
            (path, others_end) if self.acked >= others_end => self.keeping & 1 << path,
            _ => self.keeping,
        }
    }

    /// About how many bytes the acknowledged frames had. Those between two marks are taken to be alike.
    pub fn acknowledged(&self) -> u64 {
        let (from, to) = (self.passed, self.marks.front().unwrap_or(&self.passed));
        let part = (to.total - from.total) * (self.acked - from.seq);
        let total = from.total + part.checked_div(to.seq - from.seq).unwrap_or(0);
        total.saturating_sub((self.acked - FIRST_SEQ) * u64::from(cost(0)))
    }

    fn keep_on(&mut self, path: PathId) {
        if self.latest.0 != path {
            self.latest = (path, self.next.seq);
        }
        self.keeping |= 1 << path;
    }

    pub fn has_replay(&self) -> bool {
        !self.replay.is_empty() || self.salvaging != 0
    }

    /// Whether a new frame would go straight to this path, if the window has room.
    pub fn is_clear(&self, path: PathId) -> bool {
        self.blocked & 1 << path == 0 && !self.has_replay()
    }

    /// The frames, and their cost, that may follow before an acknowledgement must be asked for.
    /// That is done four times a window, or as often as the path's buffers need.
    pub fn until_next_ack(&self, route: &Route, path: PathId) -> (u64, u64) {
        let limits = route[path].limits();
        let (frames, bytes) = (limits.kept_frames, route.window().min(limits.kept_bytes));
        (
            u64::from(frames / 4).saturating_sub(self.next.seq - self.asked.seq),
            u64::from(bytes / 4).saturating_sub(self.next.total - self.asked.total),
        )
    }

    /// Numbers a frame and gives it to the primary path. With none, it is held for the first one.
    /// False if it has to wait.
    pub fn send(
        &mut self,
        frame: Outbound<'_>,
        ack: u64,
        paths: &mut Paths,
        (io, pool): (&mut dyn Io, &mut Pool),
    ) -> bool {
        let (route, seq) = (paths.route(), self.next.seq);
        let body_len = frame.prefix.len() + frame.rest.len();
        let cost = u64::from(cost(LongHeader::LEN + body_len));
        let primary = route.primary();
        if self.in_flight() + cost > route.window().into()
            || primary.is_some_and(|(path, _)| !self.is_clear(path))
        {
            return false;
        }
        let is_due = |(path, _)| matches!(self.until_next_ack(route, path), (0, _) | (_, 0));
        let awaited = matches!(
            frame.handler,
            Handler::Modules | Handler::Closing | Handler::Goodbye
        );
        let ack_now = awaited || primary.is_none_or(is_due);

        let mut header = [0; LongHeader::LEN + LONGEST_PREFIX];
        let header = &mut header[..LongHeader::LEN + frame.prefix.len()];
        let (fixed, prefix) = header.split_at_mut(LongHeader::LEN);
        let long = LongHeader::new(frame.handler, frame.context, seq, ack, ack_now);
        fixed.copy_from_slice(&long.to_bytes());
        prefix.copy_from_slice(frame.prefix);

        if let Some((path, link)) = primary {
            let (payload, class) = (frame.rest, Class::Kept(seq as u32));
            let sent = io.send(
                link,
                Frame {
                    header,
                    payload,
                    class,
                },
            );
            if !sent {
                self.blocked |= 1 << path;
                let limits = route[path].limits();
                if limits.kept_frames != u32::MAX || limits.kept_bytes != u32::MAX {
                    self.ask_for_room(path, paths);
                }
                return false;
            }
            self.keep_on(path);
            paths.count_sent(
                path,
                frame.handler.payload_len(frame.context, body_len) as u64,
            );
        } else {
            self.hold(seq, [header, frame.rest], pool);
        }
        self.commit(1, cost);
        if ack_now {
            self.asked = self.next;
        }
        true
    }

    /// Counts frames that the fast path has given to a path.
    pub fn note_sent(&mut self, path: PathId, frames: u64, cost: u64) {
        self.keep_on(path);
        self.commit(frames, cost);
    }

    fn commit(&mut self, frames: u64, cost: u64) {
        self.next.seq += frames;
        self.next.total += cost;
        self.marks.push_back(self.next);
    }

    /// True if the acknowledgement is news. Replayed frames carry old ones.
    pub fn handle_ack(&mut self, ack: u64) -> Result<bool, Malformed> {
        if ack > self.next.seq {
            return Err(Malformed::Ack);
        }
        while let Some(mark) = self.marks.front().filter(|mark| mark.seq <= ack) {
            self.passed = *mark;
            self.marks.pop_front();
        }
        let is_news = ack > self.acked;
        self.acked = self.acked.max(ack);
        Ok(is_news)
    }

    pub fn handle_writable(&mut self, path: PathId) {
        self.blocked &= !(1 << path);
    }

    /// The path is out of use, but keeps its connection.
    pub fn handle_demoted(&mut self, path: PathId) {
        self.handle_disconnected(path);
        self.salvaging |= 1 << path;
    }

    /// Its frames come back through [`salvage`](Self::salvage), as the connection is closed.
    pub fn handle_disconnected(&mut self, path: PathId) {
        let Self {
            keeping,
            salvaging,
            ahead,
            blocked,
            ..
        } = self;
        for set in [keeping, salvaging, ahead, blocked] {
            *set &= !(1 << path);
        }
        self.asked_for_room.take_if(|(asked, ..)| *asked == path);
        self.splitter = Splitter::default();
    }

    /// Moves the unacknowledged frames that a link holds to the replay queue, and counts them.
    pub fn salvage(&mut self, link: Link, io: &mut dyn Io, pool: &mut Pool) -> u64 {
        let mut count = 0;
        io.release(link, self.acked as u32);
        io.salvage(link, &mut |low, frame| {
            let seq = self.next.seq - u64::from((self.next.seq as u32).wrapping_sub(low));
            self.hold(seq, [frame, &[]], pool);
            count += 1;
        });
        self.ahead = self.keeping;
        count
    }

    fn hold(&mut self, seq: u64, parts: [&[u8]; 2], pool: &mut Pool) {
        if seq >= self.acked {
            let mut frame = pool.take(parts[0].len() + parts[1].len());
            parts.iter().for_each(|part| frame.extend_from_slice(part));
            let place = self.replay.partition_point(|(held, _)| *held < seq);
            self.replay.insert(place, (seq, frame));
        }
    }

    /// Frees what has been acknowledged, and replays the replay queue. Counts the frames taken back.
    pub fn transmit(&mut self, paths: &mut Paths, io: &mut dyn Io, pool: &mut Pool) -> u64 {
        self.release(paths.route(), io);
        if !self.has_replay() {
            return 0;
        }
        let mut salvaged = self.salvage_demoted(paths.route(), io, pool);
        let primary = paths.route().primary();
        let Some((path, link)) = primary.filter(|_| self.has_replay()) else {
            return salvaged;
        };
        // The peer cannot acknowledge past a gap, so buffers that hold later frames never come free.
        if self.ahead & self.keeping & 1 << path != 0 {
            self.handle_demoted(path);
            salvaged += self.salvage_demoted(paths.route(), io, pool);
        }
        self.ahead &= !(1 << path);
        if self.blocked & 1 << path != 0 {
            return salvaged;
        }
        while let Some((seq, bytes)) = self.replay.front() {
            if *seq >= self.acked && bytes.len() > paths.route()[path].limits().max_frame as usize {
                let is_busy = *seq == self.acked && !self.splitter.send(link, *seq, bytes, io);
                self.blocked |= PathSet::from(is_busy) << path;
                break;
            }
            if *seq >= self.acked {
                let (header, class) = (&bytes[..], Class::Kept(*seq as u32));
                let sent = io.send(
                    link,
                    Frame {
                        header,
                        payload: &[],
                        class,
                    },
                );
                if !sent {
                    self.blocked |= 1 << path;
                    break;
                }
                if let Ok(wire::Frame::Numbered(frame)) = wire::Frame::parse(bytes) {
                    paths.count_sent(path, frame.packet.payload_len());
                }
                self.keep_on(path);
                self.asked_for_room = None;
            }
            (self.replay.pop_front().into_iter()).for_each(|(_, bytes)| pool.give(bytes));
        }
        if self.replay.is_empty() {
            self.replay.shrink_to(16);
        }
        self.ask_for_room(path, paths);
        salvaged
    }

    fn salvage_demoted(&mut self, route: &Route, io: &mut dyn Io, pool: &mut Pool) -> u64 {
        let links = bits(std::mem::take(&mut self.salvaging)).filter_map(|id| route[id].link());
        links.map(|link| self.salvage(link, io, pool)).sum()
    }

    fn release(&mut self, route: &Route, io: &mut dyn Io) {
        if std::mem::replace(&mut self.released, self.acked) == self.acked {
            return;
        }
        for link in bits(self.keeping).filter_map(|path| route[path].link()) {
            io.release(link, self.acked as u32);
        }
        self.blocked &= !self.keeping;
        self.keeping = self.holding();
    }

    /// Asks for an acknowledgement, unless nothing has changed since the last request. The path
    /// may be writable again after every answer, and still have no buffer for a kept frame.
    fn ask_for_room(&mut self, path: PathId, paths: &mut Paths) {
        let state = (path, self.acked, self.next.seq);
        if self.asked_for_room.replace(state) != Some(state) {
            paths.request_ack();
        }
    }
}
