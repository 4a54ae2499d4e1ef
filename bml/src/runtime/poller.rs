//! The descriptors that waiting threads sleep on.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bml_host::Descriptor;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::platform::{Events, Readable};

/// Above every module's index.
const BELL: u8 = 32;

/// Any caller goes round again after an hour, which every system call can express.
pub(super) fn timespec(time: Duration) -> Timespec {
    Timespec::try_from(time.min(Duration::from_secs(3600))).unwrap_or_default()
}

/// An epoll set with a bell that makes it readable.
struct Poller {
    epoll: Descriptor,
    bell: Descriptor,
}

impl Poller {
    fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))?,
            bell: Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?,
        };
        poller.add(BELL, poller.bell.as_fd())?;
        Ok(poller)
    }

    fn add(&self, index: u8, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let data = epoll::EventData::new_u64(index.into());
        Ok(epoll::add(
            &self.epoll,
            descriptor,
            data,
            epoll::EventFlags::IN,
        )?)
    }

    /// Either call fails only if the bell is in that state already.
    fn set_bell(&self, ringing: bool) {
        match ringing {
            true => rustix::io::write(&self.bell, &1u64.to_ne_bytes()).ok(),
            false => rustix::io::read(&self.bell, &mut [0; 8]).ok(),
        };
    }
}

/// A timer that is cheap to put off.
///
/// Setting a kernel timer again reprograms the hardware twice, to cancel and to start it, and each
/// time takes a virtual machine 8 µs. Starting a second behind it and then cancelling does that once.
struct Timer {
    pair: [Descriptor; 2],
    /// Which of them was started last.
    current: AtomicUsize,
}

impl Timer {
    fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let open = || Descriptor::open(|| time::timerfd_create(TimerfdClockId::Monotonic, flags));
        Ok(Self {
            pair: [open()?, open()?],
            current: AtomicUsize::new(0),
        })
    }

    /// Any thread may set it to zero, which cancels nothing. Only the lock's holder sets it further.
    fn set(&self, after: Duration) {
        let current = self.current.load(Relaxed);
        if after.is_zero() {
            return self.start(current, Duration::from_nanos(1));
        }
        self.start(current ^ 1, after);
        self.start(current, Duration::ZERO);
        self.current.store(current ^ 1, Relaxed);
    }

    /// Zero cancels it.
    fn start(&self, which: usize, after: Duration) {
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: timespec(after),
        };
        // It fails only for a time that is not valid.
        time::timerfd_settime(&self.pair[which], TimerfdTimerFlags::empty(), &once).ok();
    }
}

pub(crate) struct Pollers {
    /// The modules' descriptors, for bml's own waits.
    inner: Poller,
    /// The same again for the application's event loop, so that ringing one does not wake the other.
    /// Made on demand, as it slows every wake-up.
    outer: OnceLock<Poller>,
    /// The progress thread's.
    alarm: OnceLock<Timer>,
}

impl Pollers {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inner: Poller::new()?,
            outer: OnceLock::new(),
            alarm: OnceLock::new(),
        })
    }

    pub(super) fn create_alarm(&self) -> io::Result<()> {
        let alarm = Timer::new()?;
        self.alarm.get_or_init(|| alarm);
        Ok(())
    }

    /// The descriptor for the application's event loop. The first call makes it, from `modules`.
    pub fn for_event_loop<'m>(
        &self,
        mut modules: impl Iterator<Item = (u8, BorrowedFd<'m>)>,
    ) -> io::Result<BorrowedFd<'_>> {
        if let Some(outer) = self.outer.get() {
            return Ok(outer.epoll.as_fd());
        }
        let outer = Poller::new()?;
        modules.try_for_each(|(index, descriptor)| outer.add(index, descriptor))?;
        Ok(self.outer.get_or_init(|| outer).epoll.as_fd())
    }

    pub(super) fn watch(&self, module: u8, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        (self.each()).try_for_each(|poller| poller.add(module, descriptor))
    }

    /// Closing would not be enough, if a forked child still has the descriptor.
    pub(super) fn unwatch(&self, descriptor: BorrowedFd<'_>) {
        for poller in self.each() {
            epoll::delete(&poller.epoll, descriptor).ok();
        }
    }

    /// Sleeps on the modules of several endpoints. A signal ends it early.
    pub(super) fn wait_for_any<'a>(all: impl Iterator<Item = &'a Self>, timeout: Duration) {
        let watch = |pollers: &'a Self| PollFd::new(&pollers.inner.epoll, PollFlags::IN);
        let mut watched: Vec<_> = all.map(watch).collect();
        poll(&mut watched, Some(&timespec(timeout))).ok();
    }

    fn each(&self) -> impl Iterator<Item = &Poller> {
        std::iter::once(&self.inner).chain(self.outer.get())
    }
}

impl Events for Arc<Pollers> {
    fn wait(&self, timeout: Option<Duration>) -> Readable {
        let mut events = [MaybeUninit::uninit(); BELL as usize + 1];
        let timeout = timeout.map(timespec);
        let Ok((events, _)) = epoll::wait(&self.inner.epoll, &mut events, timeout.as_ref()) else {
            return Readable::default();
        };
        let set = (events.iter()).fold(0u64, |set, event: &epoll::Event| {
            set | 1 << { event.data }.u64()
        });
        Readable {
            modules: set as u32,
            bell: set >> BELL != 0,
        }
    }

    fn set_bell(&self, ringing: bool) {
        self.inner.set_bell(ringing);
    }

    fn set_loop_bell(&self, ringing: bool) {
        if let Some(outer) = self.outer.get() {
            outer.set_bell(ringing);
        }
    }

    fn set_alarm(&self, after: Duration) {
        if let Some(alarm) = self.alarm.get() {
            alarm.set(after);
        }
    }

    fn wait_for_alarm(&self, timeout: Option<Duration>, watch: bool) -> bool {
        let [first, second] = &self.alarm.get().expect("it is made before its thread").pair;
        let mut watched =
            [first, second, &self.inner.epoll].map(|it| PollFd::new(it, PollFlags::IN));
        let watched = &mut watched[..2 + usize::from(watch)];
        poll(watched, timeout.map(timespec).as_ref()).ok();
        let has_fired =
            |it: &PollFd<'_>| !it.revents().is_empty() && rustix::io::read(it, &mut [0; 8]).is_ok();
        has_fired(&watched[0]) | has_fired(&watched[1])
    }
}

#[test]
fn an_alarm_goes_off_once_at_the_time_that_was_set_last() {
    let (soon, never) = (Duration::from_millis(1), Duration::from_secs(3600));
    let pollers = Arc::new(Pollers::new().unwrap());
    pollers.create_alarm().unwrap();
    for last in [soon, Duration::ZERO, soon] {
        pollers.set_alarm(soon);
        pollers.set_alarm(never);
        assert!(!pollers.wait_for_alarm(Some(5 * soon), false));
        pollers.set_alarm(last);
        assert!(pollers.wait_for_alarm(Some(Duration::from_secs(60)), false));
        assert!(!pollers.wait_for_alarm(Some(5 * soon), false));
    }
}
