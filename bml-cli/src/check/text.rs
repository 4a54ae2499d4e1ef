//! The report as a person reads it.

use std::collections::{BTreeMap, BTreeSet};

use bml::EventKind;
use bml::mca_params::escape;

use super::report::{Event, Replay, Report};
use super::{matrix, ports};
use crate::output::{self, counted};

const MOST_LINES: usize = 20;

/// With `sees_warnings`, the reader has just been shown each fallback as a warning.
pub fn render(report: &Report, sees_warnings: bool) -> String {
    let hosts = BTreeSet::from_iter(&report.hosts).len();
    let mut text = format!(
        "{} on {}\n",
        counted(report.size as usize, "rank"),
        counted(hosts, "host")
    );
    if report.size > 1 {
        text += &format!("\n{}", matrix::render(report.size, &report.routes));
    }
    text += &section("Routes", reasons(report, sees_warnings));
    if !sees_warnings {
        let lines = report
            .fallbacks
            .iter()
            .map(|fallback| vec![fallback.text.clone()]);
        text += &section("Fallbacks", lines.collect());
    }
    text += &section("Events", events(report));
    text += &section("Sent", sent(report));
    text += &section("Ports", ports::table(report));
    text + "\n" + &verdict(report)
}

/// A port that is to blame has had an event with each peer, and is named once below instead.
fn events(report: &Report) -> Vec<Vec<String>> {
    let blamed = report.degraded.iter();
    let blamed = BTreeSet::from_iter(blamed.map(|it| (&it.host, &it.module)));
    let is_explained = |event: &&Event| {
        let hosts = [event.rank, event.peer].map(|it| report.hosts.get(it as usize));
        let module = (event
            .from
            .as_ref()
            .filter(|_| !event.is(EventKind::Failback)))
        .or(event.to.as_ref());
        (hosts.iter()).any(|host| host.zip(module).is_some_and(|it| blamed.contains(&it)))
    };
    let (explained, others): (Vec<_>, Vec<_>) = report.events.iter().partition(is_explained);
    let rows = others.into_iter().map(|event| {
        let who = format!("rank {} to rank {}", event.rank, event.peer);
        vec![
            format!("{:7.3} s", event.at_ms / 1000.0),
            who,
            event.text.clone(),
        ]
    });
    let count = counted(explained.len(), "event");
    let summary = format!("{count} on what is to blame, below; --json lists all");
    let summary = (!explained.is_empty()).then(|| vec![summary]);
    summary.into_iter().chain(rows).collect()
}

fn section(title: &str, mut rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let more = rows.len().saturating_sub(MOST_LINES);
    rows.truncate(MOST_LINES);
    rows.iter_mut()
        .flatten()
        .for_each(|cell| *cell = escape(cell));
    let rest = if more > 0 {
        format!("  and {more} more; --json lists all\n")
    } else {
        String::new()
    };
    format!("\n{title}\n{}{rest}", output::table(&rows))
}

/// A row for each transport, standby and reason. One that repeats a fallback only points to it.
fn reasons(report: &Report, sees_warnings: bool) -> Vec<Vec<String>> {
    let pointer = if sees_warnings {
        "a fallback; see the warning above"
    } else {
        "a fallback; see below"
    };
    let mut counts = BTreeMap::<_, usize>::new();
    for route in &report.routes {
        let is_fallback = report
            .fallbacks
            .iter()
            .any(|fallback| route.reason.contains(&fallback.cause));
        let reason = if is_fallback { pointer } else { &route.reason };
        *counts
            .entry((route.transport.as_deref(), &route.standby, reason))
            .or_default() += 1;
    }
    let row =
        |((transport, standby, reason), count): ((Option<&str>, &Vec<String>, &str), usize)| {
            let standby = match standby.is_empty() {
                true => "no other transport".to_owned(),
                false => format!("{} on standby", standby.join(", ")),
            };
            vec![
                transport.unwrap_or("none").to_owned(),
                counted(count, "route"),
                standby,
                reason.to_owned(),
            ]
        };
    counts.into_iter().map(row).collect()
}

fn sent(report: &Report) -> Vec<Vec<String>> {
    let mut totals = BTreeMap::<&str, u64>::new();
    let rails = report.routes.iter().flat_map(|route| &route.rails);
    for rail in rails.filter(|rail| rail.bytes_sent > 0) {
        *totals.entry(&rail.label).or_default() += rail.bytes_sent;
    }
    totals
        .into_iter()
        .map(|(rail, bytes)| vec![rail.to_owned(), output::bytes(bytes)])
        .collect()
}

fn verdict(report: &Report) -> String {
    let Replay {
        failovers,
        frames_replayed,
        duplicates_dropped,
    } = report.replay;
    let counts = report.messages;
    let mut text = match (report.ok, report.degraded.is_empty()) {
        (_, true) => format!("{}: ", report.verdict),
        (true, false) => format!("DEGRADED: {}", ports::faults(&report.degraded)),
        (false, false) => format!("Degraded: {}\nFAILED: ", ports::faults(&report.degraded)),
    };
    text += &format!(
        "{} of {} messages arrived in {:.2} s; {} lost, {} duplicated, {} reordered, {} corrupted.\n",
        counts.received,
        counts.sent,
        report.elapsed_ms / 1000.0,
        counts.lost,
        counts.duplicated,
        counts.reordered,
        counts.corrupted,
    );
    if let (true, Some(Some(digest))) = (report.ok, report.agreement.first()) {
        text += &format!("Every rank agreed on the routes ({:.8}). ", escape(digest));
    }
    text += &format!(
        "The longest gap between deliveries was {:.1} ms.\n",
        report.longest_gap_ms
    );
    if failovers + frames_replayed > 0 {
        text += &format!(
            "{}: {} sent again, {duplicates_dropped} dropped as duplicates.\n",
            counted(failovers as usize, "failover"),
            counted(frames_replayed as usize, "frame"),
        );
    }
    text
}
