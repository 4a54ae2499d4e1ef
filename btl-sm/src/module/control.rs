//! What happens on a link's socket: the handshake, knocks, loans and the end.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use bml_host::Descriptor;
use btl_core::{Dial, Event, Extent, Fault, FaultKind, RemoteKey};
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;

use super::listener::{LISTENER_TOKEN, STRANGER_TOKEN};
use super::{SmModule, conn_of};
use crate::link::{Link, Peer, Stage, attach_segment};
use crate::loans::MAX_ASKED;
use crate::message::{Introduction, Message};
use crate::socket::{self, Received};
use crate::sys::{Liveness, Process, has_exited, sealed_file};

const SOCKETS_PER_POLL: usize = 256;
const MESSAGES_PER_POLL: usize = 256;
/// How long a process whose socket has closed is given to finish dying.
const EXIT_DEADLINE: Duration = Duration::from_secs(1);

pub(super) fn exited() -> Fault {
    Fault::new(FaultKind::ProcessExited, "the peer process has exited")
}

pub(super) fn vanished() -> Fault {
    Fault::failed("the peer's socket closed without notice")
}

fn rejected() -> Fault {
    Fault::new(
        FaultKind::Rejected,
        "the peer did not accept the connection",
    )
}

impl SmModule {
    pub(super) fn dial(&mut self, dial: Dial<'_>) -> Result<usize, Fault> {
        let segment = sealed_file("bml-sm-rings", 2 * self.settings.region)?;
        let (outgoing, incoming) = attach_segment(segment.as_fd())?;
        let socket = socket::connect(dial.endpoint)?;
        let process = Process::of_same_user(socket.as_fd())?;
        let stage = Stage::Greeting(dial.greeting, segment);
        let index = self.insert(Link::new(stage, socket, process, outgoing, incoming))?;
        self.introduce(index);
        Ok(index)
    }

    /// Sends the hello or the welcome that a link owes, if it owes one.
    pub(super) fn introduce(&mut self, index: usize) {
        let introduction = Introduction {
            conn: index as u32,
            address: self.bell.0.address(),
        };
        let (link, page) = (&mut self.links[index], self.page.as_fd());
        let sent = match &link.stage {
            Stage::Greeting(greeting, segment) => {
                let hello = Message::Hello(introduction, *greeting);
                socket::send(&link.socket, hello, &[page, segment.as_fd()])
            }
            Stage::Welcoming => socket::send(&link.socket, Message::Welcome(introduction), &[page]),
            _ => return,
        };
        match sent {
            Ok(()) if matches!(link.stage, Stage::Welcoming) => self.establish(index),
            Ok(()) => link.stage = Stage::Dialled,
            // A user may have only `ulimit -n` descriptors in flight across all its processes,
            // which a large job exceeds for a moment when every rank dials at once.
            Err(Errno::TOOMANYREFS | Errno::AGAIN | Errno::INTR) => self.upkeep.revisit(index),
            Err(Errno::PIPE | Errno::CONNRESET) => self.fail(index, rejected()),
            Err(error) => self.fail(index, Fault::call("sendmsg", error)),
        }
    }

    fn establish(&mut self, index: usize) {
        self.links[index].stage = Stage::Open;
        self.watch(index);
        self.events.push_back(Event::Connected(conn_of(index)));
    }

    pub(super) fn poll_sockets(&mut self, now: Instant) {
        let mut space = [MaybeUninit::uninit(); SOCKETS_PER_POLL];
        let at_once = Some(&Timespec::default());
        let Ok((ready, _)) = epoll::wait(&self.poller.0, &mut space, at_once) else {
            return;
        };
        for event in ready {
            match { event.data }.u64() {
                LISTENER_TOKEN => self.accept_callers(now),
                token @ STRANGER_TOKEN.. => self.hear_stranger(token),
                token => self.hear(token as usize, now),
            }
        }
    }

    fn hear(&mut self, index: usize, now: Instant) {
        for _ in 0..MESSAGES_PER_POLL {
            let Some(link) = self.links.get(index) else {
                return;
            };
            let received = match &link.stage {
                Stage::Vanished(handle, _) if has_exited(handle) => {
                    return self.drain(index, exited());
                }
                Stage::Vanished(..) | Stage::Draining(_) | Stage::Broken => return,
                Stage::Open if !link.reader.loans.awaits_answer() => {
                    socket::receive_plain(&link.socket)
                }
                _ => socket::receive(&link.socket),
            };
            match (received, &link.stage) {
                (Received::Nothing, _) => return,
                (Received::Closed, Stage::Open) => self.hung_up(index, now),
                (Received::Closed, Stage::Greeting(..) | Stage::Dialled) => {
                    self.fail(index, rejected());
                }
                (Received::Closed, _) => self.fail(index, Fault::failed("the caller gave up")),
                (Received::Message(Message::Welcome(introduction), files), Stage::Dialled) => {
                    self.welcomed(index, introduction, &files);
                }
                (Received::Stripped(Message::Welcome(_)), Stage::Dialled) => {
                    self.fail(index, Fault::call("recvmsg", Errno::MFILE));
                }
                (Received::Message(Message::Knock, _), Stage::Open) => self.knocked(index),
                (Received::Message(Message::Borrow(key), _), Stage::Open)
                    if link.owed.len() < MAX_ASKED =>
                {
                    self.asked(index, key)
                }
                (Received::Message(Message::Lend(key, offset), files), Stage::Open) => {
                    self.lent(index, &key, files.first(), offset);
                }
                (Received::Stripped(Message::Lend(key, offset)), Stage::Open) => {
                    self.lent(index, &key, None, offset)
                }
                _ => self.fail(index, Fault::failed("the peer broke the sm protocol")),
            }
        }
    }

    fn welcomed(&mut self, index: usize, introduction: Introduction, files: &[Descriptor]) {
        let peer = match files {
            [page] => Peer::attach(page, introduction),
            _ => Err(Fault::failed("the peer's welcome came without memory")),
        };
        match peer {
            Ok(peer) => {
                self.links[index].peer = Some(peer);
                self.establish(index);
            }
            Err(fault) => self.fail(index, fault),
        }
    }

    fn knocked(&mut self, index: usize) {
        let link = &mut self.links[index];
        if let Some(peer) = &link.peer {
            link.reader.loans.return_withdrawn(peer.page());
        }
        self.watch(index);
    }

    fn asked(&mut self, index: usize, key: RemoteKey) {
        let owed = &mut self.links[index].owed;
        owed.push(key);
        if owed.len() == 1 {
            self.lend(index);
        }
    }

    /// Answers the peer's requests. A read may be waiting for each, so none can just be dropped.
    pub(super) fn lend(&mut self, index: usize) {
        let link = &mut self.links[index];
        while let Some(&key) = link.owed.last() {
            let extent = self.regions.lend(&key, index);
            let answer = Message::Lend(key, extent.map_or(0, Extent::offset));
            let sent = match socket::send(&link.socket, answer, extent.map(Extent::file).as_slice())
            {
                Err(error) if error != Errno::AGAIN => socket::send(&link.socket, answer, &[]),
                sent => sent,
            };
            match sent {
                Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => link.owed.pop(),
                // Knocks fill the socket of a peer that is slow or stopped.
                Err(Errno::AGAIN | Errno::INTR) => return self.upkeep.revisit(index),
                Err(error) => return self.drain(index, Fault::call("sendmsg", error)),
            };
        }
    }

    fn lent(&mut self, index: usize, key: &RemoteKey, file: Option<&Descriptor>, offset: u64) {
        let link = &mut self.links[index];
        let Some(peer) = &link.peer else { return };
        for read in link.reader.lent(key, file, offset, peer) {
            self.start_read(index, read);
        }
    }

    fn hung_up(&mut self, index: usize, now: Instant) {
        let link = &mut self.links[index];
        if link.incoming.was_closed() {
            return self.drain(index, Fault::failed("the peer closed the connection"));
        }
        match link.process.liveness(link.socket.as_fd()) {
            Liveness::Exited => self.drain(index, exited()),
            Liveness::Running(handle) if self.poller.add(&handle, index as u64).is_ok() => {
                self.poller.remove(&link.socket);
                link.stage = Stage::Vanished(handle, now + EXIT_DEADLINE);
                self.upkeep.revisit(index);
                self.watch(index);
            }
            Liveness::Running(_) | Liveness::Unknown => self.drain(index, vanished()),
        }
    }

    /// Reports a link as broken after the frames that its incoming ring holds.
    pub(super) fn drain(&mut self, index: usize, fault: Fault) {
        let link = &mut self.links[index];
        self.poller.forget(link);
        link.stage = Stage::Draining(fault);
        self.watch(index);
    }
}
