//! Asks every process at once. Anybody may serve a socket, so neither its time nor its size is trusted.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock, mpsc};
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
use rustix::process::{Uid, geteuid};
use rustix::thread::set_thread_res_uid;

use super::message::{self, Flaw, LONGEST_REPLY, Reply, Request};
use super::name::{self, Socket};
use super::procfs::{self, Halt};

/// Each has a descriptor, and the usual limit on those is 1024.
const MOST_THREADS: usize = 512;
const STACK: usize = 256 << 10;
/// What all of one user's processes may send, and its decoded form take, so that one user cannot
/// crowd out another.
const BYTES_PER_USER: usize = 1 << 30;
/// How long the threads have beyond the deadline, to say why they had no reply.
const GRACE: Duration = Duration::from_secs(1);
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
            Self::Nonsense => "sent something that is no reply, or too much",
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
    let answers = match attachment
        .map(|it| rustix::io::fcntl_dupfd_cloexec(it, 3))
        .transpose()
    {
        Ok(attachment) => Round::new(sockets, request, attachment, timeout).run(),
        Err(error) => (sockets
            .iter()
            .map(|it| Some(Answer::of(*it, Silence::Failed(error)))))
        .collect(),
    };
    answers.into_iter().flatten().collect()
}

impl Answer {
    fn of(socket: Socket, silence: Silence) -> Self {
        let (pid, uid, reply) = (None, socket.owner, Err(silence));
        Self {
            socket,
            pid,
            uid,
            reply,
        }
    }
}

struct Round {
    /// Each with its place among the answers. The last is asked first.
    queue: Mutex<Vec<(usize, Socket)>>,
    attachment: Option<OwnedFd>,
    request: Vec<u8>,
    deadline: Instant,
    stopped: OnceLock<HashMap<u64, u32>>,
    /// Bytes, by user.
    received: Mutex<HashMap<Option<u32>, usize>>,
    /// Held while a reply is decoded, since its weight is known only afterwards.
    decoding: Mutex<()>,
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

impl Round {
    fn new(
        sockets: &[Socket],
        request: &Request,
        attachment: Option<OwnedFd>,
        timeout: Duration,
    ) -> Arc<Self> {
        // A user with more sockets than there are threads must not keep the others' from being asked.
        let mut counts = HashMap::<_, usize>::new();
        (sockets.iter()).for_each(|it| *counts.entry(it.owner).or_default() += 1);
        let mut queue = Vec::from_iter(sockets.iter().copied().enumerate());
        queue.sort_by_key(|(_, it)| Reverse(counts[&it.owner]));
        Arc::new(Self {
            queue: Mutex::new(queue),
            attachment,
            request: message::encode(request),
            deadline: Instant::now() + timeout,
            stopped: OnceLock::new(),
            received: Mutex::default(),
            decoding: Mutex::default(),
        })
    }

    /// A thread that is held up is left behind. A false server can do that with a socket that lingers.
    fn run(self: Arc<Self>) -> Vec<Option<Answer>> {
        let mut sockets = self.queue.lock().clone();
        sockets.sort_unstable();
        let mut answers = Vec::from_iter(
            sockets
                .iter()
                .map(|it| Some(Answer::of(it.1, Silence::Late))),
        );
        let (sender, results) = mpsc::channel();
        let work = || {
            let (round, sender) = (Arc::clone(&self), sender.clone());
            move || {
                let next = || round.queue.lock().pop();
                while let Some((place, socket)) = next() {
                    sender.send((place, round.ask(socket))).ok();
                }
            }
        };
        // If threads run short, those that there are do the rest.
        let start = |_: &usize| {
            let is_needed = !self.queue.lock().is_empty();
            is_needed
                && (std::thread::Builder::new().stack_size(STACK))
                    .spawn(work())
                    .is_ok()
        };
        if (0..MOST_THREADS).take_while(start).count() == 0 {
            work()();
        }
        drop(sender);
        let left = || (self.deadline + GRACE).saturating_duration_since(Instant::now());
        while let Ok((place, answer)) = results.recv_timeout(left()) {
            answers[place] = answer;
        }
        answers
    }

    fn ask(&self, socket: Socket) -> Option<Answer> {
        let mut answer = Answer::of(socket, Silence::Late);
        let mut disguise = None;
        answer.reply = loop {
            match self.attempt(&mut answer, disguise) {
                // In a user namespace of its own, a process knows its own user and not the host's root.
                Ok(Reply::Forbidden) if disguise.is_none() && geteuid().is_root() => {
                    disguise = Some(answer.uid.unwrap_or(0));
                }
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

    fn attempt(&self, answer: &mut Answer, disguise: Option<u32>) -> Result<Reply, Miss> {
        // A server that began as root may have become our user since. It knows.
        let may_ask =
            |uid| geteuid().is_root() || Credentials { pid: None, uid }.is_own_user_or_root();
        if answer.socket.owner.is_some_and(|uid| !may_ask(uid)) {
            return Err(Silence::Forbidden.into());
        }
        let stream = self.connect(answer, disguise)?;
        let server = Credentials::of_peer(&stream)?;
        (answer.pid, answer.uid) = (server.pid, Some(server.uid));
        if !may_ask(server.uid) {
            return Err(Silence::Forbidden.into());
        }
        if answer.pid.and_then(procfs::halt) == Some(Halt::Signal) {
            return Err(Silence::Stopped.into());
        }
        // If this fails, the server may still have said why.
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let attachment = self.attachment.as_ref().map(AsFd::as_fd);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extras = SendAncillaryBuffer::new(&mut space);
        if attachment.is_some() {
            extras.push(SendAncillaryMessage::ScmRights(attachment.as_slice()));
        }
        net::sendmsg(&stream, &[IoSlice::new(&self.request)], &mut extras, flags).ok();
        self.receive(&stream, answer)
    }

    fn connect(&self, answer: &mut Answer, disguise: Option<u32>) -> Result<OwnedFd, Miss> {
        let address = name::address(answer.socket.number).map_err(|_| Errno::INVAL)?;
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let stream = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        let mut patience = Duration::from_millis(1);
        loop {
            set_socket_timeout(&stream, Timeout::Send, Some(patience))?;
            match as_user(disguise, || net::connect(&stream, &address))? {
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
            let _alone = message::is_whole(&bytes).then(|| self.decoding.lock());
            self.charge(answer.uid, 0)?;
            match message::decode(&bytes, LONGEST_REPLY) {
                Ok(None) => {}
                Ok(Some(reply)) => {
                    let weight = match &reply {
                        Reply::Status(report) => report.weight(),
                        _ => bytes.len() * size_of::<[String; 2]>(),
                    };
                    self.charge(answer.uid, weight)?;
                    return Ok(reply);
                }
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

/// Runs `run` with that effective user, in this thread alone. Only root can.
fn as_user<T>(uid: Option<u32>, run: impl FnOnce() -> T) -> Result<T, Silence> {
    let Some(uid) = uid.filter(|uid| *uid != u32::MAX) else {
        return Ok(run());
    };
    set_thread_res_uid(None, Uid::from_raw(uid), None).map_err(|_| Silence::Forbidden)?;
    let result = run();
    set_thread_res_uid(None, Uid::ROOT, None).map_err(Silence::Failed)?;
    Ok(result)
}
