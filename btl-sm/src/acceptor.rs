//! The listening socket, and the pending connections that have not sent their hello yet.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use bml_host::Descriptor;
use btl_core::{EndpointId, Fault, Greeting};
use rustix::io::Errno;

use crate::message::{Introduction, Message};
use crate::poller::{Poller, Token};
use crate::socket::{self, Received};
use crate::sys::PeerProcess;

const MAX_PENDING: usize = 64;
const HELLO_DEADLINE: Duration = Duration::from_secs(2);
/// How long the listener is ignored after `accept` fails. It would otherwise stay readable.
const PAUSE: Duration = Duration::from_millis(100);
/// By this many failures in a row, bml has closed any standby that could make room.
const FAILURES_TO_WARN: u32 = 3;

/// A socket that has sent its hello, and what came with that.
pub(crate) struct Caller {
    pub(crate) socket: Descriptor,
    pub(crate) process: PeerProcess,
    pub(crate) introduction: Introduction,
    pub(crate) greeting: Greeting,
    pub(crate) files: Vec<Descriptor>,
}

/// The outcome of [`Acceptor::accept`].
pub(crate) enum Accepted {
    Caller(Caller),
    /// A socket was taken, but is pending or was turned away.
    NoCallerYet,
    /// No socket can be taken now.
    Nothing,
    OutOfDescriptors,
}

struct PendingConnection {
    socket: Descriptor,
    process: PeerProcess,
    deadline: Instant,
}

pub(crate) struct Acceptor {
    listener: Descriptor,
    /// Oldest first.
    pending: VecDeque<PendingConnection>,
    paused_until: Option<Instant>,
    failures: u32,
    warned: bool,
}

impl Acceptor {
    pub(crate) fn open(endpoint: EndpointId, poller: &Poller) -> Result<Self, Fault> {
        let listener = socket::listen(endpoint)?;
        poller.add(&listener, Token::Listener)?;
        Ok(Self {
            listener,
            pending: VecDeque::new(),
            paused_until: None,
            failures: 0,
            warned: false,
        })
    }

    pub(crate) fn close(&self) {
        socket::hang_up(&self.listener);
    }

    /// Takes one socket from the listener. `first` says that epoll has just shown one to be there.
    pub(crate) fn accept(&mut self, poller: &Poller, first: bool, now: Instant) -> Accepted {
        let socket = match socket::accept(&self.listener) {
            Ok(socket) => socket,
            Err(Errno::AGAIN) => return Accepted::Nothing,
            Err(Errno::INTR | Errno::CONNABORTED) => return Accepted::NoCallerYet,
            // Linux looks for a descriptor before it looks for a connection.
            Err(Errno::MFILE) if !first => return Accepted::Nothing,
            Err(error) => return self.pause(poller, ("accept", error), now),
        };
        let Ok(process) = PeerProcess::of_same_user(socket.as_fd()) else {
            return Accepted::NoCallerYet;
        };
        let pending = PendingConnection {
            socket,
            process,
            deadline: now + HELLO_DEADLINE,
        };
        // The hello has nearly always come already, so the socket need not join the epoll set.
        let received = socket::receive(&pending.socket);
        if !matches!(received, Received::Nothing) {
            return self.identify(poller, pending, received, now);
        }
        let token = Token::Pending(pending.socket.as_raw_fd());
        if poller.add(&pending.socket, token).is_ok() {
            self.pending.push_back(pending);
        }
        if self.pending.len() > MAX_PENDING {
            self.dismiss_oldest(poller);
        }
        Accepted::NoCallerYet
    }

    fn pause(&mut self, poller: &Poller, (call, error): (&str, Errno), now: Instant) -> Accepted {
        self.failures = self.failures.saturating_add(1);
        if self.failures >= FAILURES_TO_WARN {
            self.warn(&Fault::call(call, error));
        }
        poller.remove(&self.listener);
        self.paused_until = Some(now + PAUSE);
        match error {
            Errno::MFILE => Accepted::OutOfDescriptors,
            _ => Accepted::Nothing,
        }
    }

    /// Reads from the pending connection whose socket is `fd`.
    pub(crate) fn read_pending(
        &mut self,
        poller: &Poller,
        fd: RawFd,
        now: Instant,
    ) -> Option<Accepted> {
        let at = (self.pending.iter()).position(|pending| pending.socket.as_raw_fd() == fd)?;
        let received = socket::receive(&self.pending[at].socket);
        if matches!(received, Received::Nothing) {
            return None;
        }
        let pending = self.pending.remove(at)?;
        poller.remove(&pending.socket);
        Some(self.identify(poller, pending, received, now))
    }

    /// Closes the socket unless the first thing that it sent is a whole hello.
    fn identify(
        &mut self,
        poller: &Poller,
        pending: PendingConnection,
        received: Received,
        now: Instant,
    ) -> Accepted {
        let outcome = match received {
            Received::Message(Message::Hello(introduction, greeting), files) => {
                self.failures = 0;
                return Accepted::Caller(Caller {
                    socket: pending.socket,
                    process: pending.process,
                    introduction,
                    greeting,
                    files,
                });
            }
            // Its socket took the last descriptor, and left none for the files that came with it.
            Received::Stripped(Message::Hello(..)) => {
                self.pause(poller, ("recvmsg", Errno::MFILE), now)
            }
            _ => Accepted::NoCallerYet,
        };
        socket::hang_up(&pending.socket);
        outcome
    }

    /// When [`handle_timeout`](Self::handle_timeout) next has work.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let oldest = self.pending.front().map(|pending| pending.deadline);
        oldest.into_iter().chain(self.paused_until).min()
    }

    pub(crate) fn handle_timeout(&mut self, poller: &Poller, now: Instant) {
        while (self.pending.front()).is_some_and(|oldest| oldest.deadline <= now) {
            self.dismiss_oldest(poller);
        }
        if self.paused_until.is_some_and(|until| until <= now) {
            let resumed = poller.add(&self.listener, Token::Listener).is_ok();
            self.paused_until = (!resumed).then(|| now + PAUSE);
        }
    }

    fn dismiss_oldest(&mut self, poller: &Poller) {
        if let Some(oldest) = self.pending.pop_front() {
            poller.remove(&oldest.socket);
            socket::hang_up(&oldest.socket);
        }
    }

    /// There is no connection to report this on, so it is logged, once.
    fn warn(&mut self, fault: &Fault) {
        if !std::mem::replace(&mut self.warned, true) {
            bml_host::log_later!(WARN, "sm cannot take a connection: {fault}");
        }
    }
}
