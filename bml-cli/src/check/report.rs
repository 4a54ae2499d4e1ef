//! What each rank found, and the job's report. The report's fields are those of `--json`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use bml::blame::Degraded;
use bml::survey::PortFigures;
use bml::{EventKind, Job, PeerStatus, RailState, RailStatus, Trouble};
use serde::{Deserialize, Serialize};

use super::ledger::Counts;
use crate::args::Pattern;

/// One rank's part.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    digest: Option<String>,
    pub routes: Vec<Route>,
    /// By module.
    pub down_ports: Vec<(String, Trouble)>,
    pub messages: Counts,
    pub longest_gap: Duration,
    pub elapsed: Duration,
    pub events: Vec<Event>,
    /// The bytes received on each local rail, in each interval of the plot.
    pub throughput: BTreeMap<String, Vec<f64>>,
    /// The first only, since the rest tend to follow from it.
    error: Option<String>,
}

impl Findings {
    pub fn new(job: &Job) -> Self {
        Self {
            digest: Some(job.digest()),
            ..Self::default()
        }
    }

    pub fn note_error(&mut self, rank: u32, error: &dyn Display) {
        self.error
            .get_or_insert_with(|| format!("{error} (seen by rank {rank})"));
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Route {
    pub from: u32,
    pub to: u32,
    /// `None` if no rail works.
    pub transport: Option<String>,
    pub standby: Vec<String>,
    pub reason: String,
    pub bytes: BTreeMap<String, u64>,
    pub rails: Vec<Rail>,
    #[serde(rename = "replay")]
    pub counters: Replay,
}

#[derive(Serialize, Deserialize)]
pub struct Rail {
    pub label: String,
    pub remote: Option<String>,
    pub state: String,
    pub bytes_sent: u64,
    bytes_received: u64,
    bytes_read: u64,
    last_fault: Option<String>,
    pub trouble: Option<Trouble>,
}

/// What was measured on one port of one host.
#[derive(Serialize)]
pub struct PortReport {
    pub host: String,
    pub module: String,
    pub nominal_mbit: u32,
    pub round_trip_us: Option<u64>,
    /// In its slower direction.
    pub bytes_per_second: Option<u64>,
    pub losses_per_million: Option<u64>,
    bytes_checked: u64,
}

impl PortReport {
    pub fn new(port: &PortFigures<'_>) -> Self {
        let figures = port.figures;
        Self {
            host: port.port.host.to_owned(),
            module: port.port.module.to_owned(),
            nominal_mbit: port.nominal_speed,
            round_trip_us: figures.map(|it| it.round_trip.as_nanos().div_ceil(1000) as u64),
            bytes_per_second: figures.map(|it| it.rates[0].min(it.rates[1])),
            losses_per_million: figures
                .and_then(|it| it.lost.saturating_mul(1_000_000).checked_div(it.packets)),
            bytes_checked: figures.map_or(0, |it| it.bytes),
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Replay {
    pub failovers: u64,
    pub frames_replayed: u64,
    pub duplicates_dropped: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub at_ms: f64,
    pub rank: u32,
    pub peer: u32,
    pub kind: String,
    pub from: Option<String>,
    pub to: Option<String>,
    pub cause: String,
    pub text: String,
}

impl Event {
    pub fn is(&self, kind: EventKind) -> bool {
        self.kind == kind.as_str()
    }
}

#[derive(Serialize)]
pub struct Fallback {
    pub ranks: Vec<u32>,
    pub transport: String,
    pub module: Option<String>,
    pub cause: String,
    action: String,
    pub text: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub verdict: &'static str,
    pub degraded: Vec<Degraded>,
    pub size: u32,
    pub hosts: Vec<String>,
    pub pattern: Pattern,
    /// `None` for a rank that did not report.
    pub agreement: Vec<Option<String>>,
    pub fallbacks: Vec<Fallback>,
    pub ports: Vec<PortReport>,
    pub routes: Vec<Route>,
    pub messages: Counts,
    pub replay: Replay,
    pub elapsed_ms: f64,
    pub longest_gap_ms: f64,
    pub events: Vec<Event>,
    pub errors: Vec<String>,
    /// By rank and module.
    #[serde(skip)]
    pub down_ports: Vec<(u32, String, Trouble)>,
    #[serde(skip)]
    pub throughput: BTreeMap<String, Vec<f64>>,
}

impl Report {
    pub fn new(job: &Job, pattern: Pattern, all: Vec<Findings>) -> Self {
        let host = |rank| job.hostname(rank).unwrap_or_default().to_owned();
        let fallback = |fallback: &bml::Fallback| Fallback {
            ranks: fallback.ranks().collect(),
            transport: fallback.transport().to_owned(),
            module: fallback.module().map(str::to_owned),
            cause: fallback.cause().to_owned(),
            action: fallback.action(),
            text: fallback.to_string(),
        };
        let mut report = Self {
            size: job.size(),
            hosts: (0..job.size()).map(host).collect(),
            pattern,
            fallbacks: job.fallbacks().iter().map(fallback).collect(),
            ..Self::default()
        };
        all.into_iter().for_each(|findings| report.add(findings));
        report.events.sort_by(|a, b| a.at_ms.total_cmp(&b.at_ms));
        report
    }

    /// Gives the verdict, once all the evidence is in.
    pub fn conclude(&mut self) {
        self.ok = self.failure().is_none();
        self.verdict = match (self.ok, self.degraded.is_empty()) {
            (true, true) => "OK",
            (true, false) => "DEGRADED",
            (false, _) => "FAILED",
        };
    }

    fn add(&mut self, findings: Findings) {
        let (rank, down) = (self.agreement.len() as u32, findings.down_ports.into_iter());
        (self.down_ports).extend(down.map(|(module, trouble)| (rank, module, trouble)));
        self.agreement.push(findings.digest);
        for route in &findings.routes {
            self.replay.failovers += route.counters.failovers;
            self.replay.frames_replayed += route.counters.frames_replayed;
            self.replay.duplicates_dropped += route.counters.duplicates_dropped;
        }
        self.routes.extend(findings.routes);
        self.messages += findings.messages;
        self.elapsed_ms = self.elapsed_ms.max(milliseconds(findings.elapsed));
        self.longest_gap_ms = self.longest_gap_ms.max(milliseconds(findings.longest_gap));
        self.events.extend(findings.events);
        self.errors.extend(findings.error);
        for (rail, bins) in findings.throughput {
            let sums = self.throughput.entry(rail).or_default();
            sums.resize(sums.len().max(bins.len()), 0.0);
            sums.iter_mut()
                .zip(bins)
                .for_each(|(sum, bytes)| *sum += bytes);
        }
    }

    /// Why the check failed, in one line.
    pub fn failure(&self) -> Option<String> {
        let Counts {
            sent,
            received,
            lost,
            duplicated,
            reordered,
            corrupted,
        } = self.messages;
        let cause = if let Some(first) = self.errors.first() {
            first.clone()
        } else if self
            .agreement
            .iter()
            .any(|digest| *digest != self.agreement[0])
        {
            "the ranks' digests of the agreed routes differ".to_owned()
        } else if !self.messages.is_perfect() {
            format!(
                "{sent} messages were sent and {received} received: {lost} lost, {duplicated} \
                 duplicated, {reordered} reordered, {corrupted} corrupted"
            )
        } else {
            return None;
        };
        Some(format!("the check failed: {cause}"))
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

/// This rank's routes to all the others, as they stand.
pub fn routes(job: &Job) -> bml::Result<Vec<Route>> {
    let others = (0..job.size()).filter(|rank| *rank != job.rank());
    others
        .map(|rank| Ok(route(job, rank, job.status(job.peer(rank))?)))
        .collect()
}

fn route(job: &Job, to: u32, status: PeerStatus) -> Route {
    let usable = || {
        let is_usable = |rail: &&RailStatus| {
            !matches!(
                rail.state,
                RailState::Down | RailState::Proving | RailState::Drained
            )
        };
        status.rails.iter().filter(is_usable)
    };
    // A pair that has not talked yet would start on its best rail.
    let carrier = usable()
        .find(|rail| rail.state == RailState::Active)
        .or_else(|| usable().next());
    let transport = carrier.map(|rail| rail.component.clone());
    let mut standby = Vec::new();
    for RailStatus { component, .. } in usable() {
        if Some(component) != transport.as_ref() && !standby.contains(component) {
            standby.push(component.clone());
        }
    }
    let mut bytes = BTreeMap::new();
    for rail in status.rails.iter().filter(|rail| rail.bytes_sent > 0) {
        *bytes.entry(rail.component.clone()).or_default() += rail.bytes_sent;
    }
    let passed_over = status
        .rails
        .first()
        .filter(|best| Some(&best.component) != transport.as_ref());
    let reason = match passed_over {
        Some(RailStatus {
            local,
            last_fault: Some(fault),
            ..
        }) => format!("{local} failed: {fault}"),
        Some(RailStatus { local, .. }) => format!("{local} is not connected"),
        None => job.reason(to).unwrap_or_default(),
    };
    Route {
        from: job.rank(),
        to,
        transport,
        standby,
        reason,
        bytes,
        counters: Replay {
            failovers: status.failovers,
            frames_replayed: status.frames_replayed,
            duplicates_dropped: status.duplicates_dropped,
        },
        rails: status.rails.into_iter().map(rail).collect(),
    }
}

fn rail(status: RailStatus) -> Rail {
    Rail {
        label: status.local,
        remote: status.remote,
        state: format!("{:?}", status.state).to_lowercase(),
        bytes_sent: status.bytes_sent,
        bytes_received: status.bytes_received,
        bytes_read: status.bytes_read,
        last_fault: status.last_fault,
        trouble: status.trouble,
    }
}
