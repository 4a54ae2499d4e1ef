//! The buffers that one peer has lent, which stay mapped until it withdraws them.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bml_host::Descriptor;
use btl_core::{RemoteKey, Span};
use rustix::process::{Resource, getrlimit};

use crate::message::Message;
use crate::regions::{self, Key};
use crate::socket;
use crate::sys::{ReadOnly, Shared};

/// The most requests that wait for an answer.
pub(crate) const MAX_ASKED: usize = 32;
/// A quarter of the usual `vm.max_map_count`. The rest is the program's.
const MAX_MAPPINGS: usize = 16 << 10;
/// Loans take at most one part in this many of `ulimit -v`.
const ADDRESS_SPACE_PARTS: u64 = 8;

/// The loans of the whole process, since both limits are the process's.
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);
static MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(crate) enum Loan {
    Asked,
    Mapped(Borrowed),
    Unavailable,
}

pub(crate) struct Borrowed {
    pages: ReadOnly,
    /// Where the registration starts in the first page.
    lead: usize,
    len: usize,
}

impl Borrowed {
    /// Fills `target` from this offset in the registration. False if that runs past the end.
    pub(crate) fn copy_to(&self, offset: u64, target: Span) -> bool {
        let at = usize::try_from(offset).unwrap_or(usize::MAX);
        self.pages.copy_to(at.saturating_add(self.lead), target)
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        MAPPINGS.fetch_sub(1, Relaxed);
        MAPPED_BYTES.fetch_sub(self.len, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Loans {
    asked: Vec<Key>,
    /// By the owner's slot, which holds one registration at a time.
    settled: BTreeMap<u32, (Key, Loan)>,
    recalls: u64,
}

impl Loans {
    /// The state of the key's loan, which is asked for if need be.
    pub(crate) fn get(&mut self, key: Key, socket: &Descriptor) -> Option<&Loan> {
        if let Some((_, loan)) = self.settled.get(&key.slot).filter(|(held, _)| *held == key) {
            return Some(loan);
        }
        if !self.asked.contains(&key) {
            if self.asked.len() == MAX_ASKED {
                return None;
            }
            socket::send(socket, Message::Borrow(key.encode()), &[]).ok()?;
            self.asked.push(key);
        }
        Some(&Loan::Asked)
    }

    pub(crate) fn awaits_answer(&self) -> bool {
        !self.asked.is_empty()
    }

    pub(crate) fn answered(
        &mut self,
        key: &RemoteKey,
        file: Option<&Descriptor>,
        offset: u64,
        page: &Shared,
    ) {
        if let Some(at) = self.asked.iter().position(|asked| asked.encode() == *key) {
            let key = self.asked.swap_remove(at);
            // Its recall may have been seen already.
            if !key.is_listed(page) {
                return;
            }
            let mapped = file.and_then(|file| self.map(key, file, offset));
            let loan = mapped.map_or(Loan::Unavailable, Loan::Mapped);
            self.settled.insert(key.slot, (key, loan));
        }
    }

    fn map(&mut self, key: Key, file: &Descriptor, offset: u64) -> Option<Borrowed> {
        let lead = key.address as usize % rustix::param::page_size();
        let len = usize::try_from(key.len).ok()?.checked_add(lead)?;
        let budget = getrlimit(Resource::As).current.unwrap_or(u64::MAX) / ADDRESS_SPACE_PARTS;
        let others = budget.checked_sub(len as u64)?;
        while MAPPINGS.load(Relaxed) >= MAX_MAPPINGS || MAPPED_BYTES.load(Relaxed) as u64 > others {
            self.drop_any(key.digest())?;
        }
        let pages = ReadOnly::map(file.as_fd(), offset, len).ok()?;
        MAPPINGS.fetch_add(1, Relaxed);
        MAPPED_BYTES.fetch_add(len, Relaxed);
        Some(Borrowed { pages, lead, len })
    }

    /// Chooses by chance: with buffers that are used in turn, the oldest is the next one needed.
    fn drop_any(&mut self, chance: u64) -> Option<()> {
        let slots = u64::from(*self.settled.last_key_value()?.0) + 1;
        let slot = *self.settled.range((chance % slots) as u32..).next()?.0;
        self.settled.remove(&slot).map(drop)
    }

    /// Unmaps what the owner of `page` has withdrawn.
    pub(crate) fn return_withdrawn(&mut self, page: &Shared) {
        let recalls = regions::recalls(page);
        if std::mem::replace(&mut self.recalls, recalls) != recalls {
            self.settled.retain(|_, (key, _)| key.is_listed(page));
        }
    }
}
