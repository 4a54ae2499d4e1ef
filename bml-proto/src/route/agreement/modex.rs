//! What a rank knows between the first round and the second.

use std::collections::BTreeMap;

use bml_boot::Gathered;
use btl_core::ModuleInfo;

use super::advert::{Advert, Caller};
use super::claims::{self, Claims};
use super::draft::Draft;
use super::error::{AgreementError, MAX_RANKS};
use super::fallback;
use super::message::{Message, digest, garbled, open_all};
use super::scope::Scope;
use crate::route::directory::{Directory, DirectoryBuilder};
use crate::route::module_list::ModuleList;
use crate::route::profiles::{Profiles, ProfilesBuilder};
use crate::route::rank_table::{RankTable, Withdrawn};
use crate::route::ranks::{Ranks, by_first_rank};

const REFUSALS_SHOWN: usize = 8;

/// Every rank's advert. The name is Open MPI's, for "module exchange".
pub struct Modex {
    rank: u32,
    directory: Directory,
    profiles: Profiles,
    scope: Scope,
    warnings: Vec<(String, Ranks)>,
    /// A hash of the first round.
    digest: [u8; 16],
}

impl Modex {
    /// Checks the rank and size, which can be done before any exchange.
    ///
    /// # Errors
    /// If the rank is not in the job, or the job is too large.
    pub fn check_size(rank: u32, size: u32) -> Result<(), AgreementError> {
        if rank < size && size <= MAX_RANKS {
            Ok(())
        } else {
            Err(AgreementError::Size { rank, size })
        }
    }

    /// Reads the first all-gather.
    ///
    /// # Errors
    /// If some rank could not start, or its part is missing or cannot be read.
    pub fn gather(rank: u32, size: u32, adverts: &Gathered) -> Result<Self, AgreementError> {
        Self::check_size(rank, size)?;
        let mut directory = DirectoryBuilder::default();
        let mut profiles = ProfilesBuilder::default();
        let mut warnings = BTreeMap::<String, Ranks>::new();
        let mut refusals = BTreeMap::<String, Ranks>::new();
        let mut libraries = BTreeMap::new();
        let (mut scope, mut bad_parameter) = (Scope::Pair, false);

        for advert in open_all::<Advert>(size, adverts)? {
            let (from, mut advert) = advert?;
            if advert.size != size {
                let problem = format!("its job has {} ranks, not {size}", advert.size);
                return Err(garbled(from, problem));
            }
            advert.tidy();
            let declined = match advert.offer {
                Ok(offer) => {
                    let module_list =
                        ModuleList::decode(&offer.module_list).map_err(|e| garbled(from, e))?;
                    directory.push(offer.secret, module_list);
                    if let Some(Caller { program, library }) = offer.caller {
                        let first = *libraries.entry(program).or_insert((library, from));
                        if first.0 != library {
                            return Err(AgreementError::Crossed(first.1, from));
                        }
                    }
                    scope = scope.max(offer.scope);
                    for warning in offer.warnings {
                        warnings.entry(warning).or_default().push(from);
                    }
                    offer.declines
                }
                Err(refusal) => {
                    bad_parameter |= refusal.bad_parameter;
                    refusals.entry(refusal.cause).or_default().push(from);
                    Vec::new()
                }
            };
            profiles.push(advert.hostname, declined);
        }

        let profiles = profiles.finish();
        if !refusals.is_empty() {
            return Err(AgreementError::Refused {
                causes: describe_refusals(&by_first_rank(refusals), &profiles),
                bad_parameter,
            });
        }
        Ok(Self {
            rank,
            directory: directory.finish(),
            profiles,
            scope,
            warnings: by_first_rank(warnings),
            digest: digest([0; 16], adverts),
        })
    }

    /// This rank's part in the second all-gather. `own` is its module list after `add_procs`, and
    /// `reaches` asks one of its modules whether it reaches a remote one.
    pub fn claims(
        &self,
        own: &ModuleList,
        reaches: &mut dyn FnMut(u8, &ModuleInfo) -> bool,
    ) -> Vec<u8> {
        let exceptions = claims::exceptions(self.rank, own, &self.directory, reaches);
        Claims::new(own, exceptions).seal(self.rank)
    }

    /// Reads the second all-gather, and keeps for each pair only what both ends still claim.
    ///
    /// # Errors
    /// If a rank's part is missing or cannot be read.
    pub fn reduce(self, claims: &Gathered) -> Result<Draft, AgreementError> {
        let mut withdrawn = Withdrawn::default();
        for part in open_all::<Claims>(self.directory.size(), claims)? {
            let (from, part) = part?;
            part.check(from, &self.directory)?;
            part.apply(from, self.rank, &mut withdrawn);
        }
        let mut rank_table = RankTable::new(self.rank, self.directory, self.profiles, withdrawn);
        let mut fallbacks = fallback::find(&rank_table);
        if self.scope == Scope::Job {
            rank_table.drop_components(fallback::widen_to_job(&mut fallbacks));
        }
        let digest = digest(self.digest, claims);
        Ok(Draft::new(rank_table, digest, fallbacks, self.warnings))
    }
}

fn describe_refusals(refusals: &[(String, Ranks)], profiles: &Profiles) -> String {
    let mut lines: Vec<_> = (refusals.iter().take(REFUSALS_SHOWN))
        .map(|(cause, ranks)| format!("{} could not start: {cause}", profiles.name(ranks)))
        .collect();
    let unshown = refusals.iter().skip(REFUSALS_SHOWN);
    match unshown.map(|(_, ranks)| ranks.len()).sum() {
        0_usize => {}
        more => lines.push(format!("and {more} more, for other reasons")),
    }
    lines.join("\n")
}
