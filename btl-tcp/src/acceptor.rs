//! The sockets that are not connections: listeners, pending sockets that have yet to send their
//! hello, and closed connections whose last bytes are on their way. The last two have deadlines and
//! a bound on their number, so whatever else connects costs little, and never for long.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use bml_host::Descriptor;
use btl_core::Fault;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{Shutdown, accept_with};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use slab::Slab;

use crate::socket::{FLAGS, Token, Watched};
use crate::wire::{HELLO, Hello, Opening, Verdict};

const MAX_PENDING: usize = 256;
const ACCEPTS_EACH_POLL: usize = 64;
const LINGER: Duration = Duration::from_secs(2);
/// On a slow path a closed connection lingers again, up to this many times, while its bytes leave.
const MOST_LINGERS: u32 = 30;
/// The first failures to accept pass in silence, since bml may free a descriptor.
const FAILURES_TO_WARN: u32 = 3;
/// How often deadlines are checked and a failed accept is retried, while there are any.
const TICK: Duration = Duration::from_millis(100);

pub(crate) type Listener = (Watched, SocketAddr);

/// A socket that has sent its hello, and the local address that it came to.
pub(crate) type Arrival = (Watched, IpAddr, Hello);

struct PendingSocket {
    socket: Watched,
    deadline: Instant,
    awaited: Awaited,
}

/// What a pending socket waits for from its peer.
enum Awaited {
    /// The local address, the hello so far, and how much of it has come.
    Hello(IpAddr, [u8; HELLO], usize),
    /// Input is discarded until the peer closes too. On a closed socket it would cause a reset,
    /// and the loss of what the kernel had yet to send.
    Close { lingers: u32 },
}

impl PendingSocket {
    fn linger_again(&mut self, now: Instant) -> bool {
        let Awaited::Close {
            lingers: lingers @ ..MOST_LINGERS,
        } = &mut self.awaited
        else {
            return false;
        };
        *lingers += 1;
        self.deadline = now + LINGER;
        self.socket.info().is_some_and(|info| info.is_sending())
    }
}

pub(crate) struct Acceptor {
    listeners: Vec<Listener>,
    /// How many of them, at the end, are the tied twins of the others.
    twins: usize,
    pending: Slab<PendingSocket>,
    greeting_timeout: Duration,
    timer: Watched,
    ticking: bool,
    /// The listeners are out of the epoll set until the next tick.
    paused: bool,
    /// Since a connection was last accepted.
    failures: u32,
    warned: bool,
    arrivals: Vec<Arrival>,
}

impl Acceptor {
    pub(crate) fn new(
        epoll: &Descriptor,
        listeners: Vec<Listener>,
        greeting_timeout: Duration,
    ) -> Result<Self, Fault> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = Descriptor::open(|| time::timerfd_create(TimerfdClockId::Monotonic, flags));
        let mut acceptor = Self {
            listeners,
            twins: 0,
            pending: Slab::new(),
            greeting_timeout,
            timer: Watched::new(timer.map_err(|error| Fault::call("timerfd_create", error))?),
            ticking: false,
            paused: false,
            failures: 0,
            warned: false,
            arrivals: Vec::new(),
        };
        (acceptor.timer.watch(epoll, Token::Timer, EventFlags::IN))
            .and_then(|()| acceptor.watch_listeners(epoll))
            .map_err(|error| Fault::call("epoll_ctl", error))?;
        Ok(acceptor)
    }

    fn watch_listeners(&mut self, epoll: &Descriptor) -> rustix::io::Result<()> {
        (self.listeners.iter_mut().zip(0..)).try_for_each(|((listener, _), index)| {
            listener.watch(epoll, Token::Listener(index), EventFlags::IN)
        })
    }

    /// Where it listens on this address.
    pub(crate) fn listens_on(&self, ip: IpAddr) -> Option<SocketAddr> {
        self.listeners
            .iter()
            .map(|(_, at)| *at)
            .find(|at| at.ip() == ip)
    }

    /// Adds `new` listeners, and closes the twins and those that are not `wanted`. Each that is left
    /// then gets the twin that `twin` makes, if any.
    pub(crate) fn relisten(
        &mut self,
        epoll: &Descriptor,
        new: Vec<Listener>,
        wanted: impl Fn(IpAddr) -> bool,
        twin: impl Fn(&Listener) -> Option<Listener>,
    ) {
        let plain = self.listeners.len() - self.twins;
        for (at, (mut listener, address)) in std::mem::replace(&mut self.listeners, new)
            .into_iter()
            .enumerate()
        {
            listener.unwatch(epoll);
            match at < plain && wanted(address.ip()) {
                true => self.listeners.push((listener, address)),
                false => listener.shut_down(Shutdown::Both),
            }
        }
        let twins = Vec::from_iter(self.listeners.iter().filter_map(twin));
        self.twins = twins.len();
        self.listeners.extend(twins);
        self.paused = self.paused || self.watch_listeners(epoll).is_err();
        self.set_timer();
    }

    pub(crate) fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }

    pub(crate) fn take_arrivals(&mut self) -> Vec<Arrival> {
        std::mem::take(&mut self.arrivals)
    }

    pub(crate) fn stop_listening(&mut self) {
        self.twins = 0;
        for (listener, _) in self.listeners.drain(..) {
            listener.shut_down(Shutdown::Both);
        }
    }

    pub(crate) fn accept(&mut self, epoll: &Descriptor, index: u32) -> rustix::io::Result<()> {
        for tried in 0..ACCEPTS_EACH_POLL {
            // The listeners may have changed since epoll reported this one.
            let Some((listener, address)) = self.listeners.get(index as usize) else {
                break;
            };
            let address = *address;
            match Descriptor::open(|| accept_with(listener, FLAGS)) {
                Ok(fd) => {
                    self.failures = 0;
                    let awaited = Awaited::Hello(address.ip(), [0; HELLO], 0);
                    self.admit(epoll, Watched::new(fd), self.greeting_timeout, awaited);
                }
                Err(Errno::AGAIN) => break,
                // Linux looks for a descriptor before it looks for a connection.
                Err(Errno::MFILE) if tried > 0 => break,
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                Err(error) => {
                    self.pause(epoll, address, error);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// The connection stays queued and the listener readable, so trying again now would spin.
    fn pause(&mut self, epoll: &Descriptor, address: SocketAddr, error: Errno) {
        self.failures = self.failures.saturating_add(1);
        if self.failures >= FAILURES_TO_WARN && !std::mem::replace(&mut self.warned, true) {
            let fault = Fault::call(&format!("accept on {address}"), error);
            bml_host::log_later!(WARN, "tcp: {fault}; new connections wait until it succeeds");
        }
        for (listener, _) in &mut self.listeners {
            listener.unwatch(epoll);
        }
        self.paused = true;
        self.set_timer();
    }

    /// Takes a closed connection's socket.
    pub(crate) fn linger(&mut self, epoll: &Descriptor, socket: Watched) {
        self.admit(epoll, socket, LINGER, Awaited::Close { lingers: 1 });
    }

    fn admit(&mut self, epoll: &Descriptor, socket: Watched, time: Duration, awaited: Awaited) {
        let index = self.pending.insert(PendingSocket {
            socket,
            deadline: Instant::now() + time,
            awaited,
        });
        self.read_pending(epoll, index);
        if let Some(pending) = self.pending.get_mut(index) {
            let token = Token::Pending(index as u32);
            if pending.socket.watch(epoll, token, EventFlags::IN).is_err() {
                self.dismiss(epoll, index);
            }
        }
        if self.pending.len() > MAX_PENDING
            && let Some((oldest, _)) = self.pending.iter().min_by_key(|(_, it)| it.deadline)
        {
            self.expire(epoll, oldest);
        }
        self.set_timer();
    }

    /// Reads what a pending socket has sent.
    pub(crate) fn read_pending(&mut self, epoll: &Descriptor, index: usize) {
        let Some(PendingSocket {
            socket, awaited, ..
        }) = self.pending.get_mut(index)
        else {
            return;
        };
        let Awaited::Hello(local, hello, have) = awaited else {
            if !socket.drain() {
                self.dismiss(epoll, index);
            }
            return;
        };
        match socket.recv(&mut hello[*have..]) {
            Ok(count @ 1..) => *have += count,
            Err(Errno::AGAIN | Errno::INTR) => return,
            Ok(0) | Err(_) => return self.dismiss(epoll, index),
        }
        match Hello::parse(&hello[..*have]) {
            Opening::Incomplete => {}
            Opening::Complete(hello) => {
                let local = *local;
                let mut socket = self.pending.remove(index).socket;
                socket.unwatch(epoll);
                self.arrivals.push((socket, local, hello));
            }
            Opening::Unreadable => {
                // If the dialler is bml after all, the answer lets it say what is wrong.
                if crate::wire::resembles_hello(&hello[..*have]) {
                    let _ = socket.send(&Verdict::Unreadable.to_bytes());
                }
                bml_host::log_later!(
                    DEBUG,
                    "tcp: closed a connection to {local} whose greeting is not bml's, or was altered"
                );
                self.dismiss(epoll, index);
            }
        }
    }

    /// Looks once more first, since it may be this process that was slow.
    fn expire(&mut self, epoll: &Descriptor, index: usize) {
        self.read_pending(epoll, index);
        self.dismiss(epoll, index);
    }

    fn dismiss(&mut self, epoll: &Descriptor, index: usize) {
        if let Some(PendingSocket { mut socket, .. }) = self.pending.try_remove(index) {
            socket.unwatch(epoll);
            socket.shut_down(Shutdown::Both);
        }
    }

    pub(crate) fn handle_timeout(&mut self, epoll: &Descriptor) {
        // Reading quiets the timer; how often it fired is of no interest.
        let _ = rustix::io::read(&self.timer, &mut [0; 8]);
        let now = Instant::now();
        for index in 0..self.pending.capacity() {
            let late = self.pending.get_mut(index).filter(|it| it.deadline <= now);
            if late.is_some_and(|pending| !pending.linger_again(now)) {
                self.expire(epoll, index);
            }
        }
        self.paused = self.paused && self.watch_listeners(epoll).is_err();
        self.set_timer();
    }

    fn set_timer(&mut self) {
        let needed = self.paused || !self.pending.is_empty();
        if needed != self.ticking {
            let period = Timespec {
                tv_sec: 0,
                tv_nsec: if needed { TICK.subsec_nanos() as _ } else { 0 },
            };
            let setting = Itimerspec {
                it_interval: period,
                it_value: period,
            };
            if time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting).is_ok() {
                self.ticking = needed;
            }
        }
    }
}
