//! Reports as Prometheus's text. No label names a peer, a rank or a process, so a job of any size
//! makes the same series.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

use bml_proto::{Counter, PeerStatus, RailState, Totals, WaitKind};
use mca_params::escape;

use super::report::{ProcessReport, degraded, has_ended, is_standing};
use super::words::{PEER_STATES, RAIL_STATES, peer_state, rail_state};

/// Bounds on what a report can add, which matter only if it is false.
const MOST_MODULES: usize = 256;
const LONGEST_LABEL: usize = 128;

const COUNTERS: [(Counter, &str, &str); 8] = [
    (
        Counter::BytesSent,
        "sent_bytes",
        "Payload sent, replays included.",
    ),
    (
        Counter::BytesReceived,
        "received_bytes",
        "Payload received, duplicates included.",
    ),
    (
        Counter::Faults,
        "rail_faults",
        "Times that a rail failed or was degraded.",
    ),
    (Counter::MessagesSent, "sent_messages", "Messages sent."),
    (
        Counter::MessagesReceived,
        "received_messages",
        "Messages that have arrived.",
    ),
    (
        Counter::Failovers,
        "failovers",
        "Times that traffic to a peer left a failed rail.",
    ),
    (
        Counter::FramesReplayed,
        "replayed_frames",
        "Frames sent again on another rail.",
    ),
    (
        Counter::DuplicatesDropped,
        "duplicate_frames",
        "Frames that arrived twice, and were dropped.",
    ),
];

/// What the text is made from.
#[derive(Debug, Clone, Copy)]
pub struct Metrics<'a> {
    /// Those of the processes that answered.
    pub reports: &'a [&'a ProcessReport],
    /// How many others are stopped.
    pub stopped: usize,
    /// How many did not answer for another reason.
    pub silent: usize,
    /// The counters.
    pub totals: &'a Totals,
}

#[derive(Default)]
struct Module {
    rails: BTreeMap<&'static str, u64>,
    troubled: u64,
    is_blamed: bool,
    round_trip_micros: u64,
    losses_per_million: u64,
    counters: BTreeMap<Counter, u64>,
}

/// By their names as labels, so that two which look alike there make one series.
#[derive(Default)]
struct Modules(BTreeMap<String, Module>);

impl Modules {
    fn update(&mut self, name: &str, change: impl FnOnce(&mut Module)) {
        let text = escape(&String::from_iter(name.chars().take(LONGEST_LABEL)));
        let label = format!(
            "module=\"{}\"",
            text.replace('\\', r"\\").replace('"', "\\\"")
        );
        if self.0.len() < MOST_MODULES || self.0.contains_key(&label) {
            change(self.0.entry(label).or_default());
        }
    }

    fn each<T>(&self, value: impl Fn(&Module) -> T) -> impl Iterator<Item = (String, T)> {
        (self.0.iter()).map(move |(label, module)| (label.clone(), value(module)))
    }
}

/// A number of millionths. The library computes with no floats.
struct Millionths(u64);

impl Display for Millionths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06}", self.0 / 1_000_000, self.0 % 1_000_000)
    }
}

fn micros(time: std::time::Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}

/// Whether trouble has left it one rail that works, or none.
fn has_lost_its_spare(peer: &PeerStatus) -> bool {
    let is_usable = |state| state != RailState::Down && state != RailState::Drained;
    let sound = (peer.rails.iter()).filter(|it| it.trouble.is_none() && is_usable(it.state));
    peer.rails.iter().any(|it| it.trouble.is_some()) && sound.count() < 2
}

fn family<T: Display>(
    out: &mut impl Write,
    (name, help): (&str, &str),
    samples: impl IntoIterator<Item = (String, T)>,
) -> fmt::Result {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    writeln!(out, "# HELP bml_{name} {help}\n# TYPE bml_{name} {kind}")?;
    samples
        .into_iter()
        .try_for_each(|(labels, value)| match labels.is_empty() {
            true => writeln!(out, "bml_{name} {value}"),
            false => writeln!(out, "bml_{name}{{{labels}}} {value}"),
        })
}

fn single(out: &mut impl Write, about: (&str, &str), value: impl Display) -> fmt::Result {
    family(out, about, [(String::new(), value)])
}

impl Metrics<'_> {
    fn peers(&self) -> impl Iterator<Item = &PeerStatus> {
        let endpoints = self.reports.iter().flat_map(|it| &it.endpoints);
        endpoints.flat_map(|it| &it.peers).map(|(_, peer)| peer)
    }

    /// Also gives how many modules of other hosts are to blame.
    fn modules(&self) -> (Modules, usize) {
        // These first, so that no others can take their places.
        let mut modules = Modules::default();
        let mut elsewhere = 0;
        for port in degraded(self.reports) {
            match self.reports.iter().any(|it| it.host == port.host) {
                true => modules.update(&port.module, |it| it.is_blamed = true),
                false => elsewhere += 1,
            }
        }
        for peer in self.peers().filter(|it| !has_ended(it)) {
            for rail in &peer.rails {
                modules.update(&rail.local, |it| {
                    *it.rails.entry(rail_state(rail.state)).or_default() += 1;
                    it.troubled += u64::from(rail.trouble.is_some());
                    if matches!(
                        rail.state,
                        RailState::Active | RailState::Standby | RailState::Degraded
                    ) {
                        let losses = rail.losses_per_million.unwrap_or(0).into();
                        it.losses_per_million = it.losses_per_million.max(losses);
                        it.round_trip_micros =
                            (it.round_trip_micros).max(rail.round_trip.map_or(0, micros));
                    }
                });
            }
        }
        for (counter, module, total) in self.totals.iter() {
            let Some(module) = module else { continue };
            modules.update(module, |it| {
                let sum = it.counters.entry(counter).or_default();
                *sum = sum.saturating_add(total);
            });
        }
        (modules, elsewhere)
    }

    fn write_processes(&self, out: &mut impl Write) -> fmt::Result {
        let states = [
            ("running", self.reports.len()),
            ("stopped", self.stopped),
            ("silent", self.silent),
        ];
        let about = (
            "processes",
            "Processes with an endpoint, by whether they answer.",
        );
        family(
            out,
            about,
            states.map(|(state, count)| (format!("state=\"{state}\""), count)),
        )?;

        let endpoints = self.reports.iter().flat_map(|it| &it.endpoints);
        let own = self.reports.iter().flat_map(|it| &it.waits);
        let waits = own.chain(endpoints.flat_map(|it| &it.waits));
        let longest = |kind: WaitKind| {
            let waits = waits
                .clone()
                .filter(|it| it.kind == kind && !is_standing(it));
            let age = waits.map(|it| micros(it.age)).max().unwrap_or(0);
            (format!("kind=\"{}\"", kind.as_str()), Millionths(age))
        };
        let about = (
            "longest_wait_seconds",
            "The age of the oldest unfinished wait of each kind.",
        );
        family(out, about, WaitKind::ALL.map(longest))
    }

    fn write_peers(&self, out: &mut impl Write) -> fmt::Result {
        let count = |state| {
            let count = self.peers().filter(|it| it.state == state).count();
            (format!("state=\"{}\"", peer_state(state)), count)
        };
        family(
            out,
            ("peers", "Peers in use, by state."),
            PEER_STATES.map(count),
        )?;
        let about = (
            "peers_without_spare",
            "Peers that trouble has left with one working rail, or none.",
        );
        single(
            out,
            about,
            self.peers().filter(|it| has_lost_its_spare(it)).count(),
        )?;
        let sum =
            |bytes: fn(&PeerStatus) -> u64| self.peers().map(bytes).fold(0, u64::saturating_add);
        let about = (
            "replay_bytes",
            "Bytes that are kept until peers confirm them.",
        );
        single(out, about, sum(|it| it.replay_bytes))?;
        let about = (
            "unexpected_bytes",
            "Bytes of messages that wait for a receive.",
        );
        single(out, about, sum(|it| it.unexpected_bytes))
    }

    fn write_modules(&self, out: &mut impl Write) -> fmt::Result {
        let (modules, elsewhere) = self.modules();
        let about = (
            "module_degraded",
            "1 if this local module is, or may be, to blame for a rail's trouble.",
        );
        family(out, about, modules.each(|it| u8::from(it.is_blamed)))?;
        let about = (
            "remote_modules_degraded",
            "Modules of other hosts that are, or may be, to blame.",
        );
        single(out, about, elsewhere)?;
        let rails = modules.0.iter().flat_map(|(label, module)| {
            RAIL_STATES.map(rail_state).map(|state| {
                let count = module.rails.get(state).copied().unwrap_or(0);
                (format!("{label},state=\"{state}\""), count)
            })
        });
        family(
            out,
            ("rails", "Rails to live peers, by local module and state."),
            rails,
        )?;
        let about = (
            "troubled_rails",
            "Rails that are dead, slow, lossy or corrupting now.",
        );
        family(out, about, modules.each(|it| it.troubled))?;
        let about = (
            "longest_round_trip_seconds",
            "The longest smoothed round trip of a connected rail.",
        );
        family(
            out,
            about,
            modules.each(|it| Millionths(it.round_trip_micros)),
        )?;
        let about = (
            "highest_loss_ratio",
            "The highest share of packets that a rail has lately sent again.",
        );
        family(
            out,
            about,
            modules.each(|it| Millionths(it.losses_per_million)),
        )?;

        for (counter, name, help) in COUNTERS {
            let about = (&*format!("{name}_total"), help);
            if matches!(
                counter,
                Counter::BytesSent | Counter::BytesReceived | Counter::Faults
            ) {
                family(
                    out,
                    about,
                    modules.each(|it| it.counters.get(&counter).copied().unwrap_or(0)),
                )?;
            } else {
                let total = self
                    .totals
                    .iter()
                    .find(|it| (it.0, it.1) == (counter, None));
                single(out, about, total.map_or(0, |(.., total)| total))?;
            }
        }
        Ok(())
    }
}

impl Display for Metrics<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_processes(f)?;
        self.write_peers(f)?;
        self.write_modules(f)
    }
}
