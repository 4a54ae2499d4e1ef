//! The thread that serves a control socket. No client can block it, or cost the job much.
//!
//! It works in rounds, and rests after each for far longer than the round took. So a flood of
//! connections or requests gets a tenth of a core at most, and as little of an endpoint's lock.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bml_host::{Credentials, Descriptor};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags,
    SocketFlags, SocketType,
};
use rustix::time::{ClockId, clock_gettime};

use super::message::{self, LONGEST_REQUEST, Reply, Request};
use super::name;
use crate::runtime::{LONE_CHECK, is_alone};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 128;
const ACCEPTS_PER_ROUND: usize = 128;
const MOST_CLIENTS: usize = 8;
/// With fewer descriptors free, the job needs them, and there is one client at a time.
const AMPLE_DESCRIPTORS: usize = 32;
/// How long a client has to send its request, and then to take the whole reply.
const REQUEST_TIME: Duration = Duration::from_millis(500);
const REPLY_TIME: Duration = Duration::from_secs(10);
const SHORTEST_REST: Duration = Duration::from_millis(5);
/// How soon a drain is called off once its command has been killed.
const TEND_PERIOD: Duration = Duration::from_millis(20);
const REST_PER_WORK: u32 = 9;

pub(super) fn listen() -> io::Result<Descriptor> {
    let address = name::address(u64::from_ne_bytes(bml_host::random()?))?;
    let open = || net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None);
    let listener = Descriptor::open(open)?;
    net::bind(&listener, &address)?;
    net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

/// Returns once the listener is shut down, or the program has no thread left. `tend` comes before
/// each wait, and says whether it must soon be called again.
pub(super) fn serve(
    listener: &Descriptor,
    answer: impl Fn(&Request, Option<Descriptor>) -> Reply,
    tend: impl Fn() -> bool,
) {
    let mut clients = Vec::new();
    while wait_for_work(listener, &clients, tend()) {
        let began = processor_time();
        clients.retain_mut(Client::advance);
        admit(listener, &mut clients);
        answer_all(&mut clients, &answer);
        let work = processor_time().saturating_sub(began);
        let rest = SHORTEST_REST.max(work * REST_PER_WORK);
        // Only a hang-up ends this early.
        wait(&mut [PollFd::new(listener, PollFlags::empty())], rest);
    }
}

/// False if there will be no more.
fn wait_for_work(listener: &Descriptor, clients: &[Client], tends: bool) -> bool {
    let mut watched = vec![PollFd::new(listener, PollFlags::IN)];
    watched.extend(clients.iter().map(Client::interest));
    let deadline = clients
        .iter()
        .map(|it| it.deadline)
        .chain(tends.then(|| Instant::now() + TEND_PERIOD))
        .min();
    loop {
        let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
        let is_woken = wait(&mut watched, left.unwrap_or(LONE_CHECK));
        let is_shut = (watched[0].revents()).intersects(PollFlags::HUP | PollFlags::NVAL);
        if is_shut || is_alone() {
            return false;
        }
        if is_woken || deadline.is_some() {
            return true;
        }
    }
}

/// False if the time ran out.
fn wait(watched: &mut [PollFd<'_>], time: Duration) -> bool {
    let result = poll(watched, Some(&Timespec::try_from(time).unwrap_or_default()));
    if result.is_err() {
        std::thread::sleep(SHORTEST_REST);
    }
    result != Ok(0)
}

fn processor_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn admit(listener: &Descriptor, clients: &mut Vec<Client>) {
    let most = match bml_host::free_descriptors(AMPLE_DESCRIPTORS) {
        AMPLE_DESCRIPTORS => MOST_CLIENTS,
        _ => 1,
    };
    let is_called = || wait(&mut [PollFd::new(listener, PollFlags::IN)], Duration::ZERO);
    for _ in 0..ACCEPTS_PER_ROUND {
        if !is_called() || (clients.len() >= most && !evict_one(clients)) {
            return;
        }
        let Ok(socket) = Descriptor::open(|| net::accept_with(listener, FLAGS)) else {
            return;
        };
        let mut client = Client {
            deadline: Instant::now() + REQUEST_TIME,
            stage: Stage::Asking(Vec::new()),
            socket,
            attachment: None,
        };
        if !Credentials::of_peer(&client.socket).is_ok_and(|it| it.is_own_user_or_root()) {
            client.dismiss(&Reply::Forbidden);
        } else if client.advance() {
            clients.push(client);
        }
    }
}

/// Drops the client that has had longest to ask, or else one that is slow to take its reply. Those
/// that stall cannot then keep others out. False if all are being served.
fn evict_one(clients: &mut Vec<Client>) -> bool {
    let now = Instant::now();
    let is_asking = |it: &Client| matches!(it.stage, Stage::Asking(_));
    let is_slow = |it: &Client| matches!(it.stage, Stage::Taking { due, .. } if due <= now);
    let place = (clients.iter().position(is_asking)).or_else(|| clients.iter().position(is_slow));
    place.map(|place| clients.remove(place)).is_some()
}

/// Clients that ask the same in one round share the reply.
fn answer_all(clients: &mut Vec<Client>, answer: impl Fn(&Request, Option<Descriptor>) -> Reply) {
    let mut replies: Vec<(Request, Rc<[u8]>)> = Vec::new();
    clients.retain_mut(|client| {
        let Stage::Asked(request) = &client.stage else {
            return true;
        };
        // It gave up while this process was stopped, and has told its user that nothing was done.
        if client.has_gone() {
            return false;
        }
        let known = replies.iter().position(|(asked, _)| asked == request);
        let place = known.unwrap_or_else(|| {
            let reply = answer(request, client.attachment.take());
            replies.push((request.clone(), message::encode(&reply).into()));
            replies.len() - 1
        });
        client.deadline = Instant::now() + REPLY_TIME;
        client.stage = Stage::Taking {
            reply: Rc::clone(&replies[place].1),
            sent: 0,
            due: Instant::now() + REQUEST_TIME,
        };
        client.advance()
    });
}

/// Reads some bytes. Of the descriptors that come with them, all but one are closed.
fn receive(
    socket: &Descriptor,
    room: &mut [u8],
    attachment: &mut Option<Descriptor>,
) -> Result<usize, Errno> {
    let mut result = Ok(0);
    let received = Descriptor::open(|| {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extras = RecvAncillaryBuffer::new(&mut space);
        let parts = &mut [IoSliceMut::new(room)];
        result =
            net::recvmsg(socket, parts, &mut extras, RecvFlags::CMSG_CLOEXEC).map(|it| it.bytes);
        match extras.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => descriptors.next().ok_or(()),
            _ => Err(()),
        }
    });
    *attachment = received.ok().or(attachment.take());
    result
}

struct Client {
    socket: Descriptor,
    /// A descriptor that came with its request.
    attachment: Option<Descriptor>,
    stage: Stage,
    deadline: Instant,
}

enum Stage {
    Asking(Vec<u8>),
    Asked(Request),
    Taking {
        reply: Rc<[u8]>,
        sent: usize,
        /// From then on it gives way to a new client.
        due: Instant,
    },
}

impl Client {
    fn interest(&self) -> PollFd<'_> {
        match self.stage {
            Stage::Taking { .. } => PollFd::new(&self.socket, PollFlags::OUT),
            _ => PollFd::new(&self.socket, PollFlags::IN),
        }
    }

    fn has_gone(&self) -> bool {
        let mut watched = [PollFd::new(&self.socket, PollFlags::empty())];
        wait(&mut watched, Duration::ZERO)
    }

    /// Reads or writes what it can. False once the client is done with.
    fn advance(&mut self) -> bool {
        let has_time = Instant::now() < self.deadline;
        match &mut self.stage {
            Stage::Asking(bytes) => {
                let mut room = [0; LONGEST_REQUEST];
                match receive(&self.socket, &mut room, &mut self.attachment) {
                    Ok(len @ 1..) => bytes.extend(&room[..len]),
                    result => return result == Err(Errno::AGAIN) && has_time,
                }
                match message::decode(bytes, LONGEST_REQUEST) {
                    Ok(None) => return has_time,
                    Ok(Some(request)) => self.stage = Stage::Asked(request),
                    Err(_) => {
                        self.dismiss(&Reply::Unreadable);
                        return false;
                    }
                }
                true
            }
            Stage::Asked(_) => true,
            Stage::Taking { reply, sent, .. } => {
                match net::send(&self.socket, &reply[*sent..], SendFlags::NOSIGNAL) {
                    Ok(len) => *sent += len,
                    Err(Errno::AGAIN) => {}
                    Err(_) => return false,
                }
                *sent < reply.len() && has_time
            }
        }
    }

    /// A new socket has room for a reply so short.
    fn dismiss(&self, reply: &Reply) {
        net::send(&self.socket, &message::encode(reply), SendFlags::NOSIGNAL).ok();
    }
}
