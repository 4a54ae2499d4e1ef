//! One peer's measurements: waits for its paths, tests each in turn, and answers its own tests.

use std::collections::VecDeque;
use std::time::Duration;

use btl_core::wireup::Link;
use btl_core::{Fault, FaultKind};

use super::rail_test::{MOST_UNANSWERED, RailTest};
use super::results::{Effort, Figures, Measurement};
use crate::bits::bits;
use crate::connection::Connection;
use crate::io::Io;
use crate::path::{Assessment, PathId, Route};
use crate::route::text::neutral;
use crate::time::Time;
use crate::trouble::{End, Trouble, TroubleKind};
use crate::wire::{LoadFrame, PathSet};

/// A path's state can change with no timer of its own, so one that is awaited is looked at this often.
const LOOK_PERIOD: Duration = Duration::from_millis(50);
/// A path that was failed by mistake is back long before this.
const SECOND_CHANCE: Duration = Duration::from_millis(1500);
/// A spare path may be closed in the middle of its test, which then starts again.
const MOST_RESTARTS: u32 = 4;
/// Each test's frames have numbers of their own, so that it takes no late reply for another.
const NUMBERS: u32 = 1 << 24;

struct Run {
    effort: Effort,
    /// The paths that are done with.
    done: PathSet,
    waiting_since: Time,
    restarts: u32,
    test: Option<(PathId, Link, RailTest)>,
    results: Vec<(u8, Measurement)>,
}

#[derive(Default)]
pub(crate) struct Tester {
    run: Option<Run>,
    results: Option<Vec<Measurement>>,
    /// The paths that have outlasted a wait, and have not worked since. They get no second one.
    given_up: PathSet,
    tests: u32,
    /// The peer's requests that have yet to be answered.
    requests: VecDeque<(PathId, Link, LoadFrame)>,
    /// Replies to ours that have yet to be counted, which takes a call on their transport.
    replies: Vec<(Time, LoadFrame)>,
}

fn longest_payload(route: &Route, id: PathId) -> u16 {
    (route.max_data_frame(id) - LoadFrame::HEADER).min(LoadFrame::MOST_PAYLOAD) as u16
}

fn send(connection: &mut Connection, id: PathId, frame: LoadFrame, io: &mut dyn Io) -> bool {
    connection.send_control(id, [&frame.to_bytes(), frame.payload()], io)
}

impl Tester {
    /// Begins a run, in place of any other.
    pub fn begin(&mut self, now: Time, effort: Effort) {
        self.results = None;
        self.run = Some(Run {
            effort,
            done: 0,
            waiting_since: now,
            restarts: 0,
            test: None,
            results: Vec::new(),
        });
    }

    pub fn is_running(&self) -> bool {
        self.run.is_some()
    }

    /// Whether a test waits for the peer's answers.
    pub fn is_testing(&self) -> bool {
        self.run.as_ref().is_some_and(|it| it.test.is_some())
    }

    pub fn take_results(&mut self) -> Option<Vec<Measurement>> {
        self.results.take()
    }

    /// True if [`review`](Self::review) should follow, since a test may be over.
    ///
    /// # Errors
    /// If the payload is not what was sent.
    pub fn handle_frame(
        &mut self,
        (id, link): (PathId, Link),
        (frame, payload): (LoadFrame, &[u8]),
        now: Time,
    ) -> Result<bool, Fault> {
        if payload != frame.payload() {
            let text = "a frame was altered on the way: its bytes are not those that were sent";
            return Err(Fault::new(FaultKind::Corrupt, text));
        }
        // A test that was given up may have left as many again.
        let most = 2 * MOST_UNANSWERED;
        if !frame.is_reply && self.requests.len() < most {
            self.requests.push_back((id, link, frame));
        } else if frame.is_reply && self.replies.len() < most {
            self.replies.push((now, frame));
        }
        let test = self.run.as_ref().and_then(|it| it.test.as_ref());
        Ok(test.is_some_and(|(.., test)| test.is_ending()))
    }

    /// Sends what the paths will take.
    pub fn transmit(&mut self, connection: &mut Connection, io: &mut dyn Io, now: Time) {
        self.requests.retain(|&(id, link, request)| {
            let route = connection.route();
            if id >= route.len() || route[id].link() != Some(link) {
                return false;
            }
            let reply = LoadFrame {
                is_reply: true,
                len: request.wanted.min(longest_payload(route, id)),
                wanted: 0,
                losses: request.losses.and_then(|_| io.losses(link)),
                ..request
            };
            !send(connection, id, reply, io)
        });
        self.count_replies(connection.route(), io, now);
        let test = self.run.as_mut().and_then(|it| it.test.as_mut());
        let Some((id, _, test)) = test.filter(|it| connection.route()[it.0].link() == Some(it.1))
        else {
            return;
        };
        while let Some(request) = test.next_request(now)
            && send(connection, *id, request, io)
        {
            test.note_sent(now, request);
        }
    }

    fn count_replies(&mut self, route: &Route, io: &dyn Io, now: Time) {
        let replies = self.replies.drain(..);
        let test = self.run.as_mut().and_then(|it| it.test.as_mut());
        if let Some((_, link, test)) = test.filter(|it| route[it.0].link() == Some(it.1)) {
            replies.for_each(|(at, reply)| test.handle_reply(at, reply, || io.losses(*link)));
            test.advance(now);
        }
    }

    /// Ends tests and begins them. Gives the paths that must be connected, and when to call it again.
    /// `patience` is how long a dial may take.
    pub fn review(
        &mut self,
        paths: &Assessment<'_>,
        io: &dyn Io,
        patience: Duration,
    ) -> (PathSet, Option<Time>) {
        self.count_replies(paths.route, io, paths.now);
        let Some(mut run) = self.run.take() else {
            return (0, None);
        };
        let (route, now) = (paths.route, paths.now);
        let up = route.select(|it| it.is_up());
        self.given_up &= !up;
        run.end_test(paths);

        let is_wanted = |id: &PathId| {
            let is_dialled = run.effort >= Effort::Connect || paths.is_dialled(*id);
            is_dialled && paths.is_meant_to_work(*id)
        };
        let left = bits(route.select(|it| !it.is_retired()) & !run.done).filter(is_wanted);
        let left = left.fold(0, |set: PathSet, id| set | 1 << id);
        for id in bits(left & !up) {
            let trouble = paths.judge(id, true);
            let wait = match trouble.as_ref().map(|it| it.kind) {
                _ if self.given_up & 1 << id != 0 => Duration::ZERO,
                Some(TroubleKind::Down | TroubleKind::Corrupting) => Duration::ZERO,
                Some(_) => SECOND_CHANCE,
                None => 2 * patience,
            };
            if now >= run.waiting_since + wait {
                self.given_up |= 1 << id;
                run.record(id, paths, trouble.or_else(|| paths.unanswered(id)), None);
            }
        }
        // A route's paths are known only once the peer has answered.
        let is_meeting = route.far().is_none() && now < run.waiting_since + 2 * patience;
        let is_waiting = is_meeting || left & !up & !run.done != 0;
        for id in bits(left & up & !run.done) {
            match route[id].link() {
                _ if is_waiting || run.test.is_some() => {}
                Some(link) if run.effort >= Effort::Brief => {
                    self.tests = self.tests.wrapping_add(NUMBERS);
                    let test =
                        RailTest::new(now, run.effort, self.tests, longest_payload(route, id));
                    run.test = Some((id, link, test));
                }
                _ => run.record(id, paths, paths.judge(id, true), None),
            }
        }
        if !is_waiting && run.test.is_none() {
            run.results.sort_by_key(|(rank, _)| *rank);
            self.results = Some(run.results.into_iter().map(|it| it.1).collect());
            return (0, None);
        }
        if run.test.is_some() {
            run.waiting_since = now;
        }
        // Even a run that only watches waits for these, so their first dials should not be late.
        let summoned = left & !run.done;
        self.run = Some(run);
        (summoned, Some(now + LOOK_PERIOD))
    }
}

impl Run {
    /// Records the test that is under way, if it is over or its path has gone.
    fn end_test(&mut self, paths: &Assessment<'_>) {
        let route = paths.route;
        let is_lost = |id: PathId, link| !route[id].is_up() || route[id].link() != Some(link);
        let has_ended =
            |(id, link, test): &mut (_, _, RailTest)| test.is_over() || is_lost(*id, *link);
        let Some((id, _, test)) = self.test.take_if(has_ended) else {
            return;
        };
        let (trouble, figures) = (
            paths.judge(id, true),
            test.figures().filter(|_| test.is_over()),
        );
        if figures.is_some() {
            return self.record(id, paths, trouble, figures);
        }
        let silence = || Trouble::new(TroubleKind::Silent, End::Unknown, "no answer to its test");
        let trouble = trouble.or_else(|| test.is_over().then(silence));
        self.restarts += u32::from(trouble.is_none());
        if trouble.is_some() || self.restarts > MOST_RESTARTS {
            let count = self.results.len();
            self.record(id, paths, trouble, None);
            (self.results[count..].iter_mut()).for_each(|(_, it)| it.broke_off = true);
        }
    }

    fn record(
        &mut self,
        id: PathId,
        paths: &Assessment<'_>,
        trouble: Option<Trouble>,
        figures: Option<Figures>,
    ) {
        self.done |= 1 << id;
        let path = &paths.route[id];
        let (Some(far), Some(host)) = (paths.route.far_module(path), paths.route.far()) else {
            return;
        };
        // Nothing is known of it, either way.
        if !path.is_up() && trouble.is_none() {
            return;
        }
        let measurement = Measurement {
            local: neutral(&paths.local.modules[usize::from(path.plan().local)].label()).into(),
            remote: far.label(),
            nominal_speed: path.speed() as u32,
            is_within_host: host.host == paths.local.host,
            trouble,
            broke_off: false,
            alterations: path.health().alterations(),
            figures,
        };
        self.results.push((path.rank(), measurement));
    }
}
