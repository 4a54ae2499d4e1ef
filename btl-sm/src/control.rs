//! A connection's socket, and what happens on it: the handshake, knocks, loans and the end.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use bml_host::{Descriptor, Uncancellable};
use btl_core::{Dial, Extent, Fault, FaultKind, Greeting, Read, RemoteKey};
use rustix::io::Errno;

use crate::loans::MAX_ASKED;
use crate::message::{Introduction, Message};
use crate::page::{OwnPage, PeerPage};
use crate::poller::{Poller, Token};
use crate::reader::{ReadOutcome, Reader};
use crate::regions::Regions;
use crate::socket::{self, Received};
use crate::sys::{Liveness, PeerProcess, has_exited};

/// How long a process whose socket has closed is given to finish dying.
const EXIT_DEADLINE: Duration = Duration::from_secs(1);

/// What the module must do after something happened on the socket.
#[must_use]
pub(crate) enum Action {
    Nothing,
    /// Report that the connection is open.
    Open,
    /// Look at the rings, since the peer has knocked.
    Watch,
    /// Call [`Control::retry`] shortly.
    Retry,
    /// Start again the reads that waited for a loan.
    Restart(Vec<Read>),
    /// The socket has closed. Call [`Control::explain_hang_up`].
    HungUp,
    /// Stop sending, and call [`Control::retry`] until the peer's fate is known.
    AwaitExit,
    /// Deliver what the incoming ring holds, and then report the connection as broken.
    Drain(Fault),
    /// Report it as broken at once.
    Fail(Fault),
}

enum SocketState {
    /// Dialled. It holds the file of the rings until that has been sent.
    SendingHello(Greeting, Descriptor),
    AwaitingWelcome,
    /// Reported as incoming, and not yet accepted.
    Incoming,
    SendingWelcome,
    Open,
    /// The socket closed unannounced. A dying process loses its descriptors a moment before the
    /// kernel calls it dead, so its pidfd is watched until the deadline.
    AwaitingExit(Descriptor, Instant),
    /// Nothing of it is in the epoll set any more.
    Ended,
}

pub(crate) struct Control {
    conn: u32,
    state: SocketState,
    socket: Descriptor,
    process: PeerProcess,
    page: Option<PeerPage>,
    reader: Reader,
    /// The loans that the peer has asked for, whose answers wait for room in the socket.
    owed: Vec<RemoteKey>,
}

fn exited() -> Fault {
    Fault::new(FaultKind::ProcessExited, "the peer process has exited")
}

fn vanished() -> Fault {
    Fault::failed("the peer's socket closed without notice")
}

fn rejected() -> Fault {
    let what = "the peer did not accept the connection";
    Fault::new(FaultKind::Rejected, what)
}

impl Control {
    /// Connects. [`introduce`](Self::introduce) then passes the file of the `rings` to the peer.
    pub(crate) fn dial(
        conn: u32,
        dial: Dial<'_>,
        rings: Descriptor,
        poller: &Poller,
    ) -> Result<Self, Fault> {
        let socket = socket::connect(dial.endpoint)?;
        let process = PeerProcess::of_same_user(socket.as_fd())?;
        let state = SocketState::SendingHello(dial.greeting, rings);
        Self::new(conn, state, socket, process, None, poller)
    }

    pub(crate) fn incoming(
        conn: u32,
        socket: Descriptor,
        process: PeerProcess,
        page: PeerPage,
        poller: &Poller,
    ) -> Result<Self, Fault> {
        let state = SocketState::Incoming;
        Self::new(conn, state, socket, process, Some(page), poller)
    }

    fn new(
        conn: u32,
        state: SocketState,
        socket: Descriptor,
        process: PeerProcess,
        page: Option<PeerPage>,
        poller: &Poller,
    ) -> Result<Self, Fault> {
        poller.add(&socket, Token::Connection(conn))?;
        Ok(Self {
            conn,
            state,
            socket,
            process,
            page,
            reader: Reader::default(),
            owed: Vec::new(),
        })
    }

    pub(crate) fn accept(&mut self, own: &OwnPage) -> Action {
        if !matches!(self.state, SocketState::Incoming) {
            return Action::Nothing;
        }
        self.state = SocketState::SendingWelcome;
        self.introduce(own)
    }

    /// Sends the hello or the welcome, if one is owed.
    pub(crate) fn introduce(&mut self, own: &OwnPage) -> Action {
        let introduction = own.introduction(self.conn);
        let sent = match &self.state {
            SocketState::SendingHello(greeting, rings) => {
                let hello = Message::Hello(introduction, *greeting);
                socket::send(&self.socket, hello, &[own.file(), rings.as_fd()])
            }
            SocketState::SendingWelcome => {
                socket::send(&self.socket, Message::Welcome(introduction), &[own.file()])
            }
            _ => return Action::Nothing,
        };
        match sent {
            Ok(()) if matches!(self.state, SocketState::SendingWelcome) => {
                self.state = SocketState::Open;
                Action::Open
            }
            Ok(()) => {
                self.state = SocketState::AwaitingWelcome;
                Action::Nothing
            }
            // A user may have only `ulimit -n` descriptors in flight across all its processes,
            // which a large job exceeds for a moment when every rank dials at once.
            Err(Errno::TOOMANYREFS | Errno::AGAIN | Errno::INTR) => Action::Retry,
            Err(Errno::PIPE | Errno::CONNRESET) => Action::Fail(rejected()),
            Err(error) => Action::Fail(Fault::call("sendmsg", error)),
        }
    }

    /// Takes up whatever asked for [`Action::Retry`] or [`Action::AwaitExit`].
    pub(crate) fn retry(&mut self, own: &OwnPage, regions: &mut Regions, now: Instant) -> Action {
        match self.state {
            SocketState::AwaitingExit(_, deadline) if deadline <= now => Action::Drain(vanished()),
            SocketState::AwaitingExit(..) => Action::Retry,
            SocketState::Open => self.lend(regions),
            _ => self.introduce(own),
        }
    }

    /// Handles one message. `None` if there is none.
    pub(crate) fn receive(&mut self, regions: &mut Regions) -> Option<Action> {
        use SocketState::{AwaitingExit, AwaitingWelcome, Ended, Open, SendingHello};
        let received = match &self.state {
            AwaitingExit(handle, _) => return has_exited(handle).then(|| Action::Drain(exited())),
            Ended => return None,
            Open if !self.reader.awaits_file() => socket::receive_plain(&self.socket),
            _ => socket::receive(&self.socket),
        };
        Some(match (received, &self.state) {
            (Received::Nothing, _) => return None,
            (Received::Closed, Open) => Action::HungUp,
            (Received::Closed, SendingHello(..) | AwaitingWelcome) => Action::Fail(rejected()),
            (Received::Closed, _) => Action::Fail(Fault::failed("the caller gave up")),
            (Received::Message(Message::Welcome(introduction), files), AwaitingWelcome) => {
                self.welcomed(introduction, &files)
            }
            (Received::Stripped(Message::Welcome(_)), AwaitingWelcome) => {
                Action::Fail(Fault::call("recvmsg", Errno::MFILE))
            }
            (Received::Message(Message::Knock, _), Open) => {
                if let Some(page) = &self.page {
                    self.reader.return_withdrawn(page);
                }
                Action::Watch
            }
            (Received::Message(Message::Borrow(key), _), Open) if self.owed.len() < MAX_ASKED => {
                self.owed.push(key);
                match self.owed.len() {
                    1 => self.lend(regions),
                    // The earlier ones are waiting for a retry, which answers this one too.
                    _ => Action::Nothing,
                }
            }
            (Received::Message(Message::Lend(key, offset), files), Open) => {
                self.lent(&key, files.first(), offset)
            }
            (Received::Stripped(Message::Lend(key, offset)), Open) => self.lent(&key, None, offset),
            _ => Action::Fail(Fault::failed("the peer broke the sm protocol")),
        })
    }

    fn welcomed(&mut self, introduction: Introduction, files: &[Descriptor]) -> Action {
        let [file] = files else {
            return Action::Fail(Fault::failed("the peer's welcome came without memory"));
        };
        match PeerPage::attach(file, introduction) {
            Ok(page) => {
                self.page = Some(page);
                self.state = SocketState::Open;
                Action::Open
            }
            Err(fault) => Action::Fail(fault),
        }
    }

    /// Answers the peer's requests. A read may be waiting for each, so none can just be dropped.
    fn lend(&mut self, regions: &mut Regions) -> Action {
        while let Some(&key) = self.owed.last() {
            let extent = regions.lend(&key, self.conn as usize);
            let answer = Message::Lend(key, extent.map_or(0, Extent::offset));
            let file = extent.map(Extent::file);
            let sent = match socket::send(&self.socket, answer, file.as_slice()) {
                Err(error) if error != Errno::AGAIN => socket::send(&self.socket, answer, &[]),
                sent => sent,
            };
            match sent {
                Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => self.owed.pop(),
                // Knocks fill the socket of a peer that is slow or stopped.
                Err(Errno::AGAIN | Errno::INTR) => return Action::Retry,
                Err(error) => return Action::Drain(Fault::call("sendmsg", error)),
            };
        }
        Action::Nothing
    }

    fn lent(&mut self, key: &RemoteKey, file: Option<&Descriptor>, offset: u64) -> Action {
        match &self.page {
            Some(page) => Action::Restart(self.reader.lent(key, file, offset, page)),
            None => Action::Nothing,
        }
    }

    /// Copies from the peer's memory.
    pub(crate) fn read(&mut self, read: Read) -> ReadOutcome {
        match &self.page {
            Some(page) => self.reader.read(read, page, self.process, &self.socket),
            None => ReadOutcome::Refused,
        }
    }

    pub(crate) fn warn_if_attach_is_denied(&self) {
        self.reader.warn_if_denied();
    }

    /// Finds out why the socket closed. `announced` says that the peer closed its ring first.
    pub(crate) fn explain_hang_up(
        &mut self,
        announced: bool,
        poller: &Poller,
        now: Instant,
    ) -> Action {
        if announced {
            return Action::Drain(Fault::failed("the peer closed the connection"));
        }
        let token = Token::Connection(self.conn);
        match self.process.liveness(self.socket.as_fd()) {
            Liveness::Exited => Action::Drain(exited()),
            Liveness::Running(handle) if poller.add(&handle, token).is_ok() => {
                poller.remove(&self.socket);
                self.state = SocketState::AwaitingExit(handle, now + EXIT_DEADLINE);
                Action::AwaitExit
            }
            Liveness::Running(_) | Liveness::Unknown => Action::Drain(vanished()),
        }
    }

    /// A dead peer's socket stays open in a child that was made without the fork handlers, so the
    /// kernel is asked about the process too, now and then.
    pub(crate) fn check_process(&self) -> Action {
        match self.process.liveness(self.socket.as_fd()) {
            Liveness::Exited => Action::Drain(exited()),
            Liveness::Running(_) | Liveness::Unknown => Action::Nothing,
        }
    }

    /// Draws the peer's attention to this connection.
    #[cold]
    pub(crate) fn alert(&self) {
        if self.page.as_ref().is_some_and(PeerPage::ring) {
            self.knock();
        }
    }

    /// Makes the peer's descriptor readable.
    pub(crate) fn knock(&self) {
        // It is the one cancellation point of a send, whose callers rely on this.
        let _uncancellable = Uncancellable::now();
        // A full socket is readable at the far end already, and a closed one is found by polling.
        let _ = socket::send(&self.socket, Message::Knock, &[]);
    }

    /// Takes no more notice of the socket.
    pub(crate) fn end(&mut self, poller: &Poller) {
        match std::mem::replace(&mut self.state, SocketState::Ended) {
            SocketState::AwaitingExit(handle, _) => poller.remove(&handle),
            SocketState::Ended => {}
            _ => poller.remove(&self.socket),
        }
    }

    /// Shows the peer that the connection is over, and unmaps what it has lent.
    pub(crate) fn hang_up(&mut self) {
        socket::hang_up(&self.socket);
        self.reader = Reader::default();
    }
}
