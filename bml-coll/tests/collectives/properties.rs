//! Random calls of every kind.

use std::collections::BTreeSet;

use bml::ErrorKind;
use bml_coll::engine::{Layout, Tuning};
use bml_coll::{Communicator, Datatype, Limits, Op};
use fastrand::Rng;

use crate::case::{Case, KINDS, Kind, hosts, pick, small_tuning};
use crate::model::Model;
use crate::reference::{from_float, is_float, to_float};
use crate::{jobs, seeds};

fn draw_model(seed: u64, least: u32) -> (Rng, u32, Model) {
    let mut rng = Rng::with_seed(seed).fork();
    let size = rng.u32(least..=if seed.is_multiple_of(20) { 21 } else { 9 });
    let model = Model::new(&hosts(&mut rng, size), small_tuning(&mut rng), seed);
    (rng, size, model)
}

fn expect_right(model: &mut Model, case: &Case, seed: u64) {
    for (rank, (result, recv)) in model.run(|_| case).into_iter().enumerate() {
        assert!(result.is_ok(), "seed {seed}, {case:?}: {result:?}");
        assert!(
            recv == case.expected[rank],
            "seed {seed}, {case:?}: rank {rank}"
        );
    }
}

#[test]
fn every_algorithm_gives_the_references_result_in_any_order_of_events() {
    let mut seen = BTreeSet::new();
    for seed in seeds(1000) {
        let (mut rng, size, mut model) = draw_model(seed, 1);
        for _ in 0..3 {
            let case = Case::draw(&mut rng, size, 60);
            // The second time, the schedule is not made again.
            (0..rng.u32(1..=2)).for_each(|_| expect_right(&mut model, &case, seed));
            seen.insert((case.kind, model.algorithm()));
        }
    }
    let all =
        (KINDS.iter()).flat_map(|(kind, algorithms)| algorithms.iter().map(|it| (*kind, *it)));
    assert_eq!(seen, all.collect());
}

#[test]
fn a_rank_whose_call_differs_fails_it_on_every_rank_and_spoils_no_other() {
    let mut mismatches = 0;
    for seed in seeds(2000) {
        let (mut rng, size, mut model) = draw_model(seed, 2);
        let (usual, odd_rank) = (Case::draw(&mut rng, size, 100), rng.u32(..size));
        let mut odd = usual.varied(&mut rng);
        if seed % 8 == 0 && usual.kind != Kind::Barrier {
            (odd.kind, odd.datatype, odd.op) = (Kind::AllReduce, Datatype::F32, Op::BitOr);
        } else if odd.claims(odd_rank) == usual.claims(odd_rank) {
            continue;
        }
        for (result, _) in model.run(|rank| if rank == odd_rank { &odd } else { &usual }) {
            let kind = result.map_err(|error| error.kind());
            assert_eq!(
                kind,
                Err(ErrorKind::InvalidArgument),
                "seed {seed}: {usual:?} and {odd:?}"
            );
        }
        expect_right(&mut model, &usual, seed);
        mismatches += 1;
    }
    assert!(mismatches > 1000, "{mismatches}");
}

#[test]
fn inexact_sums_are_the_same_on_every_rank_and_in_every_run() {
    for seed in seeds(300) {
        let mut rng = Rng::with_seed(seed).fork();
        let size = rng.u32(2..=9);
        let (hosts, tuning) = (hosts(&mut rng, size), small_tuning(&mut rng));
        let kind = pick(
            &mut rng,
            &[Kind::AllReduce, Kind::Reduce, Kind::ReduceScatter],
        );
        let mut cases = std::iter::repeat_with(|| Case::of_kind(&mut rng, kind, size, 100));
        let mut case = cases.find(|case| is_float(case.datatype)).unwrap();
        let (datatype, width) = (case.datatype, case.datatype.size());
        case.op = Op::Sum;
        for element in
            (case.send.iter_mut().chain(&mut case.recv)).flat_map(|it| it.chunks_mut(width))
        {
            element.copy_from_slice(&from_float(datatype, 1.0 + rng.f64()));
        }
        let run = |timing| -> Vec<_> {
            let outcomes = Model::new(&hosts, tuning, timing).run(|_| &case);
            (outcomes
                .into_iter()
                .map(|(result, recv)| result.map(|()| recv).unwrap()))
            .collect()
        };
        let first = run(0);
        assert!(first == run(1) && first == run(2), "seed {seed}, {case:?}");
        if kind != Kind::AllReduce {
            continue;
        }
        assert!(
            first.iter().all(|it| *it == first[0]),
            "seed {seed}, {case:?}"
        );
        let digits = match datatype {
            Datatype::BF16 => 8,
            Datatype::F16 => 11,
            Datatype::F32 => 24,
            _ => 52,
        };
        for (index, sum) in first[0].chunks(width).enumerate() {
            let term = |data: &Vec<u8>| to_float(datatype, &data[index * width..][..width]);
            let exact: f64 = case.recv.iter().map(term).sum();
            let bound = exact * f64::from(size) * 0.5_f64.powi(digits);
            assert!(
                (to_float(datatype, sum) - exact).abs() <= bound,
                "seed {seed}, {case:?}"
            );
        }
    }
}

fn sum_of_zeros(size: u32, bytes: usize) -> Case {
    let mut case = Case::of_kind(&mut Rng::with_seed(0), Kind::AllReduce, size, 1);
    (case.datatype, case.op) = (Datatype::U8, Op::Sum);
    case.recv = vec![vec![0; bytes]; size as usize];
    case.expected = case.recv.clone();
    case
}

#[test]
fn a_short_all_reduce_of_two_ranks_is_one_message_each_way() {
    let mut model = Model::new(&[0, 1], Tuning::of(&Layout::new(&[0, 1])), 0);
    expect_right(&mut model, &sum_of_zeros(2, 8), 0);
    assert_eq!(model.traffic().1, 2);
}

#[test]
fn few_pairs_talk_across_hosts_however_the_ranks_are_placed() {
    let hosts = [0, 1, 0, 1, 0, 1, 0, 1];
    // The leaders both ways, and for a long buffer each rank and its like on the other host.
    for (bytes, pairs) in [(8, 2), (100_000, 2), (2 << 20, 8)] {
        let mut model = Model::new(&hosts, Tuning::of(&Layout::new(&hosts)), 0);
        expect_right(&mut model, &sum_of_zeros(8, bytes), 0);
        let crosses = |(from, to): &(u32, u32)| hosts[*from as usize] != hosts[*to as usize];
        assert_eq!(model.traffic().0.into_iter().filter(crosses).count(), pairs);
    }
}

/// One communicator's worth of calls, for some of a job's ranks in some order.
struct Round {
    seed: u64,
    members: Vec<u32>,
    hosts: Vec<u32>,
    tuning: Option<Tuning>,
    cases: Vec<Case>,
}

impl Round {
    fn draw(seed: u64, job_size: u32) -> Self {
        let mut rng = Rng::with_seed(seed << 8 | u64::from(job_size)).fork();
        let mut members: Vec<_> = (0..job_size).collect();
        if seed % 3 == 2 {
            rng.shuffle(&mut members);
            members.truncate(rng.usize(1..=members.len()));
        }
        let size = members.len() as u32;
        // The first round has the real tuning, and blocks that are long enough to wait for their receives.
        let (tuning, longest) = match seed {
            0 => (None, 60_000 / size as usize),
            _ => (Some(small_tuning(&mut rng)), 60),
        };
        let mut case = |(kind, _)| Case::of_kind(&mut rng, kind, size, longest);
        Self {
            cases: KINDS.map(&mut case).into(),
            hosts: hosts(&mut rng, size),
            seed,
            members,
            tuning,
        }
    }

    fn run(&self, job: &bml::Job) {
        let group = job.group(&self.seed.to_string(), &self.members).unwrap();
        let layout = Layout::new(&self.hosts);
        let tuning = self.tuning.unwrap_or(Tuning::of(&layout));
        let comm = Communicator::with_tuning(&group, layout, tuning).unwrap();
        let (rank, at, seed) = (comm.rank(), comm.rank() as usize, self.seed);
        // Each rank has its own mixture of blocking and non-blocking calls.
        let mut rng = Rng::with_seed(seed + u64::from(rank));
        let mut requests = Vec::new();
        let check = |case: &Case, result: bml::Result<()>, recv: Vec<u8>| {
            assert!(result.is_ok(), "seed {seed}, {case:?}: {result:?}");
            assert!(
                recv == case.expected[at],
                "seed {seed}, {case:?}: rank {rank}"
            );
        };
        for case in &self.cases {
            let (call, datatype) = (case.collective(rank), case.datatype);
            let (send, mut recv) = (case.send[at].clone(), case.recv[at].clone());
            if rng.bool() {
                requests.push((case, comm.start(call, datatype, send, recv, None)));
            } else {
                let result = comm.run(call, datatype, &send, &mut recv, Limits::default());
                check(case, result, recv);
            }
        }
        rng.shuffle(&mut requests);
        for (case, request) in requests {
            let (result, (_, recv)) = request.wait();
            check(case, result, recv);
        }
    }
}

#[test]
fn real_endpoints_give_the_references_result_for_one_to_nine_ranks() {
    let mut datatypes = BTreeSet::new();
    for size in 1..=9 {
        let rounds: Vec<_> = seeds(7).map(|seed| Round::draw(seed, size)).collect();
        let cases = rounds.iter().flat_map(|round| &round.cases);
        datatypes.extend(cases.map(|case| case.datatype.to_string()));
        jobs::run(size, if size % 3 == 2 { "tcp" } else { "sm" }, |job| {
            let own = rounds.iter().filter(|it| it.members.contains(&job.rank()));
            own.for_each(|round| round.run(job));
        });
    }
    assert_eq!(datatypes.len(), Datatype::ALL.len());
}
