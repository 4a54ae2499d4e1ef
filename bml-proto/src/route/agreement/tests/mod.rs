//! Whole jobs, with the all-gather done in memory.

mod exchange;
mod outcomes;
mod scale;
mod symmetry;

use bml_boot::Gathered;
use btl_core::ModuleInfo;

use super::*;
use crate::route::fixtures::{failed, module_list, openib, tcp};
use crate::route::module_list::ModuleList;

/// A rank, and what is going to happen to it.
#[derive(Clone)]
struct Process {
    advertised: ModuleList,
    /// The modules that fail in `add_procs`.
    failing: Vec<u8>,
    /// Its own modules, each with a remote one that it does not reach.
    blind: Vec<(u8, ModuleInfo)>,
    scope: Scope,
    declines: Vec<Decline>,
    warnings: Vec<String>,
    refusal: Option<Refusal>,
    caller: Option<Caller>,
}

impl Process {
    fn new(advertised: ModuleList) -> Self {
        Self {
            advertised,
            failing: Vec::new(),
            blind: Vec::new(),
            scope: Scope::Pair,
            declines: Vec::new(),
            warnings: Vec::new(),
            refusal: None,
            caller: None,
        }
    }

    fn advert(&self, rank: u32, size: u32) -> Vec<u8> {
        let [.., a, b, c, d] = self.advertised.host.to_bytes();
        let offer = Contribution {
            caller: self.caller,
            secret: u128::from(rank).to_le_bytes(),
            module_list: self.advertised.encode(),
            scope: self.scope,
            declines: self.declines.clone(),
            warnings: self.warnings.clone(),
        };
        let advert = Advert {
            size,
            hostname: format!("node{}", u32::from_be_bytes([a, b, c, d])),
            offer: self.refusal.clone().map_or(Ok(offer), Err),
        };
        advert.encode(rank)
    }

    fn reaches(&self, module: u8, remote: &ModuleInfo) -> bool {
        !self
            .blind
            .iter()
            .any(|(own, far)| *own == module && far == remote)
    }

    fn claims(&self, modex: &Modex) -> Vec<u8> {
        let mut own = self.advertised.clone();
        for id in self.failing.iter().copied().map(usize::from) {
            own.modules[id] = failed(own.modules[id].clone());
        }
        modex.claims(&own, &mut |module, remote| self.reaches(module, remote))
    }
}

/// One rank a host, with openib as module 0 and tcp as module 1.
fn cluster(size: u32) -> Vec<Process> {
    let process = |host: u32| {
        let [.., high, low] = (host + 1).to_be_bytes();
        let ib = openib("ib0:1", &format!("10.8.{high}.{low}/16"));
        Process::new(module_list(
            host,
            [ib, tcp("eth0", &format!("10.0.{high}.{low}/16"))],
        ))
    };
    (0..size).map(process).collect()
}

fn adverts(job: &[Process]) -> Gathered {
    let ranked = (0..).zip(job);
    ranked
        .map(|(rank, process)| process.advert(rank, job.len() as u32))
        .collect()
}

/// Every rank's state after the first round, and its part in the second.
fn first_round(job: &[Process]) -> (Vec<Modex>, Gathered) {
    let adverts = adverts(job);
    let step = |(rank, process): (u32, &Process)| {
        let modex = Modex::gather(rank, job.len() as u32, &adverts).unwrap();
        let claims = process.claims(&modex);
        (modex, claims)
    };
    let (modexes, claims): (_, Vec<_>) = (0..).zip(job).map(step).unzip();
    (modexes, claims.into_iter().collect())
}

fn drafts(job: &[Process]) -> Vec<Draft> {
    let (modexes, claims) = first_round(job);
    modexes
        .into_iter()
        .map(|modex| modex.reduce(&claims).unwrap())
        .collect()
}

/// Every rank's agreement, or the error. Checks that all ranks end alike.
fn confirm(drafts: Vec<Draft>) -> Result<Vec<Agreement>, AgreementError> {
    let reports: Gathered = drafts.iter().map(Draft::report).collect();
    let ends: Vec<_> = drafts
        .into_iter()
        .map(|draft| draft.confirm(&reports))
        .collect();
    let views: Vec<_> = (ends.iter())
        .map(|end| {
            end.as_ref()
                .map(|agreed| (agreed.digest(), fallbacks(agreed)))
        })
        .collect();
    assert!(views.iter().all(|view| *view == views[0]), "{views:#?}");
    ends.into_iter().collect()
}

fn agree(job: &[Process]) -> Result<Vec<Agreement>, AgreementError> {
    confirm(drafts(job))
}

fn transport(agreement: &Agreement, to: u32) -> String {
    let rank_table = agreement.rank_table();
    let best = usize::from(rank_table.plan(to)[0].local);
    rank_table
        .module_list(rank_table.rank())
        .modules
        .swap_remove(best)
        .component
}

fn fallbacks(agreement: &Agreement) -> Vec<String> {
    agreement
        .fallbacks()
        .iter()
        .map(Fallback::to_string)
        .collect()
}

fn pairs(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(move |a| (0..size).filter(move |&b| a != b).map(move |b| (a, b)))
}
