//! Leaving a connection in good order, as `remove_peer`, `close` and the end of the process do.
//!
//! An end with nothing left to deliver says *goodbye*. One whose sends still wait for the peer's
//! receives first says that it is *closing*, so that the peer does not wait for it in turn: the
//! peer's sends fail, and so do its receives once no further message can come.

use std::time::Duration;

use crate::time::{Time, earliest};
use crate::wire::Closing;

/// How long paths stay open after a peer's goodbye, in case our acknowledgement was lost.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default)]
enum CloseState {
    #[default]
    Open,
    /// The peer is closing, and we can still take what it has left for us.
    HalfClosed,
    /// We are finishing what is under way, to say goodbye.
    Draining(Drain),
    /// The peer has said goodbye, and may still need our acknowledgement.
    Lingering {
        until: Time,
    },
    Ended,
}

#[derive(Debug, Clone, Copy)]
struct Drain {
    began: Time,
    deadline: Time,
    /// Present while the deadline follows the peer's progress, of which it is the latest reading.
    progress: Option<u64>,
    /// Time is nearly up. A peer that never takes its messages must still get a goodbye, or it
    /// would mistake our going for a fault.
    last_call: bool,
}

/// How long a drain may take.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CloseTimeouts {
    /// Once every message is delivered.
    pub usual: Duration,
    /// For a peer that takes none of the messages that it is owed.
    pub longest: Duration,
}

/// How near a connection is to having nothing under way.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outlook {
    pub connected: bool,
    /// Sends have not been framed yet.
    pub queued: bool,
    /// Large sends wait for the peer to take them.
    pub offered: bool,
    pub fetching: bool,
    /// Every frame is acknowledged, and nothing is being fetched.
    pub owes_nothing: bool,
    /// Every message has got through, in both directions.
    pub delivered: bool,
    /// Rises as messages get through, and not with probes.
    pub progress: u64,
}

impl Outlook {
    pub fn is_drained(&self) -> bool {
        !self.queued && !self.offered && self.owes_nothing
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    SayClosing(Closing),
    SayGoodbye,
    End,
}

/// The outcome of [`Close::handle_timeout`].
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Timeout {
    pub expired: bool,
    /// The deadline still follows the peer's progress.
    pub patient: bool,
    /// It has done so for long enough to tell the user.
    pub slow: bool,
    pub next: Option<Time>,
}

#[derive(Debug, Default)]
pub(crate) struct Close {
    state: CloseState,
    said_closing: Option<Closing>,
    said_goodbye: bool,
}

impl Close {
    pub(super) fn ended() -> Self {
        Self {
            state: CloseState::Ended,
            ..Self::default()
        }
    }

    /// Neither end has begun to close.
    pub fn is_open(&self) -> bool {
        matches!(self.state, CloseState::Open)
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.state, CloseState::Draining(_))
    }

    pub fn is_lingering(&self) -> bool {
        matches!(self.state, CloseState::Lingering { .. })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, CloseState::Ended)
    }

    pub fn has_said_closing(&self) -> bool {
        self.said_closing.is_some()
    }

    pub fn has_said_goodbye(&self) -> bool {
        self.said_goodbye
    }

    /// Starts to drain, unless that has begun or is too late. With `progress`, the deadline moves
    /// on whenever that reading does.
    pub fn begin(&mut self, now: Time, deadline: Time, progress: Option<u64>) -> bool {
        let begins = matches!(self.state, CloseState::Open | CloseState::HalfClosed);
        if begins {
            self.state = CloseState::Draining(Drain {
                began: now,
                deadline,
                progress,
                last_call: false,
            });
        }
        begins
    }

    /// Ends a drain by `limit` at the latest, whatever the peer does.
    pub fn hurry(&mut self, limit: Time) {
        if let CloseState::Draining(drain) = &mut self.state {
            (drain.deadline, drain.progress) = (drain.deadline.min(limit), None);
        }
    }

    pub fn handle_closing(&mut self) {
        if self.is_open() {
            self.state = CloseState::HalfClosed;
        }
    }

    pub fn handle_goodbye(&mut self, now: Time) {
        let until = now + LINGER;
        self.state = CloseState::Lingering { until };
    }

    /// The next step, if the connection is ready for one. `expected` says that a connection may yet
    /// come, to a peer that is owed a goodbye and perhaps our last acknowledgement.
    pub fn poll_step(&mut self, outlook: &Outlook, expected: bool, failed: bool) -> Option<Step> {
        let acknowledged = self.said_goodbye && outlook.owes_nothing;
        let drain = match self.state {
            CloseState::Draining(drain) => drain,
            CloseState::Lingering { .. } if acknowledged || !outlook.connected => {
                return Some(Step::End);
            }
            _ => return None,
        };
        let alone = !outlook.connected && !expected;
        if acknowledged || (alone && (self.said_goodbye || outlook.is_drained())) {
            return Some(Step::End);
        }
        if !outlook.connected || self.said_goodbye {
            return None;
        }
        // A goodbye waits for the drain, so that one which is lost leaves no message in doubt.
        let leaves = outlook.is_drained() || drain.last_call;
        let closing = Closing {
            finished: !outlook.queued,
            failed,
        };
        let has_news = if leaves {
            failed
        } else {
            outlook.queued || outlook.offered
        };
        // The peer fails its large sends when it hears this, so our fetches must have ended.
        if has_news && !outlook.fetching && self.said_closing.replace(closing) != Some(closing) {
            return Some(Step::SayClosing(closing));
        }
        self.said_goodbye = leaves;
        leaves.then_some(Step::SayGoodbye)
    }

    pub fn handle_timeout(
        &mut self,
        now: Time,
        outlook: &Outlook,
        limits: CloseTimeouts,
    ) -> Timeout {
        let (CloseTimeouts { usual, longest }, mut timeout) = (limits, Timeout::default());
        let drain = match &mut self.state {
            CloseState::Draining(drain) => drain,
            CloseState::Lingering { until } => {
                (timeout.expired, timeout.next) = (*until <= now, Some(*until));
                return timeout;
            }
            _ => return timeout,
        };
        if let Some(progress) = drain.progress.replace(outlook.progress) {
            timeout.patient = true;
            if outlook.delivered {
                (drain.deadline, drain.progress) = (now + usual, None);
            } else if progress != outlook.progress && !self.said_goodbye {
                drain.deadline = now + longest;
            }
        } else {
            drain.progress = None;
        }
        let warn_at = (drain.progress).map(|_| drain.began + usual.min(longest) / 2);
        let span = drain.progress.map_or(usual, |_| longest);
        let last_call = drain.deadline.saturating_sub(LINGER.min(span / 8));
        drain.last_call = last_call <= now;
        timeout.expired = drain.deadline <= now;
        timeout.slow = warn_at.is_some_and(|at| at <= now);
        let times = [warn_at, Some(last_call), Some(drain.deadline)];
        timeout.next = earliest(times.map(|time| time.filter(|time| *time > now)));
        timeout
    }
}
