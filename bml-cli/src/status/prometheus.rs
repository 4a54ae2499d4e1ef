//! A host's metrics, with counters that outlast its processes.
//!
//! A plain sum falls when a process ends. Prometheus takes that for a restart from 0, and so counts
//! all that is left as new. The ledger adds up each endpoint's growth instead.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bml::control::{Metrics, Totals};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use super::survey::Survey;

/// An endpoint is forgotten once it has been missing from so many surveys that all processes answered.
const MOST_MISSES: u8 = 3;
/// While some process stays silent, those that have been missing longest go beyond this many.
const MOST_MISSING: usize = 4096;
/// Bounds on what a false report can leave in the ledger. A counter that is so high starts afresh.
const MOST_COUNTERS: usize = 256;
const LONGEST_NAME: usize = 128;
const HIGHEST_COUNT: u64 = 1 << 63;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    totals: Totals,
    /// By user and id.
    endpoints: BTreeMap<(Option<u32>, String), Entry>,
    surveys: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Entry {
    totals: Totals,
    last_seen: u64,
    misses: u8,
}

impl Ledger {
    pub fn metrics(&mut self, survey: &Survey) -> String {
        let count = |state| {
            survey
                .processes
                .iter()
                .filter(|it| it.state() == state)
                .count()
        };
        let (stopped, silent) = (count("stopped"), count("silent"));
        self.add(survey, stopped + silent == 0);
        let (reports, totals) = (&survey.reports(), &self.totals);
        Metrics {
            reports,
            stopped,
            silent,
            totals,
        }
        .to_string()
    }

    fn add(&mut self, survey: &Survey, all_answered: bool) {
        self.surveys = self.surveys.saturating_add(1);
        (self.endpoints.values_mut())
            .for_each(|it| it.misses = it.misses.saturating_add(all_answered.into()));
        for process in &survey.processes {
            for endpoint in process.endpoints().filter(|it| it.id.len() <= LONGEST_NAME) {
                let entry = self
                    .endpoints
                    .entry((process.uid, endpoint.id.clone()))
                    .or_default();
                let growth = endpoint.totals.since(&entry.totals);
                let before = entry.totals.clone();
                entry.totals.add_all(&growth);
                let mut room = MOST_COUNTERS;
                entry.totals.retain(|module, _| {
                    let fits = room > 0 && module.is_none_or(|it| it.len() <= LONGEST_NAME);
                    room -= usize::from(fits);
                    fits
                });
                self.totals.add_all(&entry.totals.since(&before));
                (entry.last_seen, entry.misses) = (self.surveys, 0);
            }
        }
        let mut missing = Vec::from_iter(self.endpoints.values().map(|it| it.last_seen));
        missing.retain(|seen| *seen < self.surveys);
        missing.sort_unstable();
        let cut = missing.iter().rev().nth(MOST_MISSING).copied();
        (self.endpoints).retain(|_, it| it.misses < MOST_MISSES && Some(it.last_seen) > cut);

        // Ports come and go, so once there are many, those that no endpoint has are forgotten.
        let is_crowded = self.totals.iter().count() > MOST_COUNTERS;
        let in_use = self.endpoints.values().flat_map(|it| it.totals.iter());
        let in_use = BTreeSet::from_iter(in_use.map(|(_, module, _)| module).chain([None]));
        (self.totals).retain(|module, total| {
            total < HIGHEST_COUNT && (!is_crowded || in_use.contains(&module))
        });
    }
}

/// Replaces `file` in one step, as node_exporter needs, and keeps the ledger beside it.
pub fn write_textfile(file: &Path, ask: impl Fn() -> Result<Survey>) -> Result<()> {
    let beside = |suffix: &str| PathBuf::from(format!("{}.{suffix}", file.display()));
    let (state, draft) = (beside("state"), beside("new"));
    let cannot = |path: &Path| format!("cannot write {}", path.display());
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOFOLLOW);
    let opened = options.clone().create(true).mode(0o600).open(&state);
    let mut store = opened.with_context(|| cannot(&state))?;
    flock(&store, FlockOperation::NonBlockingLockExclusive)
        .with_context(|| format!("another bml status is writing {}", file.display()))?;

    let mut ledger = load(&mut store);
    let text = ledger.metrics(&ask()?);
    save(&ledger, &mut store).with_context(|| cannot(&state))?;
    fs::remove_file(&draft).ok();
    let written = (options.create_new(true).open(&draft))
        .and_then(|mut new| {
            // node_exporter is another user, whatever the umask says.
            new.set_permissions(Permissions::from_mode(0o644))?;
            new.write_all(text.as_bytes())
        })
        .and_then(|()| fs::rename(&draft, file));
    written.with_context(|| cannot(file))
}

/// One that cannot be read starts afresh, which Prometheus takes for a restart.
fn load(store: &mut File) -> Ledger {
    let mut bytes = Vec::new();
    store.read_to_end(&mut bytes).ok();
    postcard::from_bytes(&bytes).unwrap_or_default()
}

fn save(ledger: &Ledger, store: &mut File) -> Result<()> {
    let bytes = postcard::to_allocvec(ledger)?;
    store.rewind()?;
    store.write_all(&bytes)?;
    Ok(store.set_len(bytes.len() as u64)?)
}

#[cfg(test)]
mod tests {
    use bml::control::{Counter, Silence};

    use super::*;
    use crate::status::fixtures::rank;

    /// Each rank has had that many failovers, or with `None` is stopped.
    fn survey(ranks: &[(u32, Option<u64>)]) -> Survey {
        let mut survey =
            Survey::of_reports(Vec::from_iter(ranks.iter().map(|it| rank(it.0, 4, &[]))));
        for (process, (_, failovers)) in survey.processes.iter_mut().zip(ranks) {
            match (&mut process.report, failovers) {
                (Ok(report), Some(count)) => {
                    report.endpoints[0]
                        .totals
                        .add(Counter::Failovers, None, *count)
                }
                (report, _) => *report = Err(Silence::Stopped),
            }
        }
        survey
    }

    #[test]
    fn a_textfiles_counters_outlast_a_process_and_count_a_stopped_one_once() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("bml.prom");
        let failovers = |ranks: &[(u32, Option<u64>)]| {
            write_textfile(&file, || Ok(survey(ranks))).unwrap();
            let text = fs::read_to_string(&file).unwrap();
            let value = text
                .lines()
                .find_map(|it| it.strip_prefix("bml_failovers_total "));
            value.unwrap().parse::<u64>().unwrap()
        };
        assert_eq!(failovers(&[(0, Some(5)), (1, Some(2)), (2, Some(1))]), 8);
        for _ in 0..2 * MOST_MISSES {
            assert_eq!(failovers(&[(1, None), (2, Some(1))]), 8);
        }
        assert_eq!(failovers(&[(1, Some(3)), (3, Some(10))]), 19);
        (0..MOST_MISSES).for_each(|_| assert_eq!(failovers(&[]), 19));
        let mut store = File::open(folder.path().join("bml.prom.state")).unwrap();
        assert!(load(&mut store).endpoints.is_empty());
    }

    #[test]
    fn a_false_report_leaves_nothing_lasting_in_the_ledger() {
        let (mut ledger, mut false_one) = (Ledger::default(), survey(&[(0, Some(u64::MAX))]));
        let totals = &mut false_one.processes[0].report.as_mut().unwrap().endpoints[0].totals;
        (0..10_000).for_each(|it| totals.add(Counter::Faults, Some(&it.to_string()), 1));
        ledger.metrics(&false_one);
        let honest = || survey(&[(1, Some(2))]);
        (0..MOST_MISSES).for_each(|_| drop(ledger.metrics(&honest())));
        assert!(
            ledger
                .metrics(&honest())
                .contains("\nbml_failovers_total 2\n")
        );
        assert!(ledger.totals.iter().count() <= MOST_COUNTERS);
    }

    #[test]
    fn a_job_of_200_makes_the_series_of_a_job_of_2() {
        let series = |size| {
            let peers = Vec::from_iter(0..size);
            let reports = Vec::from_iter((0..size).map(|it| rank(it, size, &peers)));
            let text = Ledger::default().metrics(&Survey::of_reports(reports));
            Vec::from_iter(
                text.lines()
                    .map(|it| it.rsplit_once(' ').unwrap().0.to_owned()),
            )
        };
        assert_eq!(series(2), series(200));
    }
}
