//! The second round: the all-reduce of what each rank still claims after `add_procs`.
//!
//! The modex already says who should reach whom, so a rank sends only its departures from that.
//! Each rank does the reduction itself, over an all-gather, which every launcher has.

use std::collections::BTreeMap;
use std::sync::Arc;

use bml_boot::Gathered;
use btl_core::ModuleInfo;
use serde::{Deserialize, Serialize};

use super::message::{Message, digest, garbled, open_all, tidy};
use super::{Agreement, AgreementError, Draft, Modex, Scope, fallback};
use crate::route::listing::Listing;
use crate::route::pairing::compatible;
use crate::route::roster::{Exception, Roster};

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

impl Modex {
    /// This rank's part, given its listing after `add_procs` and each module's own word on
    /// whether it reaches a remote one.
    pub fn claims(
        &self,
        own: &Listing,
        reaches: &mut dyn FnMut(u8, &ModuleInfo) -> bool,
    ) -> Vec<u8> {
        let mut claims = Claims {
            exceptions: self.exceptions(own, reaches),
            ..Claims::default()
        };
        for (id, module) in (0..u32::BITS).zip(&own.modules) {
            if let Some(cause) = module.failure() {
                claims.failed |= 1 << id;
                claims.causes.push(cause.to_owned());
            }
        }
        claims.causes.iter_mut().for_each(tidy);
        claims.seal(self.rank)
    }

    fn exceptions(
        &self,
        own: &Listing,
        reaches: &mut dyn FnMut(u8, &ModuleInfo) -> bool,
    ) -> Vec<Exception> {
        let mut found: Vec<Exception> = Vec::new();
        for rank in (0..self.directory.size()).filter(|&rank| rank != self.rank) {
            let listing = self.directory.listing(rank);
            for (local, ours) in own.usable() {
                for (remote, theirs) in listing.usable() {
                    if !compatible(ours, theirs, own.host == listing.host)
                        || reaches(local, &theirs.info)
                    {
                        continue;
                    }
                    let has_room = found.len() < MAX_EXCEPTIONS;
                    let latest =
                        (found.iter_mut()).rfind(|e| (e.local, e.remote) == (local, remote));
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

    /// Keeps for each pair only what both of its ends still claim.
    pub fn reduce(self, claims: &Gathered) -> Result<Draft, AgreementError> {
        let mut roster = Roster {
            profiles: self.profiles,
            rank: self.rank,
            directory: self.directory,
            failures: BTreeMap::new(),
            dropped: BTreeMap::new(),
            own_exceptions: Vec::new(),
            peer_exceptions: Vec::new(),
        };
        for part in open_all::<Claims>(roster.size(), claims)? {
            let (from, part) = part?;
            part.check(from, &roster)?;
            part.apply(from, &mut roster);
        }
        roster.peer_exceptions.sort_unstable();
        roster.peer_exceptions.shrink_to_fit();

        let mut fallbacks = fallback::find(&roster);
        if self.scope == Scope::Job {
            roster.dropped = fallback::widen_to_job(&mut fallbacks);
        }
        Ok(Draft {
            agreement: Agreement {
                roster: Arc::new(roster),
                digest: digest(self.digest, claims),
                fallbacks,
            },
            warnings: self.warnings,
        })
    }
}

impl Claims {
    fn check(&self, from: u32, roster: &Roster) -> Result<(), AgreementError> {
        let highest = (u32::BITS - self.failed.leading_zeros()) as usize;
        if self.causes.len() != self.failed.count_ones() as usize {
            Err(garbled(from, "its failures and their causes do not match"))
        } else if highest > 0 && highest > roster.directory.listing(from).modules.len() {
            Err(garbled(from, "it names a module that it never advertised"))
        } else if self.exceptions.len() > MAX_EXCEPTIONS {
            Err(garbled(from, "it has too many exceptions"))
        } else {
            Ok(())
        }
    }

    fn apply(self, from: u32, roster: &mut Roster) {
        let failed = (0..u32::BITS as u8).filter(|id| self.failed >> id & 1 == 1);
        for (id, mut cause) in failed.zip(self.causes) {
            tidy(&mut cause);
            roster.failures.insert((from, id), cause);
        }
        if from == roster.rank {
            roster.own_exceptions = self.exceptions;
        } else {
            let about_us = (self.exceptions.iter()).filter(|e| e.ranks.contains(&roster.rank));
            (roster.peer_exceptions).extend(about_us.map(|e| (from, e.remote, e.local)));
        }
    }
}
