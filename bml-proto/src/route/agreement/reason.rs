//! Why a pair has the route that it has, in words that are the same at both ends.

use std::collections::BTreeSet;

use super::fallback::failures_of;
use crate::route::left_out;
use crate::route::module_list::{ModuleDescriptor, ModuleList};
use crate::route::pairing::{RailPlan, explain_component, plan};
use crate::route::rank_table::RankTable;

/// One rank of a pair.
struct End {
    rank: u32,
    module_list: ModuleList,
}

impl End {
    fn modules<'a>(&'a self, component: &'a str) -> impl Iterator<Item = &'a ModuleDescriptor> {
        (self.module_list.modules.iter()).filter(move |module| module.component == component)
    }
}

/// Why this rank's traffic to `rank` takes the transport that was agreed.
pub(super) fn why_chosen(rank_table: &RankTable, rank: u32) -> String {
    let me = rank_table.rank();
    let rails = rank_table.plan(rank);
    let Some(best) = rails.first().filter(|_| rank != me) else {
        return "a rank needs no transport to reach itself".to_owned();
    };
    let ends = ends_of(rank_table, me, rank);
    let [ours, theirs] =
        [me > rank, rank > me].map(|at| &ends[usize::from(at)].module_list.modules);
    let component_of = |rail: &RailPlan| ours[usize::from(rail.local)].component.as_str();
    let exclusivity =
        |of: &[ModuleDescriptor], id: u8| of[usize::from(id)].info.ranking.exclusivity;
    let exclusivity = exclusivity(ours, best.local).min(exclusivity(theirs, best.remote));
    let chosen = component_of(best);

    let same_host = ends[0].module_list.host == ends[1].module_list.host;
    let mut reasons = Vec::new();
    for component in components(rank_table, &ends) {
        let mut modules = ends
            .iter()
            .flat_map(|end| end.modules(component))
            .peekable();
        // A component that neither end opened has no exclusivity to be judged by.
        let unranked = modules.peek().is_none();
        let outranks = modules.any(|module| {
            module.info.ranking.exclusivity > exclusivity && (same_host || !module.info.host_only)
        });
        if component == chosen || unranked {
            reasons.extend(failures(rank_table, component, &ends));
        } else if outranks && rails.iter().any(|rail| component_of(rail) == component) {
            reasons.push(format!(
                "{component} stands by, at the lower of their exclusivities"
            ));
        } else if outranks {
            reasons.extend(obstacles(rank_table, component, &ends));
        }
    }
    if reasons.is_empty() {
        return format!("{chosen} is the best transport that joins them");
    }
    reasons.join("; ")
}

/// Why two ranks have no rail. Any rank can tell, and all say the same.
pub(super) fn why_unreachable(rank_table: &RankTable, a: u32, b: u32) -> String {
    let ends = ends_of(rank_table, a, b);
    let reasons: Vec<_> = (components(rank_table, &ends).into_iter())
        .flat_map(|component| obstacles(rank_table, component, &ends))
        .collect();
    if reasons.is_empty() {
        return "neither has a transport open".to_owned();
    }
    reasons.join("; ")
}

/// The lower rank comes first, so that both ends word things alike.
fn ends_of(rank_table: &RankTable, a: u32, b: u32) -> [End; 2] {
    [a.min(b), a.max(b)].map(|rank| End {
        rank,
        module_list: rank_table.module_list(rank),
    })
}

/// The components that either end selected.
fn components<'a>(rank_table: &'a RankTable, ends: &'a [End; 2]) -> BTreeSet<&'a str> {
    let opened = ends.iter().flat_map(|end| &end.module_list.modules);
    let declined = ends
        .iter()
        .flat_map(|end| rank_table.profiles().declines(end.rank));
    (opened.map(|module| module.component.as_str()))
        .chain(declined.map(|decline| decline.component.as_str()))
        .collect()
}

fn failures(rank_table: &RankTable, component: &str, ends: &[End; 2]) -> Vec<String> {
    let of_end = |end: &End| {
        let rank = end.rank;
        (failures_of(rank, rank_table).into_iter())
            .filter(|failure| failure.component == component)
            .map(move |failure| format!("rank {rank}: {failure}"))
    };
    ends.iter().flat_map(of_end).collect()
}

/// Why a component does not carry the pair's traffic. Never empty.
fn obstacles(rank_table: &RankTable, component: &str, ends: &[End; 2]) -> Vec<String> {
    let failures = failures(rank_table, component, ends);
    if !failures.is_empty() {
        return failures;
    }
    if let Some(reason) = rank_table.why_dropped(component) {
        return vec![reason.clone()];
    }
    let absences: Vec<_> = (ends.iter())
        .filter(|end| end.modules(component).next().is_none())
        .map(|&End { rank, .. }| {
            let mut declines = rank_table.profiles().declines(rank).iter();
            match declines.find(|decline| decline.component == component) {
                Some(decline) => {
                    format!("rank {rank}: {component} declined: {}", decline.cause)
                }
                None => format!("rank {rank}: the btl parameter leaves out {component}"),
            }
        })
        .collect();
    if !absences.is_empty() {
        return absences;
    }
    vec![mismatch(rank_table, component, ends)]
}

/// Why a component that works at both ends is still passed over.
fn mismatch(rank_table: &RankTable, component: &str, [a, b]: &[End; 2]) -> String {
    let id = |end: &End| rank_table.id(end.rank);
    let expected = plan((id(a), &a.module_list), (id(b), &b.module_list));
    let is_ours = |local: u8| a.module_list.modules[usize::from(local)].component == component;
    let names = [a, b].map(|end| format!("rank {}", end.rank));
    if expected.iter().any(|rail| is_ours(rail.local)) {
        let left_out =
            left_out::by_ends([(&names[0], &a.module_list), (&names[1], &b.module_list)]);
        return format!("{component} reports no path between them{left_out}");
    }
    explain_component(
        component,
        (&names[0], &a.module_list),
        (&names[1], &b.module_list),
    )
}
