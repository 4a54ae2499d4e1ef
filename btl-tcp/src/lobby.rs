//! Sockets that bml knows nothing of: listeners, arrivals that have yet to greet, and closed
//! connections whose last bytes are on their way. Each visitor has a deadline, and there is a
//! bound on their number, so strangers cost little and never for long.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use bml_host::Descriptor;
use btl_core::{Fault, Greeting};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{Shutdown, accept_with};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use slab::Slab;

use crate::socket::{FLAGS, Token, Watched};
use crate::wire::{self, HELLO, Opening};

const MAX_VISITORS: usize = 256;
const ACCEPTS_EACH_POLL: usize = 64;
const LINGER: Duration = Duration::from_secs(2);
/// On a slow path a closed connection lingers again, up to this many times, while its bytes leave.
const MOST_LINGERS: u32 = 30;
/// The first failures to accept pass in silence, since bml may free a descriptor.
const FAILURES_TO_WARN: u32 = 3;
/// How often deadlines are checked and a failed accept is retried, while there are any.
const TICK: Duration = Duration::from_millis(100);

pub(crate) type Listener = (Watched, SocketAddr);

/// A socket that has greeted, and the local address that it came to.
pub(crate) type Arrival = (Watched, IpAddr, Greeting);

struct Visitor {
    socket: Watched,
    deadline: Instant,
    errand: Errand,
}

enum Errand {
    Greeting(IpAddr, [u8; HELLO], usize),
    /// Input is discarded until the peer closes too. On a closed socket it would cause a reset,
    /// and the loss of what the kernel had yet to send.
    Leaving {
        lingers: u32,
    },
}

impl Visitor {
    fn linger_again(&mut self, now: Instant) -> bool {
        let Errand::Leaving {
            lingers: lingers @ ..MOST_LINGERS,
        } = &mut self.errand
        else {
            return false;
        };
        *lingers += 1;
        self.deadline = now + LINGER;
        self.socket.info().is_some_and(|info| info.is_sending())
    }
}

pub(crate) struct Lobby {
    listeners: Vec<Listener>,
    visitors: Slab<Visitor>,
    greeting_timeout: Duration,
    timer: Watched,
    ticking: bool,
    /// The listeners are out of the epoll set until the next tick.
    paused: bool,
    /// Since a connection was last accepted.
    failures: u32,
    warned: bool,
    pub(crate) arrivals: Vec<Arrival>,
}

impl Lobby {
    pub(crate) fn new(
        epoll: &Descriptor,
        listeners: Vec<Listener>,
        greeting_timeout: Duration,
    ) -> Result<Self, Fault> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = Descriptor::open(|| time::timerfd_create(TimerfdClockId::Monotonic, flags));
        let mut lobby = Self {
            listeners,
            visitors: Slab::new(),
            greeting_timeout,
            timer: Watched::new(timer.map_err(|error| Fault::call("timerfd_create", error))?),
            ticking: false,
            paused: false,
            failures: 0,
            warned: false,
            arrivals: Vec::new(),
        };
        (lobby.timer.watch(epoll, Token::Timer, EventFlags::IN))
            .and_then(|()| lobby.watch_listeners(epoll))
            .map_err(|error| Fault::call("epoll_ctl", error))?;
        Ok(lobby)
    }

    fn watch_listeners(&mut self, epoll: &Descriptor) -> rustix::io::Result<()> {
        (self.listeners.iter_mut().zip(0..)).try_for_each(|((listener, _), index)| {
            listener.watch(epoll, Token::Listener(index), EventFlags::IN)
        })
    }

    pub(crate) fn stop_listening(&mut self) {
        for (listener, _) in self.listeners.drain(..) {
            listener.shut_down(Shutdown::Both);
        }
    }

    pub(crate) fn accept(&mut self, epoll: &Descriptor, index: u32) -> rustix::io::Result<()> {
        for tried in 0..ACCEPTS_EACH_POLL {
            let (listener, address) = &self.listeners[index as usize];
            let address = *address;
            match Descriptor::open(|| accept_with(listener, FLAGS)) {
                Ok(fd) => {
                    self.failures = 0;
                    let errand = Errand::Greeting(address.ip(), [0; HELLO], 0);
                    self.admit(epoll, Watched::new(fd), self.greeting_timeout, errand);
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
    pub(crate) fn see_off(&mut self, epoll: &Descriptor, socket: Watched) {
        self.admit(epoll, socket, LINGER, Errand::Leaving { lingers: 1 });
    }

    fn admit(&mut self, epoll: &Descriptor, socket: Watched, time: Duration, errand: Errand) {
        let index = self.visitors.insert(Visitor {
            socket,
            deadline: Instant::now() + time,
            errand,
        });
        self.attend(epoll, index);
        if let Some(visitor) = self.visitors.get_mut(index) {
            let token = Token::Visitor(index as u32);
            if visitor.socket.watch(epoll, token, EventFlags::IN).is_err() {
                self.dismiss(epoll, index);
            }
        }
        if self.visitors.len() > MAX_VISITORS
            && let Some((oldest, _)) = self.visitors.iter().min_by_key(|(_, v)| v.deadline)
        {
            self.expire(epoll, oldest);
        }
        self.set_timer();
    }

    /// Reads what a visitor has sent.
    pub(crate) fn attend(&mut self, epoll: &Descriptor, index: usize) {
        let Some(Visitor { socket, errand, .. }) = self.visitors.get_mut(index) else {
            return;
        };
        let Errand::Greeting(local, hello, have) = errand else {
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
        match wire::parse_hello(&hello[..*have]) {
            Opening::Incomplete => {}
            Opening::Complete(greeting) => {
                let local = *local;
                let mut socket = self.visitors.remove(index).socket;
                socket.unwatch(epoll);
                self.arrivals.push((socket, local, greeting));
            }
            Opening::OtherVersion(_) => {
                // The answer carries our version, so that the dialler can say what is wrong.
                let _ = socket.send(&wire::WELCOME);
                self.dismiss(epoll, index);
            }
            Opening::Foreign => {
                bml_host::log_later!(
                    DEBUG,
                    "tcp: closed a connection to {local} that is not from bml"
                );
                self.dismiss(epoll, index);
            }
        }
    }

    /// Looks once more first, since it may be this process that was slow.
    fn expire(&mut self, epoll: &Descriptor, index: usize) {
        self.attend(epoll, index);
        self.dismiss(epoll, index);
    }

    fn dismiss(&mut self, epoll: &Descriptor, index: usize) {
        if let Some(Visitor { mut socket, .. }) = self.visitors.try_remove(index) {
            socket.unwatch(epoll);
            socket.shut_down(Shutdown::Both);
        }
    }

    pub(crate) fn tick(&mut self, epoll: &Descriptor) {
        // Reading quiets the timer; how often it fired is of no interest.
        let _ = rustix::io::read(&self.timer, &mut [0; 8]);
        let now = Instant::now();
        for index in 0..self.visitors.capacity() {
            let late = self.visitors.get_mut(index).filter(|v| v.deadline <= now);
            if late.is_some_and(|visitor| !visitor.linger_again(now)) {
                self.expire(epoll, index);
            }
        }
        self.paused = self.paused && self.watch_listeners(epoll).is_err();
        self.set_timer();
    }

    fn set_timer(&mut self) {
        let needed = self.paused || !self.visitors.is_empty();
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
