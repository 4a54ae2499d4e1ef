//! Single-copy reads of one peer's memory: from a mapping where it lends one, and otherwise by
//! cross-memory attach.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bml_host::Descriptor;
use btl_core::{Fault, Read, RemoteKey};
use rustix::io::Errno;

use crate::loans::{Loan, Loans};
use crate::page::PeerPage;
use crate::regions::Key;
use crate::sys::PeerProcess;

/// The most reads that wait for a file.
const MAX_PARKED: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadOutcome {
    Done,
    Refused,
    /// The read comes back from [`Reader::lent`].
    Parked,
}

#[derive(Default)]
pub(crate) struct Reader {
    loans: Loans,
    parked: Vec<Read>,
    /// Why the kernel refused cross-memory attach to this peer. It is not asked again.
    denied: Option<Errno>,
}

impl Reader {
    pub(crate) fn read(
        &mut self,
        read: Read,
        peer: &PeerPage,
        process: PeerProcess,
        socket: &Descriptor,
    ) -> ReadOutcome {
        let end = read.offset.checked_add(read.target.len() as u64);
        let key = Key::decode(&read.key)
            .filter(|key| end.is_some_and(|end| end <= key.len) && key.stands(peer.memory()));
        let Some(key) = key else {
            return ReadOutcome::Refused;
        };
        let loan = key.has_file.then(|| self.loans.get(key, socket)).flatten();
        let awaited = matches!(loan, Some(Loan::Asked));
        let copied = match loan {
            Some(Loan::Mapped(pages)) => pages.copy_to(read.offset, read.target),
            _ => self.attach(key, read, peer, process),
        };
        if copied && key.stands(peer.memory()) {
            ReadOutcome::Done
        } else if !copied && awaited && self.parked.len() < MAX_PARKED {
            self.parked.push(read);
            ReadOutcome::Parked
        } else {
            ReadOutcome::Refused
        }
    }

    fn attach(&mut self, key: Key, read: Read, peer: &PeerPage, process: PeerProcess) -> bool {
        if self.denied.is_some() {
            return false;
        }
        let proof = peer.address().wrapping_add(key.word_at() as u64);
        match process.read(proof, key.address + read.offset, read.target) {
            // Another process that has been given the peer's pid does not hold this word.
            Ok(word) => word == key.digest(),
            Err(Errno::FAULT | Errno::NOMEM | Errno::INTR) => false,
            Err(error) => {
                bml_host::log_later!(DEBUG, "no cross-memory attach to this peer: {error}");
                self.denied = Some(error);
                false
            }
        }
    }

    /// For a user who asked for cross-memory attach: says, once in a process, that it was denied.
    pub(crate) fn warn_if_denied(&self) {
        static WARNED: AtomicBool = AtomicBool::new(false);
        let Some(error) = self.denied.filter(|_| !WARNED.swap(true, Relaxed)) else {
            return;
        };
        // Asking the kernel to let peers in would also let them trace the program.
        let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        let remedy = match scope.as_deref().map(str::trim) {
            Ok(scope @ ("1" | "2" | "3")) => {
                format!("kernel.yama.ptrace_scope is {scope}, and must be 0")
            }
            _ => "check for a system-call filter, or separate PID namespaces".to_owned(),
        };
        let fault = Fault::call("process_vm_readv", error);
        bml_host::log_later!(
            WARN,
            "sm: btl_sm_single_copy_from is set, but cross-memory attach is denied ({fault}), so \
             those messages go through the ring; {remedy}"
        );
    }

    /// Whether the peer's next message may carry a file.
    pub(crate) fn awaits_file(&self) -> bool {
        self.loans.awaits_answer()
    }

    /// Unmaps what the peer has withdrawn.
    pub(crate) fn return_withdrawn(&mut self, peer: &PeerPage) {
        self.loans.return_withdrawn(peer.memory());
    }

    /// Takes the peer's answer, and returns the reads that waited for it.
    pub(crate) fn lent(
        &mut self,
        key: &RemoteKey,
        file: Option<&Descriptor>,
        offset: u64,
        peer: &PeerPage,
    ) -> Vec<Read> {
        self.loans.answered(key, file, offset, peer.memory());
        self.parked
            .extract_if(.., |read| read.key == *key)
            .collect()
    }
}
