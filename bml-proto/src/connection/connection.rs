//! Joins a connection's two halves to its paths.

use std::collections::VecDeque;
use std::time::Duration;

use btl_core::wireup::Link;
use btl_core::{Class, Frame, Read};

use super::close::{Close, Outlook};
use super::credit::{Allowed, ReceiveCredit, SendCredit};
use super::fast::{FastPath, OVERHEAD, Terms};
use super::pieces::{self, Assembly};
use super::receiver::{Order, Receiver};
use super::sender::{Outbound, Sender};
use crate::bits::bits;
use crate::io::Io;
use crate::path::{self, MOST_PADDING, PathEvent, PathId, Paths, Route, challenge_padding, legend};
use crate::pool::Pool;
use crate::route::module_list::ModuleList;
use crate::settings::Settings;
use crate::time::Time;
use crate::wire::{
    Ack, Credit, FIRST_SEQ, Handler, LongHeader, Malformed, Numbered, PathSet, Piece, Signal,
    Status, cost, widen,
};

/// Transports are told what they may free only between budgets, so one is kept this small. A ring
/// needs no telling.
const LONGEST_BUDGET: u64 = 256 << 10;

/// What the protocols above a connection have under way.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Work {
    /// Sends have not been framed yet.
    pub queued: bool,
    /// Large sends wait for the peer to take them.
    pub offered: bool,
    pub fetching: bool,
    /// A receive waits for one of those fetches.
    pub awaited: bool,
    /// The paths with reads in flight.
    pub reading: PathSet,
}

/// For the life of the endpoint.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counters {
    pub messages_sent: u64,
    pub messages_received: u64,
    pub frames_replayed: u64,
    pub duplicates: u64,
}

/// The paths that have said they are busy, for each kind of frame that is not numbered.
#[derive(Default)]
struct Blocked {
    control: PathSet,
    bulk: PathSet,
    reads: PathSet,
}

pub(crate) struct Connection {
    paths: Paths,
    sender: Sender,
    receiver: Receiver,
    assembly: Option<Box<Assembly>>,
    send_credit: SendCredit,
    receive_credit: ReceiveCredit,
    /// The acknowledgements in the last numbered frame in each direction. See [`Ack::Step`].
    ack_told: u64,
    ack_heard: u64,
    /// The number after the last frame of the last send that completed as it was copied.
    completed_end: u64,
    /// The number after the last frame that is no [notice](is_notice).
    work_end: u64,
    /// Numbered frames that need no credit, and overtake waiting messages.
    control: VecDeque<(Handler, Vec<u8>)>,
    blocked: Blocked,
    close: Close,
    counters: Counters,
}

impl Connection {
    pub fn new(settings: &Settings) -> Self {
        Self {
            paths: Paths::default(),
            sender: Sender::default(),
            receiver: Receiver::new(settings.replay_limit),
            assembly: None,
            send_credit: SendCredit::default(),
            receive_credit: ReceiveCredit::default(),
            ack_told: FIRST_SEQ,
            ack_heard: FIRST_SEQ,
            completed_end: FIRST_SEQ,
            work_end: FIRST_SEQ,
            control: VecDeque::new(),
            blocked: Blocked::default(),
            close: Close::default(),
            counters: Counters::default(),
        }
    }

    /// Disconnects every path, and forgets the stream. Nothing is replayed across epochs.
    pub fn end_epoch(&mut self, settings: &Settings) {
        self.paths.end_epoch();
        *self = Self {
            paths: std::mem::take(&mut self.paths),
            close: Close::ended(),
            counters: self.counters,
            ..Self::new(settings)
        };
    }

    /// Begins the next epoch.
    pub fn reopen(&mut self) {
        self.close = Close::default();
    }

    pub fn route(&self) -> &Route {
        self.paths.route()
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub fn paths_mut(&mut self) -> &mut Paths {
        &mut self.paths
    }

    pub fn close(&self) -> &Close {
        &self.close
    }

    pub fn close_mut(&mut self) -> &mut Close {
        &mut self.close
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// The number of the next frame to be sent.
    pub fn next(&self) -> u64 {
        self.sender.next()
    }

    /// The peer has every frame before this one.
    pub fn acked(&self) -> u64 {
        self.sender.acked()
    }

    pub fn in_flight(&self) -> u64 {
        self.sender.in_flight()
    }

    /// The paths that hold unacknowledged frames, and the bytes of the acknowledged ones.
    pub fn delivery(&self) -> (PathSet, u64) {
        (self.sender.holding(), self.sender.acknowledged())
    }

    pub fn is_confirmed(&self) -> bool {
        self.sender.is_confirmed()
    }

    /// Whether a send has completed whose frames the peer may not have.
    pub fn has_unconfirmed_messages(&self) -> bool {
        self.sender.acked() < self.completed_end
    }

    pub fn has_queued(&self, handler: Handler) -> bool {
        self.control.iter().any(|(queued, _)| *queued == handler)
    }

    pub fn queued_control(&self) -> usize {
        self.control.len()
    }

    /// Whether a control frame waits that is no [notice](is_notice).
    pub fn has_queued_work(&self) -> bool {
        self.control.iter().any(|(handler, _)| !is_notice(*handler))
    }

    /// Whether the peer has yet to confirm such a frame, or a message.
    pub fn has_unconfirmed_work(&self) -> bool {
        self.sender.acked() < self.work_end
    }

    /// The paths on which a new frame might wait behind others.
    pub fn busy_paths(&self) -> PathSet {
        self.sender.keeping() | self.blocked.control
    }

    pub fn outlook(&self, work: Work) -> Outlook {
        let traffic = self.route().iter().map(|path| path.traffic());
        let bytes = traffic.map(|traffic| traffic.sent.wrapping_add(traffic.received));
        let unsent = work.queued || work.offered;
        Outlook {
            connected: self.route().connected() != 0,
            queued: work.queued,
            offered: work.offered,
            fetching: work.fetching,
            owes_nothing: self.control.is_empty() && !work.fetching && self.is_confirmed(),
            delivered: !unsent && !work.awaited && !self.has_unconfirmed_messages(),
            progress: bytes.fold(self.acked(), u64::wrapping_add),
        }
    }

    /// What a call on the paths needs to know.
    pub fn path_context<'a>(
        &self,
        now: Time,
        (settings, local): (&'a Settings, &'a ModuleList),
        work: Work,
    ) -> path::PathContext<'a> {
        path::PathContext {
            now,
            settings,
            local,
            reading: work.reading,
            drained: self.outlook(work).is_drained(),
            parting: self.close.has_said_goodbye() || self.close.is_lingering(),
            stopped: self.close.is_lingering() || self.close.has_ended(),
        }
    }

    /// The next thing that the paths ask for, once the stream has acted on it.
    pub fn poll_event(&mut self) -> Option<PathEvent> {
        let event = self.paths.poll_event()?;
        match event {
            PathEvent::Demoted(path) | PathEvent::Bypassed(path) => {
                self.sender.handle_demoted(path)
            }
            PathEvent::Disconnected(path, _) => {
                self.sender.handle_disconnected(path);
                self.unblock(path);
            }
            _ => {}
        }
        Some(event)
    }

    /// Lends the fast path. `quiet` says that no protocol is in the middle of a message, or has a
    /// send waiting, and `may_send` that nothing else stands in the way of a new one.
    pub fn open_fast_path(&self, fast: &mut FastPath, quiet: bool, may_send: bool) {
        if !self.close.is_open() {
            return;
        }
        let route = self.route();
        let unhindered = quiet && self.control.is_empty() && !self.sender.has_replay();
        fast.open(route.primary().filter(|_| unhindered).map(|(path, link)| {
            let in_frames = |count: u64| count.saturating_mul(OVERHEAD.into());
            let (frames, bytes) = self.sender.until_next_ack(route, path);
            let (ours, theirs) = (self.send_credit.left(), self.receive_credit.left());
            let send_budget = (u64::from(route.window()).saturating_sub(self.in_flight()))
                .min(in_frames(frames.min(ours.messages)))
                .min(bytes.min(ours.bytes))
                .min(if route[path].shares_memory() {
                    u64::MAX
                } else {
                    LONGEST_BUDGET
                });
            // Half, so that the next grant is made while the peer still has credit.
            let receive_budget = theirs.bytes.min(in_frames(theirs.messages)) / 2;
            let allow = |allowed: bool, budget: u64| match allowed {
                true => budget.min(u32::MAX.into()) as u32,
                false => 0,
            };
            Terms {
                link,
                shares_memory: route[path].shares_memory(),
                send_next: self.next(),
                send_budget: allow(may_send && self.sender.is_clear(path), send_budget),
                longest: self.longest_whole_message() as u32,
                receive_next: self.receiver.next(),
                receive_budget: allow(!self.receiver.has_gap(), receive_budget),
                acks_owed: self.receiver.next() - self.ack_told,
                unacked: self.next() - self.ack_heard,
            }
        }));
    }

    /// Counts what the fast path has done, and says whether it has done anything.
    pub fn catch_up(&mut self, fast: &mut FastPath) -> bool {
        let (Some(usage), Some((path, _))) = (fast.take_usage(), self.route().primary()) else {
            return false;
        };
        let [sent, received] = [usage.sent, usage.received].map(|passed| Credit {
            bytes: passed.payload,
            messages: passed.frames,
        });
        if sent.messages > 0 {
            let cost = sent.bytes + sent.messages * u64::from(OVERHEAD);
            self.sender.note_sent(path, sent.messages, cost);
            self.work_end = self.next();
            self.paths.count_sent(path, sent.bytes);
            self.note_sent(sent, true);
        }
        if received.messages > 0 {
            self.receiver.advance(received.messages);
            self.paths.handle_heard(path);
            self.paths.count_received(path, received.bytes, false);
            (self.paths).count_overhead(path, received.messages * u64::from(OVERHEAD - cost(0)));
            self.note_received(received);
        }
        self.ack_told = self.receiver.next() - usage.acks_owed;
        self.receiver.note_ack_sent(self.ack_told);
        self.ack_heard = self.next() - usage.unacked;
        // The fast path has checked that it acknowledges no unsent frame.
        self.handle_ack(self.ack_heard).ok();
        true
    }

    /// Takes the fast path back, and says whether it had been used.
    pub fn close_fast_path(&mut self, fast: &mut FastPath) -> bool {
        let used = self.catch_up(fast);
        fast.close();
        used
    }

    /// The longest eager message that fits one frame with any header.
    pub fn longest_whole_message(&self) -> usize {
        (self.route().eager_limit()).min(self.longest_body() - 24)
    }

    pub fn longest_body(&self) -> usize {
        self.route().max_frame() - LongHeader::LEN
    }

    /// How the peer's credit lets a message be sent. `eager` is its length, if it is short enough.
    pub fn allows(&mut self, eager: Option<usize>) -> Allowed {
        let allowed = self.send_credit.allows(eager);
        if allowed == Allowed::Unknown && self.send_credit.should_ask() {
            self.paths.request_ack();
        }
        allowed
    }

    /// Whether the peer has granted no further message.
    pub fn lacks_credit(&self) -> bool {
        self.send_credit.left().messages == 0
    }

    pub fn allows_overdraft(&self) -> bool {
        self.send_credit.allows_overdraft()
    }

    /// Whether a new frame would go straight to a path, if the window has room.
    pub fn is_clear(&self) -> bool {
        (self.route().primary()).is_some_and(|(path, _)| self.sender.is_clear(path))
    }

    /// Numbers and sends a frame. False if it has to wait.
    pub fn send(&mut self, frame: Outbound<'_>, io: &mut dyn Io, pool: &mut Pool) -> bool {
        let ack = self.receiver.next();
        let sent = self.sender.send(frame, ack, &mut self.paths, (io, pool));
        if sent {
            self.ack_told = ack;
            if !is_notice(frame.handler) {
                self.work_end = self.next();
            }
            if self.route().primary().is_some() {
                self.receiver.note_ack_sent(ack);
            }
        }
        sent
    }

    /// The frames just sent have used this credit. `completed` says that their sends are over.
    pub fn note_sent(&mut self, credit: Credit, completed: bool) {
        self.send_credit.spend(credit, self.next());
        self.counters.messages_sent += credit.messages;
        if completed {
            self.completed_end = self.next();
        }
    }

    /// Counts a message to this very endpoint, which needs no frame.
    pub fn note_loopback(&mut self) {
        self.counters.messages_sent += 1;
        self.counters.messages_received += 1;
    }

    pub fn queue_control(&mut self, handler: Handler, body: Vec<u8>) {
        self.control.push_back((handler, body));
    }

    /// The same, for a frame that makes any unsent one of its kind obsolete.
    pub fn replace_control(&mut self, handler: Handler, body: Vec<u8>) {
        match self.control.iter_mut().find(|(it, _)| *it == handler) {
            Some((_, queued)) => *queued = body,
            None => self.queue_control(handler, body),
        }
    }

    /// Sends a frame that belongs to one path, and is not replayed. False if the path is busy.
    pub fn send_control(&mut self, path: PathId, parts: [&[u8]; 2], io: &mut dyn Io) -> bool {
        let ([header, payload], class) = (parts, Class::Control);
        let frame = Frame {
            header,
            payload,
            class,
        };
        let link = self.route()[path].link();
        attempt(&mut self.blocked.control, path, link, |link| {
            io.send(link, frame)
        })
    }

    /// Sends data frames until the path is busy, and says how many it took.
    pub fn send_bulk(&mut self, path: PathId, frames: &[Frame<'_>], io: &mut dyn Io) -> usize {
        let (link, mut taken) = (self.route()[path].link(), 0);
        attempt(&mut self.blocked.bulk, path, link, |link| {
            taken = io.send_all(link, frames);
            taken == frames.len()
        });
        taken
    }

    pub fn can_send_bulk(&self, path: PathId) -> bool {
        self.blocked.bulk & 1 << path == 0 && self.route()[path].link().is_some()
    }

    /// False if the path is busy.
    pub fn read(&mut self, path: PathId, read: Read, io: &mut dyn Io) -> bool {
        let link = self.route()[path].link();
        attempt(&mut self.blocked.reads, path, link, |link| {
            io.read(link, read)
        })
    }

    pub fn handle_read_end(&mut self, path: PathId) {
        self.blocked.reads &= !(1 << path);
        self.paths.note_chunk(path);
        self.paths.handle_heard(path);
    }

    pub fn handle_writable(&mut self, path: PathId) {
        if self.blocked.control & 1 << path != 0 {
            self.paths.handle_unblocked(path);
        }
        self.sender.handle_writable(path);
        self.unblock(path);
    }

    fn unblock(&mut self, path: PathId) {
        let blocked = &mut self.blocked;
        for set in [&mut blocked.control, &mut blocked.bulk, &mut blocked.reads] {
            *set &= !(1 << path);
        }
    }

    /// Takes back the frames of a link that is being closed, and replays them.
    pub fn salvage(&mut self, link: Link, io: &mut dyn Io, pool: &mut Pool) {
        self.counters.frames_replayed += self.sender.salvage(link, io, pool);
        if !self.close.has_ended() {
            self.replay(io, pool);
        }
    }

    /// A listener takes a connection for a path only once a whole frame has come, and is silent until
    /// then. So a short one goes first: on a slow link, a long one would outlast the dialler's patience.
    fn replay(&mut self, io: &mut dyn Io, pool: &mut Pool) {
        for path in bits(self.paths.take_unopened()) {
            let status = self.status(Signal::Plain);
            self.send_control(path, [status.bytes(), &[]], io);
        }
        self.counters.frames_replayed += self.sender.transmit(&mut self.paths, io, pool);
    }

    /// Sends what must go before any new message: replays, and then control frames.
    pub fn transmit_stream(&mut self, io: &mut dyn Io, pool: &mut Pool) {
        self.replay(io, pool);
        while let Some((handler, body)) = self.control.pop_front() {
            let frame = Outbound {
                handler,
                context: 0,
                prefix: &[],
                rest: &body,
            };
            if !self.send(frame, io, pool) {
                return self.control.push_front((handler, body));
            }
            pool.give(body);
        }
    }

    pub fn transmit_statuses(&mut self, io: &mut dyn Io) {
        const PADDING: &[u8] = &[0; MOST_PADDING];
        for path in 0..self.route().len() {
            while let Some(signal) = self.paths.next_signal(path) {
                let padding = match signal {
                    Signal::Challenge(number) | Signal::Response(number) => {
                        challenge_padding(number)
                    }
                    _ => signal.echo_padding().into(),
                };
                let status = self.status(signal);
                let room = self.route()[path].limits().max_frame as usize - status.bytes().len();
                let padding = &PADDING[..padding.min(room).min(MOST_PADDING)];
                if !self.send_control(path, [status.bytes(), padding], io) {
                    break;
                }
                self.paths.pop_signal(path);
                // What goes over a path in doubt may never arrive.
                if self.route()[path].is_up() {
                    self.receiver.note_ack_sent(self.receiver.next());
                    self.receive_credit.note_announced();
                }
            }
        }
    }

    pub fn status(&self, signal: Signal) -> legend::Written {
        let status = Status {
            ack: self.receiver.next(),
            grant: self.receive_credit.granted(),
            signal,
            view: self.route().view(),
            peers: self.paths.peers(),
        };
        legend::write(status, self.route())
    }

    /// Takes in a numbered frame, and gives its number if it is the next to be delivered. Once it
    /// has been, [`delivered`](Self::delivered) must follow. `bytes` is all of the frame.
    pub fn handle_numbered(
        &mut self,
        frame: &Numbered<'_>,
        bytes: &[u8],
        pool: &mut Pool,
    ) -> Result<Option<u64>, Malformed> {
        let seq = widen(frame.seq, self.receiver.next());
        let order = self.receiver.order(seq);
        if order == Order::Next || matches!(frame.ack, Ack::Low(_)) {
            self.handle_ack(self.ack_of(frame))?;
        }
        if frame.ack_now || order == Order::Duplicate {
            self.paths.queue_status();
        }
        match order {
            Order::Next => return Ok(Some(seq)),
            Order::Early => self.receiver.hold_early(seq, bytes, pool)?,
            Order::Duplicate => self.counters.duplicates += 1,
        }
        Ok(None)
    }

    /// Takes in a piece of a numbered frame, and gives the frame once it is whole.
    pub fn handle_piece(
        &mut self,
        piece: Piece,
        bytes: &[u8],
    ) -> Result<Option<Vec<u8>>, Malformed> {
        let is_next = piece.seq == self.receiver.next();
        let whole = match is_next {
            true => pieces::assemble(&mut self.assembly, piece, bytes)?,
            false => None,
        };
        // The sender waits for the acknowledgement.
        if whole.is_some() || !is_next {
            self.paths.queue_status();
        }
        Ok(whole)
    }

    /// Returns the frame after this one, if that came early.
    pub fn delivered(&mut self, frame: &Numbered<'_>) -> Option<Vec<u8>> {
        self.ack_heard = self.ack_of(frame);
        self.receiver.advance(1)
    }

    fn ack_of(&self, frame: &Numbered<'_>) -> u64 {
        match frame.ack {
            Ack::Low(low) => widen(low, self.acked()),
            Ack::Step(step) => self.ack_heard + u64::from(step),
        }
    }

    fn handle_ack(&mut self, ack: u64) -> Result<(), Malformed> {
        if self.sender.handle_ack(ack)? {
            self.paths.note_ack();
        }
        Ok(())
    }

    /// Takes in all of a status frame but what its signal says about paths.
    pub fn handle_status(&mut self, status: &Status) -> Result<(), Malformed> {
        self.handle_ack(status.ack)?;
        self.send_credit.handle_status(status);
        self.paths.set_far_peers(status.peers);
        if status.signal == Signal::AckRequest {
            self.paths.queue_status();
        }
        Ok(())
    }

    /// Checks that the peer had credit for a message with this much eager payload.
    pub fn check_credit(&self, bytes: u64, overdraft: bool) -> Result<(), Malformed> {
        (self.receive_credit.allows(bytes, overdraft).then_some(())).ok_or(Malformed::Credit)
    }

    /// Messages have arrived whole that used this credit.
    pub fn note_received(&mut self, credit: Credit) {
        self.receive_credit.use_up(credit);
        self.counters.messages_received += credit.messages;
        self.paths.note_message();
    }

    /// Raises the peer's credit to what `grant` makes of the totals that have arrived and that are
    /// granted so far.
    pub fn update_grant(&mut self, grant: impl FnOnce(Credit, Credit) -> Credit) {
        let credit = &mut self.receive_credit;
        if credit.raise(grant(credit.arrived(), credit.granted())) {
            self.paths.queue_status();
        }
    }

    pub fn request_ack(&mut self) {
        if !self.is_confirmed() {
            self.paths.request_ack();
        }
    }

    /// Sends an acknowledgement that has waited too long for a frame to ride on, or says when to.
    pub fn handle_ack_timeout(&mut self, now: Time, settings: &Settings) -> Option<Time> {
        // After a quiet spell this runs as soon as a message arrives, before any reply is made.
        let timeout = match self.close.is_open() {
            true => settings.tick(),
            false => Duration::ZERO,
        };
        let due = self.receiver.ack_deadline(now, timeout)?;
        if due <= now {
            self.paths.queue_status();
        }
        (due > now).then_some(due)
    }
}

/// Whether bml sends such frames of its own accord, so that no operation waits for them.
fn is_notice(handler: Handler) -> bool {
    matches!(
        handler,
        Handler::Modules | Handler::Introduction | Handler::Left | Handler::Enquiry
    )
}

/// Tries a call on a path that is not in `blocked`, and adds it there if it is busy.
fn attempt(
    blocked: &mut PathSet,
    path: PathId,
    link: Option<Link>,
    call: impl FnOnce(Link) -> bool,
) -> bool {
    let Some(link) = link.filter(|_| *blocked & 1 << path == 0) else {
        return false;
    };
    let taken = call(link);
    *blocked |= PathSet::from(!taken) << path;
    taken
}
