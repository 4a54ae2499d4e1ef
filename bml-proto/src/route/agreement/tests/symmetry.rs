//! Routes are symmetric over random jobs, and it is the all-reduce that makes them so.

use super::super::claims::Claims;
use super::super::message::Message;
use super::super::report::Report;
use super::*;
use crate::route::fixtures::random_module_list;
use crate::route::pairing::RailPlan;

const SEEDS: u64 = 300;

fn random_job(seed: u64) -> Vec<Process> {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let hosts = rng.u32(1..5);
    let mut job: Vec<_> = (0..rng.u32(2..8))
        .map(|rank| Process::new(random_module_list(rng, rank % hosts)))
        .collect();
    let everyone: Vec<_> = job
        .iter()
        .flat_map(|p| p.advertised.modules.clone())
        .collect();
    for process in &mut job {
        if rng.u8(..20) == 0 {
            process.scope = Scope::Job;
        }
        for id in 0..process.advertised.modules.len() as u8 {
            process.failing.extend((rng.u8(..10) == 0).then_some(id));
            let unseen = everyone.iter().filter(|_| rng.u8(..15) == 0);
            process
                .blind
                .extend(unseen.map(|module| (id, module.info.clone())));
        }
    }
    job
}

fn is_symmetric(drafts: &[Draft]) -> bool {
    pairs(drafts.len()).all(|(a, b)| {
        let back = drafts[b].rank_table().plan(a as u32).into_iter();
        back.map(RailPlan::mirrored)
            .eq(drafts[a].rank_table().plan(b as u32))
    })
}

/// Each rank acts on its own claims, and takes the others to be as they advertised.
fn drafts_without_the_all_reduce(job: &[Process]) -> Vec<Draft> {
    let (modexes, claims) = first_round(job);
    let alone = |(rank, modex): (usize, Modex)| {
        let mut assumed: Vec<_> = (0..job.len() as u32)
            .map(|r| Claims::default().seal(r))
            .collect();
        assumed[rank] = claims.get(rank as u32).unwrap().to_vec();
        modex.reduce(&assumed.iter().collect()).unwrap()
    };
    modexes.into_iter().enumerate().map(alone).collect()
}

#[test]
fn routes_are_symmetric_and_use_only_what_both_ends_claim() {
    let (mut started, mut stopped) = (0, 0);
    for seed in 0..SEEDS {
        let job = random_job(seed);
        let drafts = drafts(&job);
        assert!(is_symmetric(&drafts), "seed {seed}");
        let mut parted = 0;
        for (a, b) in pairs(job.len()) {
            let rails = drafts[a].rank_table().plan(b as u32);
            parted += u64::from(a < b && rails.is_empty());
            for rail in rails {
                let far = &job[b].advertised.modules[usize::from(rail.remote)].info;
                assert!(!job[a].failing.contains(&rail.local), "seed {seed}");
                assert!(job[a].reaches(rail.local, far), "seed {seed}");
            }
        }
        match confirm(drafts) {
            Ok(agreed) => {
                assert_eq!(parted, 0, "seed {seed}");
                for (a, b) in pairs(job.len()) {
                    assert_eq!(
                        agreed[a].reason(b as u32),
                        agreed[b].reason(a as u32),
                        "seed {seed}"
                    );
                }
                started += 1;
            }
            Err(error) => {
                let counted =
                    matches!(error, AgreementError::Unreachable { pairs, .. } if pairs == parted);
                assert!(counted, "seed {seed}: {error}");
                stopped += 1;
            }
        }
    }
    assert!(
        started > SEEDS / 2 && stopped > 0,
        "{started} started, {stopped} stopped"
    );
}

#[test]
fn without_the_all_reduce_the_same_jobs_are_asymmetric() {
    let mut asymmetric = 0;
    for seed in 0..SEEDS {
        let drafts = drafts_without_the_all_reduce(&random_job(seed));
        if is_symmetric(&drafts) {
            continue;
        }
        asymmetric += 1;
        // With the digests made equal, the balance alone has to notice.
        let reports: Vec<_> = drafts.iter().map(Draft::report).collect();
        let open = |rank: u32| Report::open(rank, &reports[rank as usize]).unwrap();
        for (rank, draft) in (0..).zip(drafts) {
            let digest = open(rank).digest;
            let equalised = (0..reports.len() as u32).map(|from| {
                Report {
                    digest,
                    ..open(from)
                }
                .seal(from)
            });
            let end = draft.confirm(&equalised.collect());
            assert_eq!(end.err(), Some(AgreementError::Diverged), "seed {seed}");
        }
    }
    assert!(asymmetric > SEEDS / 2, "only {asymmetric}");
}
