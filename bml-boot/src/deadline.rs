//! Waits that end on time, however often a signal interrupts them.

use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

/// How long past a deadline a rank may spend finding out who is to blame.
pub(crate) const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Deadline(Instant);

impl Deadline {
    pub fn after(wait: Duration) -> Self {
        Self(Instant::now() + wait)
    }

    pub fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// This deadline, or the end of `wait` if that comes first.
    pub fn at_most(self, wait: Duration) -> Self {
        Self::after(wait.min(self.remaining()))
    }

    pub fn has_passed(self) -> bool {
        self.remaining().is_zero()
    }

    pub fn send_all(self, socket: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match send(&socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(Errno::AGAIN | Errno::INTR) => self.wait(&socket, PollFlags::OUT)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Appends at least one byte to `buffer`. The end of the stream is an error.
    pub fn receive(self, socket: impl AsFd, buffer: &mut Vec<u8>) -> io::Result<()> {
        while !receive_now(&socket, buffer)? {
            self.wait(&socket, PollFlags::IN)?;
        }
        Ok(())
    }

    /// Runs a library's call that has no deadline of its own, and may open descriptors or start
    /// threads. If it is late, it is left behind on its thread.
    pub fn run<T: Send + 'static>(
        self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = mpsc::channel();
        let thread = bml_host::spawn("bml-boot", move || {
            drop(sender.send(bml_host::above_standard(call)));
        })?;
        match receiver.recv_timeout(self.remaining()) {
            Ok(result) => {
                let _ = thread.join();
                Ok(result)
            }
            Err(RecvTimeoutError::Timeout) => Err(io::ErrorKind::TimedOut.into()),
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("the call panicked")),
        }
    }

    fn wait(self, socket: impl AsFd, flags: PollFlags) -> io::Result<()> {
        if self.has_passed() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let timeout = Timespec::try_from(self.remaining()).ok();
        match poll(&mut [PollFd::new(&socket, flags)], timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// Appends what has arrived, and says whether anything had. The end of the stream is an error.
pub(crate) fn receive_now(socket: impl AsFd, buffer: &mut Vec<u8>) -> io::Result<bool> {
    let mut chunk = [0; 16 << 10];
    match recv(socket, &mut chunk, RecvFlags::DONTWAIT) {
        Ok((0, _)) => Err(io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "connection closed",
        )),
        Ok((length, _)) => {
            buffer.extend_from_slice(&chunk[..length]);
            Ok(true)
        }
        Err(Errno::AGAIN | Errno::INTR) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
