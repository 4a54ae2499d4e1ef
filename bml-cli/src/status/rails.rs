//! The rails: one to a line, or summed by local port and by the peer's host.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use bml::control::{RAIL_STATES, has_ended, peer_state, rail_state};
use bml::{PeerState, RailState, RailStatus};

use super::figures::{self, safe};
use super::layout::{Section, Tone};
use super::survey::{Job, Rank};
use super::waiting::{name, peer_name};

fn tone(is_trouble: bool) -> Tone {
    if is_trouble {
        Tone::Trouble
    } else {
        Tone::Plain
    }
}

/// The figures of a rail that is not connected are old.
fn measures(rail: &RailStatus) -> (Option<Duration>, u64) {
    match rail.state {
        RailState::Down | RailState::Idle | RailState::Drained => (None, 0),
        _ => (rail.round_trip, rail.bytes_per_second),
    }
}

/// The lines that [`each`] would make.
pub fn count(jobs: &[Job<'_>]) -> usize {
    let peers = jobs.iter().flat_map(|it| &it.ranks).flat_map(Rank::peers);
    peers
        .map(|(.., it)| if has_ended(it) { 1 } else { it.rails.len() })
        .sum()
}

pub fn each(job: &Job<'_>, title: &str) -> Section {
    let mut section = Section::new(
        &[title, "to", "port", "state", "rtt", "rate", "faults", ""],
        false,
    );
    for rank in &job.ranks {
        for (_, peer, status) in rank.peers() {
            let ends = [
                name(rank),
                peer_name(peer, status.rank, status.host.as_deref()),
            ];
            if has_ended(status) {
                let cells = ends
                    .into_iter()
                    .chain(["-", peer_state(status.state), ""].map(str::to_owned));
                section
                    .rows
                    .push((tone(status.state == PeerState::Failed), cells.collect()));
                continue;
            }
            for rail in &status.rails {
                let (round_trip, rate) = measures(rail);
                let cause = rail.trouble.as_ref().map(|it| safe(&it.cause));
                let cells = ends.clone().into_iter().chain([
                    safe(&rail.local),
                    rail_state(rail.state).to_owned(),
                    figures::round_trip(round_trip),
                    figures::rate(rate),
                    rail.faults.to_string(),
                    cause.unwrap_or_default(),
                ]);
                section
                    .rows
                    .push((tone(rail.trouble.is_some()), cells.collect()));
            }
        }
    }
    section
}

#[derive(Default)]
struct Sum {
    states: [usize; RAIL_STATES.len()],
    troubled: usize,
    round_trips: Vec<Duration>,
    rate: u64,
    faults: u64,
}

impl Sum {
    fn add(&mut self, rail: &RailStatus) {
        let place = RAIL_STATES.iter().position(|it| *it == rail.state);
        place.into_iter().for_each(|place| self.states[place] += 1);
        let (round_trip, rate) = measures(rail);
        self.troubled += usize::from(rail.trouble.is_some());
        self.round_trips.extend(round_trip);
        self.rate = self.rate.saturating_add(rate);
        self.faults = self.faults.saturating_add(rail.faults);
    }

    fn row(mut self, names: Vec<String>) -> (Tone, Vec<String>) {
        self.round_trips.sort_unstable();
        let states = RAIL_STATES
            .iter()
            .zip(self.states)
            .filter(|(_, count)| *count > 0);
        let states = states
            .rev()
            .map(|(state, count)| format!("{count} {}", rail_state(*state)));
        let cells = names.into_iter().chain([
            figures::round_trip(self.round_trips.get(self.round_trips.len() / 2).copied()),
            figures::round_trip(self.round_trips.last().copied()),
            figures::rate(self.rate),
            self.faults.to_string(),
            Vec::from_iter(states).join(", "),
        ]);
        (tone(self.troubled > 0), cells.collect())
    }
}

/// By port, and then by port and peer's host if there are several. The worst come first.
pub fn summed(jobs: &[Job<'_>]) -> Vec<Section> {
    let (mut ports, mut pairs) = (BTreeMap::<_, Sum>::new(), BTreeMap::<_, Sum>::new());
    let peers = jobs.iter().flat_map(|it| &it.ranks).flat_map(Rank::peers);
    for (.., peer) in peers.filter(|(.., it)| !has_ended(it)) {
        let host = peer.host.as_deref().unwrap_or("?");
        for rail in &peer.rails {
            ports.entry([&*rail.local]).or_default().add(rail);
            pairs.entry([host, &*rail.local]).or_default().add(rail);
        }
    }
    let is_worth_both = pairs.len() > ports.len();
    let by_host = section(&["To host", "port"], pairs);
    match is_worth_both {
        true => vec![section(&["Port"], ports), by_host],
        false => vec![by_host],
    }
}

fn section<const N: usize>(keys: &[&str; N], sums: BTreeMap<[&str; N], Sum>) -> Section {
    let heading = [&keys[..], &["rtt", "worst", "rate", "faults", "rails"]].concat();
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, it)| Reverse((it.troubled, it.faults)));
    let rows = sums
        .into_iter()
        .map(|(names, sum)| sum.row(names.map(safe).into()));
    Section {
        rows: rows.collect(),
        ..Section::new(&heading, false)
    }
}
