//! Asks every process at once. Anybody may serve a socket, so neither its time nor its size is trusted.

use std::collections::HashMap;
use std::fmt;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bml_host::Credentials;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    SocketFlags, SocketType,
};

use super::message::{self, Flaw, LONGEST_REPLY, Reply, Request};
use super::name::{self, Socket};
use super::procfs::{self, Halt};

/// Each has a descriptor, and the usual limit on those is 1024.
const MOST_THREADS: usize = 512;
const STACK: usize = 256 << 10;
/// What all of one user's processes may send, so that one user cannot crowd out another.
const BYTES_PER_USER: usize = 256 << 20;
/// How often a process that has not answered is looked at, in case it is stopped.
const LOOK: Duration = Duration::from_millis(200);
/// The pause before trying again, after a server has dropped the connection to make room.
const PAUSE: Duration = Duration::from_millis(10);

/// What came of asking one process.
#[derive(Debug)]
pub struct Answer {
    /// Where it listens.
    pub socket: Socket,
    /// Its number in the caller's PID namespace, if it has one there. This comes from the kernel.
    pub pid: Option<u32>,
    /// Its user, from the kernel too.
    pub uid: Option<u32>,
    /// Never [`Reply::Forbidden`] or [`Reply::Unreadable`]. Its text must be escaped to be shown.
    pub reply: Result<Reply, Silence>,
}

/// Why a process gave no reply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Silence {
    /// It is another user's.
    Forbidden,
    /// A signal or a debugger has stopped it. It does not act on the request when it goes on.
    Stopped,
    /// It did not answer in time.
    Late,
    /// It cannot accept a connection.
    OutOfDescriptors,
    /// It runs a release whose requests differ.
    Version,
    /// What it sent is no reply, or is too long.
    Nonsense,
    /// A system call of the caller's failed.
    Failed(Errno),
}

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Forbidden => "belongs to another user",
            Self::Stopped => "is stopped",
            Self::Late => "did not answer in time",
            Self::OutOfDescriptors => "has no free descriptor to answer with; raise its limit",
            Self::Version => "runs another release of bml; use that release's command",
            Self::Nonsense => "sent something that is no reply",
            Self::Failed(error) => return write!(f, "could not be asked: {error}"),
        })
    }
}

/// Sends the request to all of these, and gives them `timeout` together. The answers are in their
/// order. A process that has ended meanwhile has none.
pub fn ask(sockets: &[Socket], request: &Request, timeout: Duration) -> Vec<Answer> {
    ask_with(sockets, request, None, timeout)
}

/// The same, with a descriptor for each. Whoever serves a socket gets it.
pub fn ask_with(
    sockets: &[Socket],
    request: &Request,
    attachment: Option<BorrowedFd<'_>>,
    timeout: Duration,
) -> Vec<Answer> {
    let round = Round {
        attachment,
        request: message::encode(request),
        deadline: Instant::now() + timeout,
        stopped: OnceLock::new(),
        received: Mutex::default(),
    };
    let answers = Vec::from_iter(sockets.iter().map(|_| OnceLock::new()));
    let next = AtomicUsize::new(0);
    let work = || {
        while let place = next.fetch_add(1, Ordering::Relaxed)
            && let Some(socket) = sockets.get(place)
        {
            answers[place].get_or_init(|| round.ask(*socket));
        }
    };
    std::thread::scope(|scope| {
        let start = || (std::thread::Builder::new().stack_size(STACK)).spawn_scoped(scope, work);
        // If threads run short, those that there are do the rest.
        for _ in 1..sockets.len().min(MOST_THREADS) {
            if next.load(Ordering::Relaxed) >= sockets.len() || start().is_err() {
                break;
            }
        }
        work();
    });
    let answers = answers.into_iter();
    answers.filter_map(|it| it.into_inner()?).collect()
}

struct Round<'a> {
    attachment: Option<BorrowedFd<'a>>,
    request: Vec<u8>,
    deadline: Instant,
    stopped: OnceLock<HashMap<u64, u32>>,
    /// Bytes, by user.
    received: Mutex<HashMap<Option<u32>, usize>>,
}

/// Why one attempt gave no reply.
enum Miss {
    Ended,
    Dropped,
    Silent(Silence),
}

impl From<Silence> for Miss {
    fn from(silence: Silence) -> Self {
        Self::Silent(silence)
    }
}

impl From<Errno> for Miss {
    fn from(error: Errno) -> Self {
        Self::Silent(Silence::Failed(error))
    }
}

impl Round<'_> {
    fn ask(&self, socket: Socket) -> Option<Answer> {
        let mut answer = Answer {
            socket,
            pid: None,
            uid: None,
            reply: Err(Silence::Late),
        };
        answer.reply = loop {
            match self.attempt(&mut answer) {
                Ok(Reply::Forbidden) => break Err(Silence::Forbidden),
                Ok(Reply::Unreadable) => break Err(Silence::Version),
                Ok(reply) => break Ok(reply),
                Err(Miss::Ended) => return None,
                Err(Miss::Silent(silence)) => break Err(silence),
                Err(Miss::Dropped) if self.left().is_err() => break Err(Silence::Late),
                Err(Miss::Dropped) => std::thread::sleep(PAUSE),
            }
        };
        Some(answer)
    }

    fn left(&self) -> Result<Duration, Silence> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        Some(left).filter(|it| !it.is_zero()).ok_or(Silence::Late)
    }

    fn attempt(&self, answer: &mut Answer) -> Result<Reply, Miss> {
        let stream = self.connect(answer)?;
        let server = Credentials::of_peer(&stream)?;
        (answer.pid, answer.uid) = (server.pid, Some(server.uid));
        // A server that began as root may have become our user since. It knows.
        if !server.is_own_user_or_root() && !rustix::process::geteuid().is_root() {
            return Err(Silence::Forbidden.into());
        }
        if answer.pid.and_then(procfs::halt) == Some(Halt::Signal) {
            return Err(Silence::Stopped.into());
        }
        // If this fails, the server may still have said why.
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extras = SendAncillaryBuffer::new(&mut space);
        if self.attachment.is_some() {
            extras.push(SendAncillaryMessage::ScmRights(self.attachment.as_slice()));
        }
        net::sendmsg(&stream, &[IoSlice::new(&self.request)], &mut extras, flags).ok();
        self.receive(&stream, answer)
    }

    fn connect(&self, answer: &mut Answer) -> Result<OwnedFd, Miss> {
        let address = name::address(answer.socket.number).map_err(|_| Errno::INVAL)?;
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let stream = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        let mut patience = Duration::from_millis(1);
        loop {
            set_socket_timeout(&stream, Timeout::Send, Some(patience))?;
            match net::connect(&stream, &address) {
                Ok(()) => return Ok(stream),
                Err(Errno::CONNREFUSED | Errno::PROTOTYPE) => return Err(Miss::Ended),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            // Its queue is full, as that of a stopped process is once it has been asked often.
            let stopped = self.stopped.get_or_init(procfs::stopped_by_socket);
            if let Some(&pid) = stopped.get(&answer.socket.inode) {
                (answer.pid, answer.uid) = (Some(pid), procfs::user(pid));
                return Err(Silence::Stopped.into());
            }
            patience = self.left()?;
        }
    }

    fn receive(&self, stream: &OwnedFd, answer: &Answer) -> Result<Reply, Miss> {
        let (mut bytes, mut room) = (Vec::new(), vec![0; 64 << 10]);
        loop {
            match net::recv(stream, &mut room[..], RecvFlags::DONTWAIT) {
                Ok((0, _)) | Err(Errno::CONNRESET) => return Err(Miss::Dropped),
                Ok((len, _)) => {
                    self.charge(answer.uid, len)?;
                    bytes.extend(&room[..len]);
                }
                Err(Errno::AGAIN) => self.wait(stream, answer.pid)?,
                Err(error) => return Err(error.into()),
            }
            match message::decode(&bytes, LONGEST_REPLY) {
                Ok(None) => {}
                Ok(Some(reply)) => return Ok(reply),
                Err(Flaw::Version) => return Err(Silence::Version.into()),
                Err(Flaw::Malformed) => return Err(Silence::Nonsense.into()),
            }
        }
    }

    fn charge(&self, uid: Option<u32>, len: usize) -> Result<(), Silence> {
        let mut received = self.received.lock();
        let total = received.entry(uid).or_default();
        *total += len;
        (*total <= BYTES_PER_USER)
            .then_some(())
            .ok_or(Silence::Nonsense)
    }

    fn wait(&self, stream: &OwnedFd, pid: Option<u32>) -> Result<(), Silence> {
        let explain = |late| match pid.is_some_and(procfs::is_out_of_descriptors) {
            true => Silence::OutOfDescriptors,
            false => late,
        };
        let time = Timespec::try_from(self.left().map_err(explain)?.min(LOOK)).unwrap_or_default();
        let is_quiet = poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&time)) == Ok(0);
        match is_quiet && pid.and_then(procfs::halt).is_some() {
            true => Err(Silence::Stopped),
            false => Ok(()),
        }
    }
}
