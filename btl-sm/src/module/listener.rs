//! The listening socket, and the callers that have not yet said who they are.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use bml_host::Descriptor;
use btl_core::{EndpointId, Event, Fault, Greeting};
use rustix::io::Errno;

use super::{Poller, SmModule, conn_of};
use crate::link::{Link, Peer, Stage, attach_segment};
use crate::message::{Introduction, Message};
use crate::socket::{self, Received};
use crate::sys::Process;

pub(super) const LISTENER_TOKEN: u64 = u64::MAX;
/// A stranger's token is this plus its descriptor.
pub(super) const STRANGER_TOKEN: u64 = 1 << 32;

const MAX_STRANGERS: usize = 64;
const HELLO_DEADLINE: Duration = Duration::from_secs(2);
/// How long the listener is ignored after `accept` fails. It would otherwise stay readable.
const PAUSE: Duration = Duration::from_millis(100);
/// By this many failures in a row, bml has closed any standby that could make room.
const FAILURES_TO_WARN: u32 = 3;
const ACCEPTS_PER_POLL: usize = 256;

struct Stranger {
    socket: Descriptor,
    process: Process,
    deadline: Instant,
}

impl Stranger {
    fn token(&self) -> u64 {
        STRANGER_TOKEN + self.socket.as_raw_fd() as u64
    }

    fn dismiss(self, poller: &Poller) {
        poller.remove(&self.socket);
        socket::hang_up(&self.socket);
    }
}

pub(super) struct Listener {
    socket: Descriptor,
    /// Oldest first.
    strangers: VecDeque<Stranger>,
    paused_until: Option<Instant>,
    failures: u32,
    warned: bool,
}

impl Listener {
    pub(super) fn open(endpoint: EndpointId, poller: &Poller) -> Result<Self, Fault> {
        let socket = socket::listen(endpoint)?;
        poller.add(&socket, LISTENER_TOKEN)?;
        Ok(Self {
            socket,
            strangers: VecDeque::new(),
            paused_until: None,
            failures: 0,
            warned: false,
        })
    }

    pub(super) fn close(&self) {
        socket::hang_up(&self.socket);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let stranger = self.strangers.front().map(|stranger| stranger.deadline);
        stranger.into_iter().chain(self.paused_until).min()
    }

    pub(super) fn expire(&mut self, poller: &Poller, now: Instant) {
        while self
            .strangers
            .front()
            .is_some_and(|oldest| oldest.deadline <= now)
        {
            self.dismiss_oldest(poller);
        }
        if self.paused_until.is_some_and(|until| until <= now) {
            let resumed = poller.add(&self.socket, LISTENER_TOKEN).is_ok();
            self.paused_until = (!resumed).then(|| now + PAUSE);
        }
    }

    fn dismiss_oldest(&mut self, poller: &Poller) {
        if let Some(oldest) = self.strangers.pop_front() {
            oldest.dismiss(poller);
        }
    }

    /// There is no connection to report this on, so it is logged, once.
    fn warn(&mut self, fault: &Fault) {
        if !std::mem::replace(&mut self.warned, true) {
            bml_host::log_later!(WARN, "sm cannot take a connection: {fault}");
        }
    }
}

impl SmModule {
    pub(super) fn accept_callers(&mut self, now: Instant) {
        for tried in 0..ACCEPTS_PER_POLL {
            let socket = match socket::accept(&self.listener.socket) {
                Ok(socket) => socket,
                Err(Errno::AGAIN) => return,
                Err(Errno::INTR | Errno::CONNABORTED) => continue,
                // Linux looks for a descriptor before it looks for a connection.
                Err(Errno::MFILE) if tried > 0 => return,
                Err(error) => {
                    if error == Errno::MFILE {
                        self.events.push_back(Event::Exhausted);
                    }
                    self.listener.failures = self.listener.failures.saturating_add(1);
                    if self.listener.failures >= FAILURES_TO_WARN {
                        self.listener.warn(&Fault::call("accept", error));
                    }
                    self.poller.remove(&self.listener.socket);
                    self.listener.paused_until = Some(now + PAUSE);
                    return;
                }
            };
            self.listener.failures = 0;
            let Ok(process) = Process::of_same_user(socket.as_fd()) else {
                continue;
            };
            let stranger = Stranger {
                socket,
                process,
                deadline: now + HELLO_DEADLINE,
            };
            let token = stranger.token();
            if self.poller.add(&stranger.socket, token).is_ok() {
                self.listener.strangers.push_back(stranger);
                self.hear_stranger(token);
            }
            if self.listener.strangers.len() > MAX_STRANGERS {
                self.listener.dismiss_oldest(&self.poller);
            }
        }
    }

    pub(super) fn hear_stranger(&mut self, token: u64) {
        let strangers = &mut self.listener.strangers;
        let Some(at) = strangers.iter().position(|other| other.token() == token) else {
            return;
        };
        let received = socket::receive(&strangers[at].socket);
        if matches!(received, Received::Nothing) {
            return;
        }
        let Some(stranger) = strangers.remove(at) else {
            return;
        };
        match received {
            Received::Message(Message::Hello(introduction, greeting), files) => {
                self.poller.remove(&stranger.socket);
                if let Err(fault) = self.offer(stranger, introduction, greeting, &files) {
                    bml_host::log_later!(DEBUG, "sm turned a caller away: {fault}");
                }
            }
            Received::Stripped(Message::Hello(..)) => {
                self.listener.warn(&Fault::call("recvmsg", Errno::MFILE));
                stranger.dismiss(&self.poller);
            }
            _ => stranger.dismiss(&self.poller),
        }
    }

    fn offer(
        &mut self,
        caller: Stranger,
        introduction: Introduction,
        greeting: Greeting,
        files: &[Descriptor],
    ) -> Result<(), Fault> {
        let [page, segment] = files else {
            return Err(Fault::failed("its hello came without memory"));
        };
        let peer = Peer::attach(page, introduction)?;
        let (incoming, outgoing) = attach_segment(segment.as_fd())?;
        let mut link = Link::new(
            Stage::Offered,
            caller.socket,
            caller.process,
            outgoing,
            incoming,
        );
        link.peer = Some(peer);
        let conn = conn_of(self.insert(link)?);
        self.events.push_back(Event::Incoming {
            conn,
            greeting,
            return_address: None,
        });
        Ok(())
    }
}
