//! The descriptor of a module that holds things back.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use bml_host::Descriptor;
use rustix::event::epoll;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::Fault;

/// Readable when a held frame is due. While it is open it also shows the inner module's
/// descriptor, which during a stall would make it spin.
pub(super) struct Gate {
    set: Descriptor,
    timer: Descriptor,
    alarm: Option<Instant>,
}

impl Gate {
    pub(super) fn new(inner: BorrowedFd<'_>) -> Result<Self, Fault> {
        let set = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC));
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = Descriptor::open(|| time::timerfd_create(TimerfdClockId::Monotonic, flags));
        let gate = Self {
            set: set.map_err(|error| Fault::call("epoll_create", error))?,
            timer: timer.map_err(|error| Fault::call("timerfd_create", error))?,
            alarm: None,
        };
        gate.show(gate.timer.as_fd(), true)?;
        gate.show(inner, true)?;
        Ok(gate)
    }

    pub(super) fn show(&self, fd: BorrowedFd<'_>, shown: bool) -> Result<(), Fault> {
        let data = epoll::EventData::new_u64(0);
        match shown {
            true => epoll::add(&self.set, fd, data, epoll::EventFlags::IN),
            false => epoll::delete(&self.set, fd),
        }
        .map_err(|error| Fault::call("epoll_ctl", error))
    }

    /// Replaces the alarm, which also quiets one that has rung.
    pub(super) fn set_alarm(&mut self, at: Option<Instant>) -> Result<(), Fault> {
        if std::mem::replace(&mut self.alarm, at) == at {
            return Ok(());
        }
        // Zero would turn the timer off.
        let left = |at: Instant| (at - Instant::now()).max(Duration::from_nanos(1));
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: (at.map_or(Duration::ZERO, left).try_into()).unwrap_or_default(),
        };
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)
            .map(drop)
            .map_err(|error| Fault::call("timerfd_settime", error))
    }
}

impl AsFd for Gate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }
}
