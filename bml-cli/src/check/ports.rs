//! The table of ports, and the lines that name those to blame.

use std::collections::{BTreeMap, BTreeSet};

use bml::TroubleKind;
use bml::blame::Degraded;
use bml::mca_params::escape;
use bml::survey::bits;

use super::report::{PortReport, Report};
use crate::output::counted;

const MOST_NAMES: usize = 4;
const MOST_FAULTS: usize = 20;

/// Like ports have one row, with their medians. Those that are degraded have another.
pub fn table(report: &Report) -> Vec<Vec<String>> {
    let blamed = report.degraded.iter();
    let blamed = BTreeMap::from_iter(blamed.map(|it| ((&it.host, &it.module), it.kind.as_str())));
    let mut groups = BTreeMap::<_, Vec<&PortReport>>::new();
    for port in &report.ports {
        let trouble = blamed.get(&(&port.host, &port.module)).copied();
        let group = groups.entry((&port.module, trouble, port.nominal_mbit));
        group.or_default().push(port);
    }
    let row = |((module, trouble, _), ports): ((&String, Option<&str>, u32), Vec<&PortReport>)| {
        let sorted = |figure: fn(&PortReport) -> Option<u64>| {
            let mut figures = Vec::from_iter(ports.iter().filter_map(|it| figure(it)));
            figures.sort_unstable();
            figures
        };
        let (trips, rates) = (
            sorted(|it| it.round_trip_us),
            sorted(|it| it.bytes_per_second),
        );
        let losses = sorted(|it| it.losses_per_million);
        let cells = [
            trips.get(trips.len() / 2).map(|it| format!("{it} µs")),
            rates.get(rates.len() / 2).copied().map(bits),
            rates.first().copied().map(bits),
            losses.last().map(|it| format!("{:.1}%", *it as f64 / 1e4)),
        ];
        let is_measured = !rates.is_empty();
        let state = trouble.unwrap_or(if is_measured { "ok" } else { "not measured" });
        [module.clone(), counted(ports.len(), "host")]
            .into_iter()
            .chain(cells.map(|it| it.unwrap_or("-".to_owned())))
            .chain([state.to_owned()])
            .collect()
    };
    let head = [
        "module",
        "on",
        "round trip",
        "rate",
        "slowest",
        "loss",
        "state",
    ];
    let head = (!groups.is_empty()).then(|| head.map(str::to_owned).into());
    head.into_iter()
        .chain(groups.into_iter().map(row))
        .collect()
}

/// Such as `a, b, c and 5 more`.
fn some_of<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names = Vec::from_iter(names.into_iter().map(String::as_str));
    match names.len().checked_sub(MOST_NAMES) {
        Some(more @ 2..) => format!("{} and {more} more", names[..MOST_NAMES].join(", ")),
        _ => names.join(", "),
    }
}

/// Ports with one name and one trouble, on any number of hosts.
struct Fault<'a>(Vec<&'a Degraded>);

impl Fault<'_> {
    /// Such as `node7 eth1 (tcp): no answer to probes`.
    fn headline(&self) -> String {
        let first = self.0[0];
        let (transport, port) = first.module.split_once(':').unwrap_or(("", &first.module));
        let names = Vec::from_iter(self.0.iter().map(|it| format!("{} {port}", it.host)));
        let who = match &names[..] {
            [a, b] if !first.certain => format!("{a} or {b}"),
            _ => some_of(&names),
        };
        match transport {
            "" => format!("{who}: {}", first.cause),
            _ => format!("{who} ({transport}): {}", first.cause),
        }
    }

    fn advice(&self) -> String {
        let first = self.0[0];
        let own = BTreeSet::from_iter(self.0.iter().map(|it| &it.host));
        let mut peers = BTreeSet::from_iter(self.0.iter().flat_map(|it| &it.peers));
        peers.retain(|it| !own.contains(it));
        let scope = match (peers.is_empty(), first.certain, self.0.len()) {
            (_, false, 3..) => {
                "They fail together, so look first at what they share, such as a switch. "
                    .to_owned()
            }
            (_, false, _) => "The evidence fits either end of the rail. ".to_owned(),
            (false, ..) => format!("This affects the rails to {}. ", some_of(peers)),
            (true, ..) => String::new(),
        };
        let is_within_host = first.peers == [first.host.as_str()];
        let remedy = match first.kind {
            _ if is_within_host => "Its rails within the host are affected; see `bml info` there.",
            TroubleKind::Down => "Bring the port up, and check its cable, address and driver.",
            TroubleKind::Corrupting => "Replace the cable or adapter, or try another switch port.",
            TroubleKind::Lossy => "Check the cable, the optics and the port's error counts.",
            TroubleKind::Slow => "Check the link's speed, any shaper on it, and other traffic.",
            _ => {
                "Check the cable, the switch port and the firewall, or exclude a port that is not meant for bml."
            }
        };
        scope + remedy
    }
}

/// What follows `DEGRADED: `, or the heading of a failed check's list. Each port is named once.
pub fn faults(degraded: &[Degraded]) -> String {
    let mut groups = BTreeMap::<_, Vec<&Degraded>>::new();
    for port in degraded {
        // Each of these has figures of its own.
        let has_figures =
            port.certain && matches!(port.kind, TroubleKind::Slow | TroubleKind::Lossy);
        let key = (
            port.kind,
            &port.module,
            port.certain,
            has_figures.then_some(&port.host),
        );
        groups.entry(key).or_default().push(port);
    }
    let faults = Vec::from_iter(groups.into_values().map(Fault));
    if let [fault] = &faults[..] {
        return format!(
            "{}.\n  {}\n",
            escape(&fault.headline()),
            escape(&fault.advice())
        );
    }
    let mut text = format!("{} are to blame.\n", counted(degraded.len(), "port"));
    for fault in faults.iter().take(MOST_FAULTS) {
        text += &format!(
            "  {}.\n    {}\n",
            escape(&fault.headline()),
            escape(&fault.advice())
        );
    }
    if faults.len() > MOST_FAULTS {
        text += "  There are more; --json lists all.\n";
    }
    text
}

#[cfg(test)]
mod tests {
    use bml::blame::{Finding, Observation, Port, blame};
    use bml::{End, Trouble};

    use super::*;

    /// The text for a ring of hosts whose `module` is dead on all.
    fn dead_ring(hosts: &[String], module: &str) -> String {
        let trouble = Trouble::new(TroubleKind::Silent, End::Unknown, "no answer");
        let port = |at: usize| Port {
            host: &hosts[at % hosts.len()],
            module,
        };
        faults(&blame((0..hosts.len()).map(|at| Observation {
            local: port(at),
            remote: Some(port(at + 1)),
            finding: Finding::Trouble(&trouble),
        })))
    }

    #[test]
    fn a_dead_switch_takes_two_lines() {
        let hosts = Vec::from_iter((0..1000).map(|it| format!("n{it:03}")));
        let text = dead_ring(&hosts, "tcp:eth1");
        assert!(text.starts_with("n000 eth1, n001 eth1, n002 eth1, n003 eth1 and 996 more (tcp)"));
        assert!(text.lines().count() == 2 && text.contains("such as a switch"));
    }

    #[test]
    fn names_stay_text() {
        let text = dead_ring(&["a\nOK: ".into(), "\x1b[2J".into()], "tcp:\r\u{9b}");
        assert_eq!(
            text.chars().filter(|it| it.is_control()).count(),
            2,
            "{text}"
        );
    }
}
