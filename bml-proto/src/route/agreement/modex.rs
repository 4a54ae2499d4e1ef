//! The first round: every rank publishes its modules, or why it has none to publish.

use std::collections::BTreeMap;

use bml_boot::Gathered;
use serde::{Deserialize, Serialize};

use super::message::{Message, digest, garbled, open_all, tidy};
use super::ranks::{Ranks, by_first_rank};
use super::{AgreementError, MAX_RANKS, Scope};
use crate::route::directory::{Directory, DirectoryBuilder, Interner};
use crate::route::listing::Listing;

const MAX_WARNINGS: usize = 32;
const REFUSALS_SHOWN: usize = 8;
const HOSTS_SHOWN: usize = 3;

/// What a rank says about itself. It holds the endpoint's secret, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Advert {
    pub size: u32,
    pub hostname: String,
    /// A rank that cannot open still takes part, so that the others need not wait for it.
    pub offer: Result<Offer, Refusal>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub secret: [u8; 16],
    /// From [`Listing::encode`].
    pub listing: Vec<u8>,
    pub scope: Scope,
    pub declines: Vec<Decline>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub cause: String,
    pub bad_parameter: bool,
}

/// A selected component that offered no module.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Decline {
    pub component: String,
    pub cause: String,
    /// It broke, rather than finding nothing to open.
    pub failed: bool,
}

impl Message for Advert {
    const ROUND: u8 = 1;
}

impl Advert {
    pub fn encode(mut self, rank: u32) -> Vec<u8> {
        self.tidy();
        self.seal(rank)
    }

    fn tidy(&mut self) {
        tidy(&mut self.hostname);
        match &mut self.offer {
            Ok(offer) => {
                offer.warnings.truncate(MAX_WARNINGS);
                offer.warnings.iter_mut().for_each(tidy);
                for decline in &mut offer.declines {
                    tidy(&mut decline.component);
                    tidy(&mut decline.cause);
                }
            }
            Err(refusal) => {
                refusal.cause = refusal.cause.replace('\n', "; ");
                tidy(&mut refusal.cause);
            }
        }
    }
}

/// What is kept of each rank only to explain things.
pub struct Profiles {
    /// Indexes into the other two.
    by_rank: Vec<(u32, u32)>,
    hostnames: Vec<Box<str>>,
    declines: Vec<Vec<Decline>>,
}

impl Profiles {
    pub fn hostname(&self, rank: u32) -> &str {
        &self.hostnames[self.by_rank[rank as usize].0 as usize]
    }

    pub(super) fn declines(&self, rank: u32) -> &[Decline] {
        &self.declines[self.by_rank[rank as usize].1 as usize]
    }

    /// Such as `ranks 2-3,8 on node1, node4`.
    pub(super) fn name(&self, ranks: &Ranks) -> String {
        let mut hosts = Vec::new();
        for host in ranks.iter().map(|rank| self.hostname(rank)) {
            if hosts.contains(&host) {
                continue;
            }
            if hosts.len() == HOSTS_SHOWN {
                return format!("{ranks} on {} and other hosts", hosts.join(", "));
            }
            hosts.push(host);
        }
        format!("{ranks} on {}", hosts.join(", "))
    }
}

/// Every rank's advert.
pub struct Modex {
    pub(super) rank: u32,
    pub(super) directory: Directory,
    pub(super) profiles: Profiles,
    pub(super) scope: Scope,
    pub(super) warnings: Vec<(String, Ranks)>,
    pub(super) digest: [u8; 16],
}

impl Modex {
    /// To be asked before any exchange, since it does not depend on one.
    pub fn check_size(rank: u32, size: u32) -> Result<(), AgreementError> {
        if rank < size && size <= MAX_RANKS {
            Ok(())
        } else {
            Err(AgreementError::Size { rank, size })
        }
    }

    pub fn gather(rank: u32, size: u32, adverts: &Gathered) -> Result<Self, AgreementError> {
        Self::check_size(rank, size)?;
        let mut directory = DirectoryBuilder::default();
        let (mut hostnames, mut declines) = (Interner::default(), Interner::default());
        let mut by_rank = Vec::with_capacity(adverts.len());
        let mut warnings = BTreeMap::<String, Ranks>::new();
        let mut refusals = BTreeMap::<String, Ranks>::new();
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
                    let listing = Listing::decode(&offer.listing).map_err(|e| garbled(from, e))?;
                    directory.push(offer.secret, listing);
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
            let hostname = hostnames.intern(advert.hostname.into_boxed_str());
            by_rank.push((hostname, declines.intern(declined)));
        }

        let profiles = Profiles {
            by_rank,
            hostnames: hostnames.into_values(),
            declines: declines.into_values(),
        };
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
