//! All that a survey has seen of one pair of ports, and what that proves.

use std::collections::BTreeMap;

use super::schedule::Pair;
use crate::measurement::{Figures, Measurement};
use crate::trouble::{End, Trouble, TroubleKind};

/// A rail is slow if its like are this many times as fast in all these tests.
const SLOW: u64 = 5;
const TESTS_TO_BE_SLOW: u32 = 4;
/// One that is this far behind needs a test less.
const FAR_TOO_SLOW: u64 = 20;
/// A rail is lossy if so many round trips met a loss, in more than one test, and if it lost this
/// many packets in a million. A third of that is worth another test.
const LOSSY_TRIPS: u32 = 4;
const LOSSY_SHARE: u64 = 1000;
/// A busy process can make a test break off, but not so many in a row.
const TESTS_TO_BE_BROKEN: u32 = 3;

#[derive(Default)]
pub(super) struct History {
    pub nominal_speed: u32,
    pub is_within_host: bool,
    /// The ranks that have tested it.
    pub testers: Option<Pair>,
    /// What each pair of ranks last found wrong with it, and how often in a row.
    troubles: BTreeMap<Pair, (Trouble, u32)>,
    is_corrupting: bool,
    /// The tests in a row that broke off, and why the last did.
    broken_off: Option<(u32, Trouble)>,
    tests: u32,
    /// Those that were made beside its like.
    comparisons: u32,
    /// The best of each figure, and the sums of the counts.
    pub figures: Option<Figures>,
    /// What the latest test gave in its slower direction, until the pass has ended.
    pub latest_rate: Option<u64>,
    latest: Option<Figures>,
    lossy_tests: u32,
    /// The most that it may be able to do in each direction.
    bounds: [u64; 2],
    /// What its like did in the last two passes.
    references: [u64; 2],
}

impl History {
    pub fn add(&mut self, ranks: Pair, measurement: Measurement) {
        (self.nominal_speed, self.is_within_host) =
            (measurement.nominal_speed, measurement.is_within_host);
        self.is_corrupting |= measurement.alterations > 0;
        let sightings = self.troubles.remove(&ranks).map_or(0, |it| it.1);
        match measurement.trouble {
            Some(trouble) if measurement.broke_off => {
                let before = self.broken_off.as_ref().map_or(0, |it| it.0);
                (self.broken_off, self.testers) = (Some((before + 1, trouble)), Some(ranks));
            }
            Some(trouble) => _ = self.troubles.insert(ranks, (trouble, sightings + 1)),
            None => {}
        }
        let Some(new) = measurement.figures else {
            return;
        };
        (self.broken_off, self.testers, self.latest) = (None, Some(ranks), Some(new));
        self.latest_rate = Some(new.rates[0].min(new.rates[1]));
        self.tests += 1;
        self.lossy_tests += u32::from(new.lossy_trips > 0);
        self.figures = Some(self.figures.map_or(new, |old| Figures {
            round_trip: old.round_trip.min(new.round_trip),
            rates: [0, 1].map(|way| old.rates[way].max(new.rates[way])),
            bytes: old.bytes.saturating_add(new.bytes),
            packets: old.packets.saturating_add(new.packets),
            lost: old.lost.saturating_add(new.lost),
            lossy_trips: old.lossy_trips.saturating_add(new.lossy_trips),
            ..new
        }));
    }

    /// Compares its latest test with `reference`, or else with the last one. Its ranks had a core
    /// `handicap` times as seldom as others, in thousandths. Only a long test shows that, and whether
    /// the rail was full, well enough to excuse a low rate.
    pub fn end_pass(&mut self, reference: Option<u64>, handicap: Option<u64>) {
        let Some(latest) = self.latest.take() else {
            return;
        };
        for (way, bound) in self.bounds.iter_mut().enumerate() {
            let rate = match (latest.rates[way], handicap) {
                // A test that stalled before its transfer has no rate.
                (rate @ 0, _) | (rate, None) => rate,
                (_, Some(_)) if !latest.was_full[way] => u64::MAX,
                (rate, Some(handicap)) => rate.saturating_mul(handicap.max(1000)) / 1000,
            };
            *bound = rate.max(*bound);
        }
        self.latest_rate = None;
        if let Some(reference) = reference {
            self.comparisons += 1;
            self.references = [reference, self.references[0]];
        }
    }

    fn lags(&self, factor: u64, reference: u64) -> bool {
        self.bounds[0].min(self.bounds[1]) < reference / factor
    }

    fn is_slow(&self) -> bool {
        let reference = self.references[0].min(self.references[1]);
        (self.comparisons >= TESTS_TO_BE_SLOW && self.lags(SLOW, reference))
            || (self.comparisons >= TESTS_TO_BE_SLOW - 1 && self.lags(FAR_TOO_SLOW, reference))
    }

    fn losses_per_million(&self) -> u64 {
        let share = |it: Figures| it.lost.saturating_mul(1_000_000) / it.packets.max(1);
        self.figures.map_or(0, share).min(1_000_000)
    }

    fn is_lossy(&self) -> bool {
        let trips = self.figures.map_or(0, |it| it.lossy_trips);
        self.lossy_tests > 1 && trips >= LOSSY_TRIPS && self.losses_per_million() >= LOSSY_SHARE
    }

    pub fn may_be_lossy(&self) -> bool {
        let is_hint = |it: Figures| it.lost_when_full && self.tests < 2;
        self.losses_per_million() >= LOSSY_SHARE / 3 || self.figures.is_some_and(is_hint)
    }

    /// Whether it needs another test beside its like.
    pub fn may_be_slow(&self) -> bool {
        self.lags(SLOW, self.references[0]) && self.proven().is_none()
    }

    /// Whether it needs another test.
    pub fn is_in_doubt(&self) -> bool {
        self.may_be_slow()
            || ((self.may_be_lossy() || self.broken_off.is_some()) && self.proven().is_none())
    }

    pub fn is_sound(&self) -> bool {
        self.figures.is_some() && !self.is_in_doubt()
    }

    fn proven(&self) -> Option<Trouble> {
        let of = |kind, cause: String| Some(Trouble::new(kind, End::Unknown, cause));
        let figures = self.figures.unwrap_or_default();
        let troubles = self.troubles.values().map(|it| &it.0);
        let outage = (troubles.filter(|it| it.kind.is_outage())).min_by_key(|it| it.kind);
        if self.is_corrupting {
            of(
                TroubleKind::Corrupting,
                "bytes were altered on the way".into(),
            )
        } else if self.is_lossy() {
            let share = self.losses_per_million() / 1000;
            let cause = format!(
                "it loses about {}.{}% of its packets",
                share / 10,
                share % 10
            );
            of(TroubleKind::Lossy, cause)
        } else if outage.is_some() {
            outage.cloned()
        } else if self.is_slow() {
            let [own, like] =
                [figures.rates[0].min(figures.rates[1]), self.references[0]].map(bits);
            let cause =
                format!("it is slow: about {own}, where ports like it carry {like} or more");
            of(TroubleKind::Slow, cause)
        } else {
            let failure = self
                .broken_off
                .as_ref()
                .filter(|(tests, _)| *tests >= TESTS_TO_BE_BROKEN);
            failure.map(|(_, trouble)| trouble.clone())
        }
    }

    /// What is wrong with it. A sickness that the ranks found by themselves counts if it has lasted.
    pub fn troubles(&self) -> Vec<(Option<Pair>, Trouble)> {
        let has_confessed = |it: &Trouble| it.end != End::Unknown;
        let known = self.troubles.iter().filter(|(_, it)| has_confessed(&it.0));
        let known = Vec::from_iter(known.map(|(ranks, it)| (Some(*ranks), it.0.clone())));
        if !known.is_empty() {
            return known;
        }
        let lasting = (self.troubles.values())
            .find(|(it, sightings)| *sightings > 1 || it.kind == TroubleKind::Corrupting);
        let trouble = self.proven().or_else(|| Some(lasting?.0.clone()));
        Vec::from_iter(trouble.map(|it| (None, it)))
    }
}

/// Such as `12 Mbit/s`, from bytes a second.
pub fn bits(rate: u64) -> String {
    match rate / 125 {
        kilobits @ ..2000 => format!("{kilobits} kbit/s"),
        kilobits @ ..1_000_000 => format!("{} Mbit/s", (kilobits + 500) / 1000),
        kilobits => format!(
            "{}.{} Gbit/s",
            kilobits / 1_000_000,
            kilobits / 100_000 % 10
        ),
    }
}
