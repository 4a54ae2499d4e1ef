//! Single-copy reads of one peer's memory: from a mapping where it lends one, and otherwise by
//! cross-memory attach.

use std::os::fd::{AsFd, OwnedFd};

use btl_core::{Read, RemoteKey};
use rustix::io::Errno;

use crate::link::Peer;
use crate::message::Message;
use crate::regions::Key;
use crate::socket;
use crate::sys::{Process, ReadOnly};

/// The most buffers of one peer that are mapped or asked for at a time.
const MAX_LOANS: usize = 32;
/// The most reads that wait for a file.
const MAX_PARKED: usize = 256;

enum Loan {
    Asked,
    Mapped(ReadOnly),
    Unavailable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    Refused,
    /// The read comes back from [`Reader::lent`].
    Parked,
}

#[derive(Default)]
pub(crate) struct Reader {
    /// Least recently used first.
    loans: Vec<(Key, Loan)>,
    parked: Vec<Read>,
    /// The kernel has refused cross-memory attach to this peer, and is not asked again.
    denied: bool,
}

impl Reader {
    pub(crate) fn read(
        &mut self,
        read: Read,
        peer: &Peer,
        process: Process,
        socket: &OwnedFd,
    ) -> Outcome {
        let end = read.offset.checked_add(read.target.len() as u64);
        let key = Key::decode(&read.key)
            .filter(|key| end.is_some_and(|end| end <= key.len) && key.stands(peer.page()));
        let Some(key) = key else {
            return Outcome::Refused;
        };
        let loan = key.has_file.then(|| self.loan(key, socket)).flatten();
        let awaited = matches!(loan, Some(Loan::Asked));
        let copied = match loan {
            Some(Loan::Mapped(file)) => file.copy_to(file_offset(key, read.offset), read.target),
            _ => self.attach(key, read, peer, process),
        };
        if copied && key.stands(peer.page()) {
            Outcome::Done
        } else if !copied && awaited && self.parked.len() < MAX_PARKED {
            self.parked.push(read);
            Outcome::Parked
        } else {
            Outcome::Refused
        }
    }

    fn attach(&mut self, key: Key, read: Read, peer: &Peer, process: Process) -> bool {
        if self.denied {
            return false;
        }
        let witness = peer.introduction.address.wrapping_add(key.word_at() as u64);
        match process.read(witness, key.address + read.offset, read.target) {
            // Another process that has been given the peer's pid does not hold this word.
            Ok(word) => word == key.digest(),
            Err(Errno::FAULT | Errno::NOMEM | Errno::INTR) => false,
            Err(error) => {
                bml_host::log_later!(DEBUG, "no cross-memory attach to this peer: {error}");
                self.denied = true;
                false
            }
        }
    }

    /// The state of the key's file, which is asked for if need be.
    fn loan(&mut self, key: Key, socket: &OwnedFd) -> Option<&Loan> {
        if let Some(at) = self.loans.iter().position(|(held, _)| *held == key) {
            self.loans[at..].rotate_left(1);
        } else {
            if self.loans.len() == MAX_LOANS {
                let settled = |(_, loan): &(Key, Loan)| !matches!(loan, Loan::Asked);
                self.loans.remove(self.loans.iter().position(settled)?);
            }
            socket::send(socket, Message::Borrow(key.encode()), &[]).ok()?;
            self.loans.push((key, Loan::Asked));
        }
        self.loans.last().map(|(_, loan)| loan)
    }

    /// Takes the peer's answer, and returns the reads that waited for it.
    pub(crate) fn lent(&mut self, key: &RemoteKey, file: Option<&OwnedFd>) -> Vec<Read> {
        let asked = self
            .loans
            .iter_mut()
            .find(|(held, _)| held.encode() == *key);
        if let Some((key, loan)) = asked {
            let len = file_offset(*key, key.len);
            let mapped = file.and_then(|file| ReadOnly::map(file.as_fd(), len).ok());
            *loan = mapped.map_or(Loan::Unavailable, Loan::Mapped);
        }
        self.parked
            .extract_if(.., |read| read.key == *key)
            .collect()
    }

    /// Unmaps what the peer has withdrawn.
    pub(crate) fn return_withdrawn(&mut self, peer: &Peer) {
        self.loans
            .retain(|(key, loan)| matches!(loan, Loan::Asked) || key.stands(peer.page()));
    }
}

/// The file starts with the page in which the registration does.
fn file_offset(key: Key, offset: u64) -> usize {
    let within_page = key.address % rustix::param::page_size() as u64;
    usize::try_from(within_page + offset).unwrap_or(usize::MAX)
}
