//! The second round's message: what a rank still claims after `add_procs`.
//!
//! The first round already says who should reach whom, so a rank sends only what differs from that.
//! The round is an all-reduce, but each rank does the reduction itself, over an all-gather, which
//! every launcher has.

use btl_core::ModuleInfo;
use serde::{Deserialize, Serialize};

use super::error::AgreementError;
use super::message::{Message, garbled, tidy};
use crate::route::directory::Directory;
use crate::route::module_list::ModuleList;
use crate::route::pairing::compatible;
use crate::route::rank_table::{Exception, Withdrawn};

/// Keeps the round linear in the size of the job. A rail whose exception finds no room stays in
/// the plan at both ends, fails to connect, and is failed over like any other.
pub(super) const MAX_EXCEPTIONS: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Claims {
    /// Bit `n` is set if module `n` failed.
    pub failed: u32,
    /// One for each set bit, lowest first.
    pub causes: Vec<String>,
    pub exceptions: Vec<Exception>,
}

impl Message for Claims {
    const ROUND: u8 = 2;
}

impl Claims {
    pub fn new(own: &ModuleList, exceptions: Vec<Exception>) -> Self {
        let mut claims = Self {
            exceptions,
            ..Self::default()
        };
        for (id, module) in (0..u32::BITS).zip(&own.modules) {
            if let Some(cause) = module.failure() {
                claims.failed |= 1 << id;
                claims.causes.push(cause.to_owned());
            }
        }
        claims.causes.iter_mut().for_each(tidy);
        claims
    }

    pub fn check(&self, from: u32, directory: &Directory) -> Result<(), AgreementError> {
        let highest = (u32::BITS - self.failed.leading_zeros()) as usize;
        if self.causes.len() != self.failed.count_ones() as usize {
            Err(garbled(from, "its failures and their causes do not match"))
        } else if highest > 0 && highest > directory.module_list(from).modules.len() {
            Err(garbled(from, "it names a module that it never advertised"))
        } else if self.exceptions.len() > MAX_EXCEPTIONS {
            Err(garbled(from, "it has too many exceptions"))
        } else {
            Ok(())
        }
    }

    /// Adds what rank `me` needs to know of the claims of rank `from`.
    pub fn apply(self, from: u32, me: u32, withdrawn: &mut Withdrawn) {
        let failed = (0..u32::BITS as u8).filter(|id| self.failed >> id & 1 == 1);
        for (id, mut cause) in failed.zip(self.causes) {
            tidy(&mut cause);
            withdrawn.failures.insert((from, id), cause);
        }
        if from == me {
            withdrawn.own_exceptions = self.exceptions;
        } else {
            let about_us = (self.exceptions.iter()).filter(|e| e.ranks.contains(&me));
            (withdrawn.peer_exceptions).extend(about_us.map(|e| (from, e.remote, e.local)));
        }
    }
}

/// The remote modules that those of rank `me` ought to reach, and say that they do not.
pub(super) fn exceptions(
    me: u32,
    own: &ModuleList,
    directory: &Directory,
    reaches: &mut dyn FnMut(u8, &ModuleInfo) -> bool,
) -> Vec<Exception> {
    let mut found: Vec<Exception> = Vec::new();
    for rank in (0..directory.size()).filter(|&rank| rank != me) {
        let module_list = directory.module_list(rank);
        for (local, ours) in own.usable() {
            for (remote, theirs) in module_list.usable() {
                if !compatible(ours, theirs, own.host == module_list.host)
                    || reaches(local, &theirs.info)
                {
                    continue;
                }
                let has_room = found.len() < MAX_EXCEPTIONS;
                let latest = (found.iter_mut()).rfind(|e| (e.local, e.remote) == (local, remote));
                match latest {
                    Some(run) if run.ranks.end == rank => run.ranks.end += 1,
                    _ if has_room => found.push(Exception {
                        local,
                        remote,
                        ranks: rank..rank + 1,
                    }),
                    _ => {}
                }
            }
        }
    }
    found
}
