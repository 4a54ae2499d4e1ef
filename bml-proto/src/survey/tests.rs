use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::trouble::TroubleKind;

const GOOD: u64 = 1_000_000_000;

fn members(hosts: u32, ranks_each: u32) -> Vec<Member> {
    let member = |rank| Member {
        host: format!("node{}", rank / ranks_each),
        modules: ["tcp:eth0", "tcp:eth1"].map(str::to_owned).into(),
    };
    (0..hosts * ranks_each).map(member).collect()
}

/// A rail of a job with one rank on each host, as one of its tests finds it.
struct Test {
    ranks: [u32; 2],
    port: usize,
    /// How often it was tested before.
    repeat: u32,
}

/// Runs a survey in which `alter` changes healthy results. Gives the ports blamed, and the steps taken.
fn run(
    hosts: u32,
    waits: impl Fn(u32) -> u64,
    mut alter: impl FnMut(&Test, &mut u32, &mut Figures),
) -> (Vec<(String, TroubleKind)>, usize) {
    let (mut survey, mut steps) = (Survey::new(members(hosts, 1)), 0);
    let mut repeats = BTreeMap::<_, u32>::new();
    while let Some(step) = survey.next_step() {
        steps += 1;
        for (rank, order) in step {
            let mut measure = |(peer, effort): (u32, Effort), port: usize| {
                let mut figures = Figures {
                    rates: [GOOD; 2],
                    was_full: [true; 2],
                    packets: 1000,
                    ..Figures::default()
                };
                let (ranks, mut nominal_speed) = ([rank, peer], 10_000);
                let count = repeats.entry((ranks, port)).or_default();
                let repeat = *count;
                *count += u32::from(effort >= Effort::Brief);
                alter(
                    &Test {
                        ranks,
                        port,
                        repeat,
                    },
                    &mut nominal_speed,
                    &mut figures,
                );
                Measurement {
                    local: format!("tcp:eth{port}"),
                    remote: format!("tcp:eth{port}"),
                    nominal_speed,
                    is_within_host: false,
                    trouble: None,
                    broke_off: false,
                    alterations: 0,
                    figures: (effort >= Effort::Brief).then_some(figures),
                }
            };
            let tests = order.tests.into_iter();
            let answer = Answer {
                measurements: (tests.map(|it| (it.0, vec![measure(it, 0), measure(it, 1)])))
                    .collect(),
                run_and_wait: [1, waits(rank)],
            };
            survey.record(rank, answer);
        }
    }
    let name = |it: Degraded| (format!("{} {}", it.host, it.module), it.kind);
    (survey.degraded(&[]).into_iter().map(name).collect(), steps)
}

fn touches(test: &Test, host: u32, port: usize) -> bool {
    test.ranks.contains(&host) && test.port == port
}

#[test]
fn each_host_has_one_partner_at_a_time_and_meets_three_or_all() {
    for hosts in (1..40).chain([125, 1000]) {
        let schedule = Schedule::new(&members(hosts, 3));
        let mut partners = vec![BTreeSet::new(); hosts as usize];
        for round in &schedule.rounds {
            let busy = BTreeSet::from_iter(round.iter().flat_map(|(a, b)| [a / 3, b / 3]));
            assert_eq!(busy.len(), 2 * round.len(), "{hosts} hosts");
            for (a, b) in round.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
                assert!(partners[a as usize / 3].insert(b / 3), "{hosts} hosts");
            }
        }
        assert!(schedule.rounds.len() <= 5);
        assert!(
            partners
                .iter()
                .all(|it| it.len() as u32 >= 3.min(hosts - 1))
        );
        let neighbours = schedule.within_hosts.iter().flat_map(|((a, b), _)| [a, b]);
        assert_eq!(BTreeSet::from_iter(neighbours).len() as u32, 3 * hosts);
    }
}

#[test]
fn ranks_with_ports_of_their_own_each_take_a_turn() {
    let mut members = members(2, 3);
    members[2].modules = ["openib:mlx5_2:1".to_owned()].into();
    assert_eq!(Schedule::new(&members).rounds, [[(0, 3)], [(2, 3)]]);
}

#[test]
fn a_healthy_job_of_any_size_takes_one_pass() {
    assert_eq!(run(4, |_| 0, |_, _, _| {}), (vec![], 6));
    assert_eq!(run(1000, |_| 0, |_, _, _| {}), (vec![], 7));
}

#[test]
fn a_port_that_is_slow_in_one_direction_is_named() {
    for hosts in [3, 4, 7, 200] {
        let (found, _) = run(
            hosts,
            |_| 0,
            |test, _, figures| {
                if touches(test, 2, 1) {
                    figures.rates[usize::from(test.ranks[0] == 2)] = GOOD / 10;
                }
            },
        );
        assert_eq!(found, [("node2 tcp:eth1".to_owned(), TroubleKind::Slow)]);
    }
}

#[test]
fn a_slower_network_is_held_to_its_own_speed_and_a_slower_port_to_that_of_the_others() {
    let blamed = |hosts: &[u32], nominal, rate| {
        let alter = |test: &Test, speed: &mut u32, figures: &mut Figures| {
            if hosts.iter().any(|host| touches(test, *host, 1)) {
                (*speed, figures.rates) = (nominal, [rate; 2]);
            }
        };
        run(6, |_| 0, alter).0.len()
    };
    let all = [0, 1, 2, 3, 4, 5];
    assert_eq!(blamed(&all, 100, 11_000_000), 0);
    assert_eq!(blamed(&all, 100, 500_000), 6);
    // Virtual ports claim the same speed, whatever their limit.
    assert_eq!(blamed(&all, 10_000, GOOD / 10), 0);
    assert_eq!(blamed(&all, 10_000, GOOD / 100), 6);
    assert_eq!(blamed(&[2], 1000, GOOD / 10), 1);
    assert_eq!(blamed(&[0, 2, 4], 1000, GOOD / 10), 0);
}

#[test]
fn the_rare_losses_of_a_sound_network_blame_nothing() {
    let alter = |_: &Test, _: &mut u32, figures: &mut Figures| {
        (figures.packets, figures.lost, figures.lossy_trips) = (7000, 3, 3);
    };
    assert_eq!(run(4, |_| 0, alter).0, []);
}

#[test]
fn a_rank_that_waits_for_a_core_has_no_slow_port() {
    let alter = |test: &Test, _: &mut u32, figures: &mut Figures| {
        figures.rates = [GOOD / if test.ranks.contains(&1) { 30 } else { 1 }; 2];
    };
    assert_eq!(run(4, |rank| 20 * u64::from(rank == 1), alter).0, []);
    assert_eq!(run(4, |_| 0, alter).0.len(), 2);
}

#[test]
fn bad_moments_blame_nothing_and_hide_nothing() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let hosts = rng.u32(4..12);
        let (slow, lossy, calm) = (rng.u32(..hosts), rng.u32(..hosts), rng.u32(..3));
        let (found, _) = run(
            hosts,
            |_| 0,
            |test, _, figures| {
                // Each rail has one test that is not disturbed.
                if test.repeat != calm && rng.u8(..4) == 0 {
                    figures.rates[rng.usize(..2)] /= rng.u64(1..100);
                    figures.lost_when_full = rng.bool();
                }
                if test.repeat == calm && rng.u8(..8) == 0 {
                    (figures.lossy_trips, figures.lost) = (6, 18);
                }
                if touches(test, slow, 0) {
                    figures.rates = [GOOD / 1000; 2];
                } else if touches(test, lossy, 1) {
                    (figures.lossy_trips, figures.lost) = (2, 6);
                }
            },
        );
        let expected = [
            (format!("node{slow} tcp:eth0"), TroubleKind::Slow),
            (format!("node{lossy} tcp:eth1"), TroubleKind::Lossy),
        ];
        assert_eq!(BTreeSet::from_iter(found), expected.into(), "seed {seed}");
    }
}
