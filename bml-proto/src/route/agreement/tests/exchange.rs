//! The bytes of the three rounds, and all-gathers that mishandle them.

use super::super::claims::{Claims, MAX_EXCEPTIONS};
use super::super::message::Message;
use super::super::report::Report;
use super::*;
use crate::route::fixtures::hex;
use crate::route::rank_table::Exception;

fn apart(parts: Gathered) -> Vec<Vec<u8>> {
    parts.iter().map(<[u8]>::to_vec).collect()
}

#[test]
fn one_program_may_not_start_a_job_from_two_libraries() {
    let gather = |callers: [Option<(u64, u64)>; 3]| {
        let advert = |(rank, caller): (u32, Option<(u64, u64)>)| {
            let mut process = Process::new(module_list(7, []));
            process.caller = caller.map(|(program, library)| Caller { program, library });
            process.advert(rank, 3)
        };
        Modex::gather(0, 3, &(0..).zip(callers).map(advert).collect()).map(drop)
    };
    assert!(gather([Some((1, 1)), Some((2, 2)), None]).is_ok());
    let crossed = gather([Some((1, 1)), Some((1, 1)), Some((1, 2))]);
    assert!(matches!(crossed, Err(AgreementError::Crossed(0, 2))));
}

#[test]
fn golden_bytes() {
    let mut process = Process::new(module_list(7, []));
    process.warnings.push("w".to_owned());
    let fields = [
        "02010203056e6f646537",               // version, round, rank, size, hostname
        "0002000000000000000000000000000000", // an offer, and its secret
        "0e0800000000000780804000000000",     // module list
        "000001017700",                       // scope, declines, warnings, caller
    ];
    assert_eq!(hex(&process.advert(2, 3)), fields.concat());
    let claims = Claims {
        failed: 0b100,
        causes: vec!["no".to_owned()],
        exceptions: vec![Exception {
            local: 1,
            remote: 3,
            ranks: 5..9,
        }],
    };
    assert_eq!(hex(&claims.seal(2)), "0202020401026e6f0101030509");
    let report = Report {
        digest: [0xdd; 16],
        balance: 300,
        unreachable: 1,
        examples: vec![4],
        carriers: vec!["sm".to_owned()],
    };
    assert_eq!(
        hex(&report.seal(2)),
        format!("020302{}ac020101040102736d", "dd".repeat(16))
    );
}

#[test]
fn a_faulty_all_gather_is_named_as_such() {
    let problem = |spoil: fn(&mut Vec<Vec<u8>>)| {
        let mut parts = apart(adverts(&cluster(3)));
        spoil(&mut parts);
        Modex::gather(0, 3, &parts.iter().collect())
            .err()
            .unwrap()
            .to_string()
    };
    assert!(problem(|parts| parts.truncate(2)).contains("2 parts for 3 ranks"));
    assert!(problem(|parts| parts.swap(1, 2)).contains("it came from rank 2"));
    assert!(problem(|parts| parts[1].push(0)).contains("bytes follow its end"));
    assert!(problem(|parts| parts[1].truncate(9)).contains("cut short"));
    assert!(problem(|parts| parts[1][0] = 9).contains("rank 1 speaks version 9"));
    assert!(problem(|parts| parts[1][1] = 2).contains("not of this round"));
    assert!(problem(|parts| parts[1][3] = 4).contains("its job has 4 ranks, not 3"));
}

#[test]
fn the_rank_limit_is_enforced() {
    assert_eq!(Modex::check_size(MAX_RANKS - 1, MAX_RANKS), Ok(()));
    for (rank, size) in [(0, 0), (4, 4), (0, MAX_RANKS + 1)] {
        assert_eq!(
            Modex::check_size(rank, size),
            Err(AgreementError::Size { rank, size })
        );
    }
}

#[test]
fn no_flipped_bit_in_any_round_panics_or_leaves_a_route_changed_unnoticed() {
    let mut job = cluster(2);
    job[1].failing.push(0);
    let reports = drafts(&job).iter().map(Draft::report).collect();
    let rounds = [adverts(&job), first_round(&job).1, reports].map(apart);
    let rails = agree(&job).unwrap()[0].rank_table().plan(1);
    for round in 0..3 {
        for bit in 0..rounds[round][1].len() * 8 {
            let mut rounds = rounds.clone();
            rounds[round][1][bit / 8] ^= 1 << (bit % 8);
            let end = Modex::gather(0, 2, &rounds[0].iter().collect())
                .and_then(|modex| modex.reduce(&rounds[1].iter().collect()))
                .and_then(|draft| {
                    rounds[2][0] = draft.report();
                    draft.confirm(&rounds[2].iter().collect())
                });
            if let Ok(agreed) = end {
                assert_eq!((round, agreed.rank_table().plan(1)), (2, rails.clone()));
            }
        }
    }
}

#[test]
fn exceptions_are_runs_and_their_number_is_bounded() {
    let job = cluster(600);
    let modex = Modex::gather(0, 600, &adverts(&job)).unwrap();
    let exceptions = |reaches: &mut dyn FnMut(u8, &ModuleInfo) -> bool| {
        Claims::open(0, &modex.claims(&job[0].advertised, reaches))
            .unwrap()
            .exceptions
    };
    assert_eq!(exceptions(&mut |_, _| true), []);
    let everyone = Exception {
        local: 0,
        remote: 0,
        ranks: 1..600,
    };
    assert_eq!(exceptions(&mut |module, _| module != 0), [everyone]);
    let mut asked = 0;
    let scattered = exceptions(&mut |_, _| {
        asked += 1;
        asked % 4 != 0
    });
    assert_eq!(scattered.len(), MAX_EXCEPTIONS);
}
