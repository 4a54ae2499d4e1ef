use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::trouble::TroubleKind::{self, Broken, Corrupting, Down, Lossy, Silent, Slow};

/// A host's number, and its port's.
type Id = (usize, usize);

/// Rails as their ends saw them, each with its trouble if it has one.
#[derive(Default)]
struct Seen(Vec<([Id; 2], Option<Trouble>)>);

fn vague(kind: TroubleKind) -> Option<Trouble> {
    Some(Trouble::new(kind, End::Unknown, kind.as_str()))
}

impl Seen {
    /// Each host has `ports`, each joined to its like on every other host.
    fn mesh(hosts: usize, ports: usize, mut see: impl FnMut(Id, Id) -> Option<Trouble>) -> Self {
        let mut seen = Self::default();
        for (a, b) in (0..hosts).flat_map(|a| (0..hosts).map(move |b| (a, b))) {
            for port in (0..ports).filter(|_| a != b) {
                let ends = [(a, port), (b, port)];
                seen.0.push((ends, see(ends[0], ends[1])));
            }
        }
        seen
    }

    fn with_bad(hosts: usize, bad: &[(Id, TroubleKind)]) -> Self {
        Self::mesh(hosts, 2, |a, b| {
            let kinds = bad.iter().filter(|it| it.0 == a || it.0 == b);
            vague(kinds.map(|it| it.1).max_by_key(|it| it.is_outage())?)
        })
    }

    fn on_host(mut self, host: usize) -> Self {
        self.0.retain(|(ends, _)| ends[0].0 == host);
        self
    }

    fn blame(&self) -> Vec<Degraded> {
        let names = Vec::from_iter((0..1000).map(|it| format!("{it:03}")));
        let port = |(host, port): Id| Port {
            host: &names[host],
            module: &names[port],
        };
        blame(self.0.iter().map(|(ends, trouble)| Observation {
            local: port(ends[0]),
            remote: Some(port(ends[1])),
            finding: trouble.as_ref().map_or(Finding::Sound, Finding::Trouble),
        }))
    }

    /// With whether each is certain.
    fn culprits(&self) -> Vec<(Id, bool)> {
        self.blame().iter().map(|it| (id(it), it.certain)).collect()
    }
}

fn id(degraded: &Degraded) -> Id {
    let [host, port] = [&degraded.host, &degraded.module].map(|it| it.parse().unwrap());
    (host, port)
}

#[test]
fn a_bad_port_is_named_once_with_its_peers_and_its_cause() {
    let found = Seen::with_bad(4, &[((2, 1), Lossy)]).blame();
    assert_eq!((found.len(), id(&found[0])), (1, (2, 1)));
    assert_eq!(found[0].peers, ["000", "001", "003"]);
    assert_eq!((found[0].cause.as_str(), found[0].certain), ("lossy", true));
}

#[test]
fn both_ends_appear_with_two_hosts_and_for_one_bad_pair() {
    let both = [((0, 1), false), ((1, 1), false)];
    assert_eq!(Seen::with_bad(2, &[((1, 1), Silent)]).culprits(), both);
    // Only one direction shows it.
    let pair = |a, b| vague(Silent).filter(|_| (a, b) == ((0, 1), (1, 1)));
    assert_eq!(Seen::mesh(5, 2, pair).culprits(), both);
}

#[test]
fn an_end_that_knows_settles_it() {
    let down = |end| Some(Trouble::new(Down, end, "it is down"));
    let seen = Seen::mesh(2, 1, |a, _| {
        down(End::Local).filter(|_| a.0 == 1).or(vague(Broken))
    });
    assert_eq!(seen.culprits(), [((1, 0), true)]);
    assert_eq!(seen.blame()[0].cause, "it is down");
    let told = Seen::mesh(2, 1, |_, _| down(End::Remote)).on_host(0);
    assert_eq!(told.culprits(), [((1, 0), true)]);
}

#[test]
fn a_dead_switch_lists_every_port_on_it_and_is_sure_of_none() {
    let found = Seen::mesh(300, 2, |a, _| vague(Silent).filter(|_| a.1 == 1)).culprits();
    assert_eq!(found, Vec::from_iter((0..300).map(|it| ((it, 1), false))));
}

#[test]
fn crossed_pairs_tell_two_hosts_apart() {
    let rails = [[0, 0], [0, 1], [1, 0], [1, 1]];
    let see = |[a, b]: [usize; 2]| ([(0, a), (1, b)], vague(Silent).filter(|_| b == 1));
    assert_eq!(Seen(rails.map(see).into()).culprits(), [((1, 1), true)]);
}

#[test]
fn a_rail_within_a_host_is_no_alibi_and_its_own_fault_needs_no_second_end() {
    let mut seen = Seen::with_bad(2, &[((1, 1), Silent)]);
    seen.0.push(([(1, 1), (1, 1)], None));
    seen.0.push(([(0, 2), (0, 2)], vague(Broken)));
    let found = [((0, 1), false), ((0, 2), true), ((1, 1), false)];
    assert_eq!(seen.culprits(), found);
}

#[test]
fn one_host_alone_tells_its_own_port_from_a_peers() {
    for kind in [Silent, Slow] {
        let seen = |host| Seen::with_bad(4, &[((2, 1), kind)]).on_host(host);
        assert_eq!(seen(0).culprits(), [((2, 1), true)]);
        assert_eq!(seen(2).culprits(), [((2, 1), true)]);
    }
    let two = |kind| Seen::with_bad(5, &[((1, 1), kind), ((2, 1), kind)]).on_host(0);
    assert_eq!(two(Silent).culprits(), [((1, 1), true), ((2, 1), true)]);
    // The losses may be its own, and have passed unnoticed with the other peers.
    let unsure = [0, 1, 2].map(|host| ((host, 1), false));
    assert_eq!(two(Lossy).culprits(), unsure);
}

#[test]
fn a_port_that_fails_only_some_of_its_rails_is_still_named_alone() {
    let some = |a: Id, b: Id| vague(Corrupting).filter(|_| a.0 == 7 && b.0.is_multiple_of(3));
    assert_eq!(Seen::mesh(20, 1, some).culprits(), [((7, 0), true)]);
}

#[test]
fn any_bad_ports_are_found_exactly_while_two_of_their_kind_work() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let hosts = rng.usize(3..14);
        let mut bad = BTreeMap::new();
        for port in 0..2 {
            for _ in 0..rng.usize(..=hosts - 2) {
                let kind = [Silent, Broken, Slow, Lossy, Corrupting][rng.usize(..5)];
                bad.insert((rng.usize(..hosts), port), kind);
            }
        }
        let bad = Vec::from_iter(bad);
        let mut seen = Seen::with_bad(hosts, &bad);
        // Further ranks on the hosts, which have noticed nothing yet.
        let others = Seen::with_bad(hosts, &[]).0.into_iter();
        seen.0.extend(others.filter(|_| rng.bool()));
        let found = seen.blame();
        let named = Vec::from_iter(found.iter().map(|it| (id(it), it.kind)));
        assert_eq!(named, bad, "seed {seed}");
        let is_whole = |it: &Degraded| it.certain && it.peers.len() == hosts - 1;
        assert!(found.iter().all(is_whole), "seed {seed}");
    }
}

#[test]
fn any_evidence_is_explained_by_ports_that_it_touches_in_any_order() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let (hosts, share) = (rng.usize(1..8), rng.u8(..));
        let mut seen = Seen::default();
        for _ in 0..rng.usize(..40) {
            let ends = [(); 2].map(|()| (rng.usize(..hosts), rng.usize(..2)));
            let kind = [Silent, Broken, Slow, Lossy, Corrupting, Down][rng.usize(..6)];
            let end = match kind {
                Down => [End::Local, End::Remote][rng.usize(..2)],
                _ => End::Unknown,
            };
            let trouble = Trouble::new(kind, end, rng.u8(..3));
            seen.0.push((ends, (rng.u8(..) < share).then_some(trouble)));
        }
        let found = seen.blame();
        let named = BTreeSet::from_iter(found.iter().map(id));
        let bad = || seen.0.iter().filter(|it| it.1.is_some()).map(|it| it.0);
        let is_explained = |ends: [Id; 2]| ends.iter().any(|it| named.contains(it));
        assert!(bad().all(is_explained), "seed {seed}");
        assert!(named.is_subset(&bad().flatten().collect()), "seed {seed}");
        assert_eq!(named.len(), found.len(), "seed {seed}");
        rng.shuffle(&mut seen.0);
        assert_eq!(seen.blame(), found, "seed {seed}");
    }
}
