//! The one place where a drain of many processes is decided, so that they all keep it or none does.
//!
//! It is a file in memory, which the command locks for as long as it runs and each process can only
//! read. One byte in it means that the drain stands. An empty one that is unlocked means that the
//! command has given up or was killed. A process reads the same there however late it looks.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{FlockOperation, MemfdFlags, Mode, fchmod, flock, fstat, memfd_create};
use rustix::io::Errno;

/// The command's side. Dropping it before [`commit`](Self::commit) calls the drain off.
#[derive(Debug)]
pub struct Decision {
    writer: OwnedFd,
    reader: File,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Open,
    Committed,
    CalledOff,
}

impl Decision {
    /// # Errors
    /// If the system refuses a file.
    pub fn new() -> io::Result<Self> {
        let writer = memfd_create("bml-drain", MemfdFlags::CLOEXEC)?;
        // Another user's process could otherwise open it again for writing.
        fchmod(&writer, Mode::RUSR)?;
        flock(&writer, FlockOperation::LockExclusive)?;
        let reader = File::open(format!("/proc/self/fd/{}", writer.as_raw_fd()))?;
        Ok(Self { writer, reader })
    }

    /// What goes to each process with the requests.
    pub fn attachment(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    /// Makes the drain stand in every process.
    ///
    /// # Errors
    /// If memory is short. It is then called off.
    pub fn commit(self) -> io::Result<()> {
        rustix::io::write(&self.writer, b"y")?;
        Ok(())
    }
}

pub(super) fn read(attachment: impl AsFd) -> Verdict {
    // In this order, or a command that commits and exits in between would seem to have given up.
    let runs = flock(&attachment, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK);
    match fstat(&attachment).is_ok_and(|it| it.st_size > 0) {
        true => Verdict::Committed,
        false if runs => Verdict::Open,
        false => Verdict::CalledOff,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_sees_how_it_ended_and_cannot_change_that() {
        for verdict in [Verdict::Committed, Verdict::CalledOff] {
            let decision = Decision::new().unwrap();
            let theirs = decision.attachment().try_clone_to_owned().unwrap();
            assert!(rustix::io::write(&theirs, b"y").is_err());
            assert_eq!(read(&theirs), Verdict::Open);
            match verdict {
                Verdict::Committed => decision.commit().unwrap(),
                _ => drop(decision),
            }
            // Another test's fork may hold the lock for a moment.
            while read(&theirs) == Verdict::Open {
                std::thread::yield_now();
            }
            assert_eq!(read(&theirs), verdict);
        }
    }
}
