//! The server's event loop. No connection can make it wait for another.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bml_host::Descriptor;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};

use super::random;
use super::roll::{Admission, Roll};
use super::wire::{self, Cipher, JobKey, Malformed, Opening, Reply, Request};
use crate::deadline::{Deadline, GRACE, receive_now};
use crate::{Error, ErrorKind};

/// Unproven connections allowed beyond one for each absent rank. Past that the oldest is closed.
pub(super) const SPARE_HANDSHAKES: usize = 64;
/// A real rank that is this slow dials again, and is given twice as long.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const LONGEST_HANDSHAKE_TIME: Duration = Duration::from_secs(160);
/// The pause in accepting after descriptors or memory run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const LISTENER: u64 = 0;
const WAKER: u64 = 1;

pub(super) enum Command {
    Exited(u32, String),
    /// Drop the sender once every rank has been sent what it is owed.
    Drain(mpsc::Sender<()>),
    /// Stop once every rank has been sent what it is owed, or at the deadline.
    Stop(Deadline),
}

enum Membership {
    Challenged(Opening),
    Member { rank: u32, requests: Cipher },
}

struct Connection {
    stream: Descriptor<TcpStream>,
    membership: Membership,
    input: Vec<u8>,
    output: VecDeque<Arc<[u8]>>,
    /// How much of the first frame in `output` has gone.
    sent: usize,
}

/// The connection is to be closed.
struct Close;

impl From<io::Error> for Close {
    fn from(_: io::Error) -> Self {
        Self
    }
}

impl From<Malformed> for Close {
    fn from(problem: Malformed) -> Self {
        bml_host::log!(DEBUG, "the rendezvous closed a connection: {problem:?}");
        Self
    }
}

pub(super) struct Hub {
    epoll: Descriptor,
    listener: Descriptor<TcpListener>,
    accept_resumes: Option<Deadline>,
    waker: Arc<Descriptor>,
    key: JobKey,
    roll: Roll,
    broadcast: Cipher,
    connections: HashMap<u64, Connection>,
    /// Tokens only grow, so the first entry is the oldest. Each has the time that it was given.
    handshakes: BTreeMap<u64, (Deadline, Duration)>,
    handshake_time: Duration,
    draining: Option<mpsc::Sender<()>>,
    next_token: u64,
}

impl Hub {
    pub fn new(
        listener: Descriptor<TcpListener>,
        waker: Arc<Descriptor>,
        key: JobKey,
        roll: Roll,
    ) -> io::Result<Self> {
        let epoll = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))?;
        epoll::add(
            &epoll,
            &listener,
            EventData::new_u64(LISTENER),
            EventFlags::IN,
        )?;
        epoll::add(&epoll, &waker, EventData::new_u64(WAKER), EventFlags::IN)?;
        Ok(Self {
            epoll,
            listener,
            accept_resumes: None,
            waker,
            key,
            roll,
            broadcast: Cipher::new(random()?, 0),
            connections: HashMap::new(),
            handshakes: BTreeMap::new(),
            handshake_time: HANDSHAKE_TIME,
            draining: None,
            next_token: WAKER + 1,
        })
    }

    pub fn run(mut self, commands: &mpsc::Receiver<Command>) -> io::Result<()> {
        let stop = loop {
            self.poll_once(None)?;
            match commands.try_iter().find_map(|command| self.obey(command)) {
                Some(stop) => break stop,
                None => self.broadcast(),
            }
            if self.draining.is_some() && !self.owes_output() {
                self.draining = None;
            }
        };
        self.broadcast();
        let grace = Deadline::after(GRACE);
        while self.roll.expects_latecomers() && !grace.has_passed() && !stop.has_passed() {
            self.poll_once(Some(grace))?;
        }
        while self.owes_output() && !stop.has_passed() {
            self.poll_once(Some(stop))?;
        }
        Ok(())
    }

    fn owes_output(&self) -> bool {
        self.connections.values().any(|c| !c.output.is_empty())
    }

    fn obey(&mut self, command: Command) -> Option<Deadline> {
        match command {
            Command::Exited(rank, how) => self.roll.exited(rank, &how),
            Command::Drain(done) => self.draining = Some(done),
            Command::Stop(deadline) => return Some(deadline),
        }
        None
    }

    fn poll_once(&mut self, limit: Option<Deadline>) -> io::Result<()> {
        let timers = [
            limit,
            self.accept_resumes,
            self.handshakes.values().next().map(|entry| entry.0),
        ];
        let wait = timers.into_iter().flatten().map(Deadline::remaining).min();
        let wait = wait.and_then(|wait| Timespec::try_from(wait).ok());
        let mut events = Vec::with_capacity(256);
        match epoll::wait(&self.epoll, spare_capacity(&mut events), wait.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        for event in events {
            match event.data.u64() {
                LISTENER => self.accept()?,
                WAKER => drop(rustix::io::read(&self.waker, &mut [0; 8])),
                token => {
                    if self.read(token).and_then(|()| self.flush(token)).is_err() {
                        self.close(token);
                    }
                }
            }
            self.broadcast();
        }
        self.expire_handshakes();
        if self
            .accept_resumes
            .take_if(|resume| resume.has_passed())
            .is_some()
        {
            self.watch_listener(EventFlags::IN)?;
        }
        Ok(())
    }

    fn watch_listener(&self, flags: EventFlags) -> io::Result<()> {
        Ok(epoll::modify(
            &self.epoll,
            &self.listener,
            EventData::new_u64(LISTENER),
            flags,
        )?)
    }

    /// Takes one connection for each poll, so that a flood of them cannot starve the ranks.
    fn accept(&mut self) -> io::Result<()> {
        let Err(error) = Descriptor::open(|| self.listener.accept().map(|(stream, _)| stream))
            .and_then(|stream| self.challenge(stream))
        else {
            return Ok(());
        };
        let errno = Errno::from_io_error(&error);
        if matches!(
            errno,
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)
        ) {
            if self.roll.absent() > self.handshakes.len() {
                let message =
                    format!("the rendezvous cannot accept more ranks: {error}; raise `ulimit -n`");
                self.roll.fail(Error::new(ErrorKind::Limit, message));
            }
            self.accept_resumes = Some(Deadline::after(ACCEPT_PAUSE));
            self.watch_listener(EventFlags::empty())?;
        }
        Ok(())
    }

    fn challenge(&mut self, stream: Descriptor<TcpStream>) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let opening = Opening::new(random()?);
        send_small(&stream, &opening.0)?;
        let token = self.next_token;
        self.next_token += 1;
        epoll::add(
            &self.epoll,
            &stream,
            EventData::new_u64(token),
            EventFlags::IN,
        )?;
        let membership = Membership::Challenged(opening);
        let connection = Connection {
            stream,
            membership,
            input: Vec::new(),
            output: VecDeque::new(),
            sent: 0,
        };
        self.connections.insert(token, connection);
        let time = self.handshake_time;
        self.handshakes.insert(token, (Deadline::after(time), time));
        Ok(())
    }

    fn expire_handshakes(&mut self) {
        while let Some((&token, &(deadline, time))) = self.handshakes.first_key_value()
            && (deadline.has_passed()
                || self.handshakes.len() > self.roll.absent() + SPARE_HANDSHAKES)
        {
            if deadline.has_passed() && self.roll.absent() > 0 {
                self.handshake_time = (time * 2).clamp(self.handshake_time, LONGEST_HANDSHAKE_TIME);
            }
            self.close(token);
        }
    }

    fn read(&mut self, token: u64) -> Result<(), Close> {
        let connection = self.connections.get_mut(&token).ok_or(Close)?;
        receive_now(&connection.stream, &mut connection.input)?;
        let Membership::Member { rank, requests } = &mut connection.membership else {
            return self.answer_hello(token);
        };
        while let Some(frame) = wire::take_frame(&mut connection.input, wire::MAX_REQUEST)? {
            let request = Request::decode(&requests.open(&frame)?)?;
            // A rank reads each result before it contributes again, which bounds its queue.
            if matches!(request, Request::Contribute(_)) && !connection.output.is_empty() {
                return Err(Malformed::Garbage.into());
            }
            self.roll.receive(*rank, request);
        }
        Ok(())
    }

    fn answer_hello(&mut self, token: u64) -> Result<(), Close> {
        let Some(Connection {
            stream,
            membership,
            input,
            ..
        }) = self.connections.get_mut(&token)
        else {
            return Err(Close);
        };
        let Membership::Challenged(opening) = membership else {
            return Err(Close);
        };
        let hello = wire::open_hello(&self.key, opening, input);
        if let Err(Malformed::Key) = hello {
            self.roll.saw_wrong_key();
            send_small(stream, &wire::WRONG_KEY)?;
        }
        let Some(wire::Hello {
            rank,
            size,
            mut ciphers,
        }) = hello?
        else {
            return Ok(());
        };
        let mut answer = |reply: Reply| send_small(stream, &ciphers.answer.seal(&reply.encode()));
        match self.roll.join(rank, size) {
            Admission::Welcome => {
                *membership = Membership::Member {
                    rank,
                    requests: ciphers.requests,
                };
                input.clear();
                self.handshakes.remove(&token);
                Ok(answer(self.broadcast.welcome())?)
            }
            Admission::Refused(error) => {
                answer(Reply::Failed(error))?;
                Err(Close)
            }
            Admission::Retry => Err(Close),
        }
    }

    fn broadcast(&mut self) {
        while let Some(reply) = self.roll.poll_broadcast() {
            let frame: Arc<[u8]> = self.broadcast.seal(&reply.encode()).into();
            let mut members = Vec::new();
            for (token, connection) in &mut self.connections {
                if matches!(connection.membership, Membership::Member { .. }) {
                    connection.output.push_back(frame.clone());
                    members.push(*token);
                }
            }
            for token in members {
                if self.flush(token).is_err() {
                    self.close(token);
                }
            }
        }
    }

    fn flush(&mut self, token: u64) -> Result<(), Close> {
        let Connection {
            stream,
            output,
            sent,
            ..
        } = self.connections.get_mut(&token).ok_or(Close)?;
        if output.is_empty() {
            return Ok(());
        }
        while let Some(frame) = output.front() {
            match send(
                &*stream,
                &frame[*sent..],
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            ) {
                Ok(count) => *sent += count,
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(_) => return Err(Close),
            }
            if *sent == frame.len() {
                output.pop_front();
                *sent = 0;
            }
        }
        let mut flags = EventFlags::IN;
        flags.set(EventFlags::OUT, !output.is_empty());
        epoll::modify(&self.epoll, stream, EventData::new_u64(token), flags).map_err(|_| Close)
    }

    fn close(&mut self, token: u64) {
        self.handshakes.remove(&token);
        let Some(connection) = self.connections.remove(&token) else {
            return;
        };
        // Closing alone would not do, while a child that is being started holds the socket.
        let _ = epoll::delete(&self.epoll, &connection.stream);
        if let Membership::Member { rank, .. } = connection.membership {
            self.roll.disconnected(rank);
        }
    }
}

/// For the handshake, whose messages fit the buffer of a new socket.
fn send_small(stream: &TcpStream, bytes: &[u8]) -> io::Result<()> {
    Deadline::after(Duration::ZERO).send_all(stream, bytes)
}
