//! Why a pair has the route that it has, in words that are the same at both ends.

use std::collections::BTreeSet;

use super::Agreement;
use super::fallback::failures_of;
use crate::route::listing::{Listed, Listing};
use crate::route::pairing::{RailPlan, explain_component, plan};

struct End {
    rank: u32,
    listing: Listing,
}

impl End {
    fn modules<'a>(&'a self, component: &'a str) -> impl Iterator<Item = &'a Listed> {
        (self.listing.modules.iter()).filter(move |module| module.component == component)
    }
}

impl Agreement {
    /// Why this rank's traffic to `rank` takes the transport that was agreed.
    pub fn reason(&self, rank: u32) -> String {
        let me = self.roster.rank();
        let rails = self.roster.plan(rank);
        let Some(best) = rails.first().filter(|_| rank != me) else {
            return "a rank needs no transport to reach itself".to_owned();
        };
        let ends = self.ends(me, rank);
        let [ours, theirs] =
            [me > rank, rank > me].map(|at| &ends[usize::from(at)].listing.modules);
        let component_of = |rail: &RailPlan| ours[usize::from(rail.local)].component.as_str();
        let exclusivity = |of: &[Listed], id: u8| of[usize::from(id)].info.ranking.exclusivity;
        let exclusivity = exclusivity(ours, best.local).min(exclusivity(theirs, best.remote));
        let chosen = component_of(best);

        let same_host = ends[0].listing.host == ends[1].listing.host;
        let mut reasons = Vec::new();
        for component in self.components(&ends) {
            let mut modules = ends
                .iter()
                .flat_map(|end| end.modules(component))
                .peekable();
            // A component that neither end opened has no exclusivity to be judged by.
            let unranked = modules.peek().is_none();
            let outranks = modules.any(|module| {
                module.info.ranking.exclusivity > exclusivity
                    && (same_host || !module.info.host_only)
            });
            if component == chosen || unranked {
                reasons.extend(self.failures(component, &ends));
            } else if outranks && rails.iter().any(|rail| component_of(rail) == component) {
                reasons.push(format!(
                    "{component} stands by, at the lower of their exclusivities"
                ));
            } else if outranks {
                reasons.extend(self.obstacles(component, &ends));
            }
        }
        if reasons.is_empty() {
            return format!("{chosen} is the best transport that joins them");
        }
        reasons.join("; ")
    }

    /// Why two ranks have no rail. Any rank can tell, and all say the same.
    pub(super) fn why_unreachable(&self, a: u32, b: u32) -> String {
        let ends = self.ends(a, b);
        let reasons: Vec<_> = (self.components(&ends).into_iter())
            .flat_map(|component| self.obstacles(component, &ends))
            .collect();
        if reasons.is_empty() {
            return "neither has a transport open".to_owned();
        }
        reasons.join("; ")
    }

    fn ends(&self, a: u32, b: u32) -> [End; 2] {
        [a.min(b), a.max(b)].map(|rank| End {
            rank,
            listing: self.roster.listing(rank),
        })
    }

    /// All that either end selected.
    fn components<'a>(&'a self, ends: &'a [End; 2]) -> BTreeSet<&'a str> {
        let opened = ends.iter().flat_map(|end| &end.listing.modules);
        let declined = ends
            .iter()
            .flat_map(|end| self.roster.profiles.declines(end.rank));
        (opened.map(|module| module.component.as_str()))
            .chain(declined.map(|decline| decline.component.as_str()))
            .collect()
    }

    fn failures(&self, component: &str, ends: &[End; 2]) -> Vec<String> {
        let of_end = |end: &End| {
            let rank = end.rank;
            (failures_of(rank, &self.roster).into_iter())
                .filter(|failure| failure.component == component)
                .map(move |failure| format!("rank {rank}: {failure}"))
        };
        ends.iter().flat_map(of_end).collect()
    }

    /// Why a component does not carry the pair's traffic. Never empty.
    fn obstacles(&self, component: &str, ends: &[End; 2]) -> Vec<String> {
        let failures = self.failures(component, ends);
        if !failures.is_empty() {
            return failures;
        }
        if let Some(reason) = self.roster.dropped.get(component) {
            return vec![reason.clone()];
        }
        let absences: Vec<_> = (ends.iter())
            .filter(|end| end.modules(component).next().is_none())
            .map(|&End { rank, .. }| {
                let mut declines = self.roster.profiles.declines(rank).iter();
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
        vec![self.mismatch(component, ends)]
    }

    /// Why a component that works at both ends is still passed over.
    fn mismatch(&self, component: &str, [a, b]: &[End; 2]) -> String {
        let id = |end: &End| self.roster.id(end.rank);
        let expected = plan((id(a), &a.listing), (id(b), &b.listing));
        let is_ours = |local: u8| a.listing.modules[usize::from(local)].component == component;
        if expected.iter().any(|rail| is_ours(rail.local)) {
            return format!("{component} reports no path between them");
        }
        let names = [a, b].map(|end| format!("rank {}", end.rank));
        explain_component(component, (&names[0], &a.listing), (&names[1], &b.listing))
    }
}
