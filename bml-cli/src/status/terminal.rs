//! The whole screen, for as long as a live view runs. However that ends, the terminal is as it was.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;
use std::{mem, ptr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The other screen, with no cursor and no wrapping of long lines; and the way back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l";

/// Those that end or suspend a process, and that another can send.
const LEAVING: [c_int; 9] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGXCPU,
    libc::SIGTSTP,
];

pub enum Input {
    Nothing,
    Redraw,
    Quit,
}

pub struct Terminal {
    signals: OwnedFd,
    /// The keyboard's settings, unless standard input is something else.
    settings: Option<libc::termios>,
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: all zeros is a valid set, and each pointer is to a local.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        signals
            .into_iter()
            .for_each(|it| _ = libc::sigaddset(&mut set, it));
        set
    }
}

fn mask(how: c_int, set: &libc::sigset_t) {
    // SAFETY: the pointers are valid or null.
    unsafe { libc::pthread_sigmask(how, set, ptr::null_mut()) };
}

fn write(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
}

impl Terminal {
    /// It blocks signals, so it must come before any other thread.
    pub fn take() -> io::Result<Self> {
        let set = set_of(LEAVING.into_iter().chain([libc::SIGWINCH, libc::SIGCONT]));
        // SAFETY: the set is valid, and a descriptor that the call gives is nobody else's.
        let signals =
            match unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
                -1 => return Err(io::Error::last_os_error()),
                // SAFETY: as above.
                descriptor => unsafe { OwnedFd::from_raw_fd(descriptor) },
            };
        mask(libc::SIG_BLOCK, &set);
        let mut terminal = Self {
            signals,
            settings: None,
        };
        terminal.enter();
        Ok(terminal)
    }

    fn enter(&mut self) {
        // From the background, as under `timeout`, touching the keyboard would stop the process.
        // SAFETY: all zeros is a valid `termios`, and each pointer is to a local.
        unsafe {
            let mut settings: libc::termios = mem::zeroed();
            let is_ours = io::stdin().is_terminal() && libc::tcgetpgrp(0) == libc::getpgrp();
            if is_ours && libc::tcgetattr(0, &mut settings) == 0 {
                self.settings.get_or_insert(settings);
                settings.c_lflag &= !(libc::ICANON | libc::ECHO);
                (settings.c_cc[libc::VMIN], settings.c_cc[libc::VTIME]) = (1, 0);
                libc::tcsetattr(0, libc::TCSANOW, &settings);
            }
        }
        write(ENTER).ok();
    }

    fn leave(&mut self) {
        write(LEAVE).ok();
        if let Some(settings) = self.settings.take() {
            // SAFETY: the pointer is to a local.
            unsafe { libc::tcsetattr(0, libc::TCSANOW, &settings) };
        }
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        // SAFETY: all zeros is a valid `winsize`, which is what this request fills.
        let size = unsafe {
            let mut size: libc::winsize = mem::zeroed();
            libc::ioctl(1, libc::TIOCGWINSZ, &mut size);
            size
        };
        match (size.ws_col, size.ws_row) {
            (0, _) | (_, 0) => (80, 24),
            (columns, rows) => (columns.into(), rows.into()),
        }
    }

    /// Each line is cleared just before it is written, so nothing flickers.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        let lines = (0..self.size().1).map(|row| lines.get(row).map_or("", String::as_str));
        write(&format!(
            "\x1b[H\x1b[K{}",
            Vec::from_iter(lines).join("\r\n\x1b[K")
        ))
    }

    /// Waits for a key or a signal. One that ends the process does so here.
    pub fn wait(&mut self, time: Duration) -> Input {
        let stdin = io::stdin();
        let mut watched = vec![PollFd::new(&self.signals, PollFlags::IN)];
        watched.extend(self.settings.map(|_| PollFd::new(&stdin, PollFlags::IN)));
        poll(
            &mut watched,
            Some(&Timespec::try_from(time).unwrap_or_default()),
        )
        .ok();
        let has_key = watched.get(1).is_some_and(|it| !it.revents().is_empty());

        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        if rustix::io::read(&self.signals, &mut bytes).is_ok() {
            let [a, b, c, d, ..] = bytes;
            self.follow(c_int::from_ne_bytes([a, b, c, d]));
            return Input::Redraw;
        }
        match has_key.then(|| rustix::io::read(&stdin, &mut bytes)) {
            None => Input::Nothing,
            Some(Ok(len @ 1..)) if !bytes[..len].contains(&b'q') => Input::Redraw,
            Some(_) => Input::Quit,
        }
    }

    /// Lets the signal do what it would have done, with the terminal put back meanwhile.
    fn follow(&mut self, signal: c_int) {
        if LEAVING.contains(&signal) {
            self.leave();
            mask(libc::SIG_UNBLOCK, &set_of([signal]));
            // SAFETY: the call takes only a value.
            unsafe { libc::raise(signal) };
            mask(libc::SIG_BLOCK, &set_of([signal]));
        }
        if signal != libc::SIGWINCH {
            self.enter();
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.leave();
    }
}
