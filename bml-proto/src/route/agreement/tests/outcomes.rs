//! What a job concludes, and how it says so.

use super::*;

const CAUSE: &str = "openib failed in add_procs: ibv_create_cq: Invalid argument";

fn decline(process: &mut Process, cause: &str, failed: bool) {
    let component = process.advertised.modules.remove(0).component;
    let cause = cause.to_owned();
    process.declines.push(Decline {
        component,
        cause,
        failed,
    });
}

#[test]
fn for_every_failing_subset_only_its_pairs_move_unless_one_rank_asks_for_job_scope() {
    for (subset, scope) in (0..16).flat_map(|n| [(n, Scope::Pair), (n, Scope::Job)]) {
        let fails = |rank: usize| subset >> rank & 1 == 1;
        let mut job = cluster(4);
        job[3].scope = scope;
        (0..4)
            .filter(|&rank| fails(rank))
            .for_each(|rank| job[rank].failing.push(0));
        let agreed = agree(&job).unwrap();
        for (a, b) in pairs(4) {
            let moves = fails(a) || fails(b) || (scope == Scope::Job && subset != 0);
            assert_eq!(
                transport(&agreed[a], b as u32),
                if moves { "tcp" } else { "openib" }
            );
            assert_eq!(agreed[a].reason(b as u32).contains(CAUSE), moves);
        }
        assert_eq!(fallbacks(&agreed[0]).len(), usize::from(subset != 0));
    }
}

#[test]
fn a_fallback_says_who_what_and_what_was_done() {
    let mut job = cluster(4);
    let healthy = agree(&job).unwrap();
    job[1].failing.push(0);
    let agreed = agree(&job).unwrap();
    assert_ne!(agreed[0].digest(), healthy[0].digest());
    assert_eq!(agreed[0].reason(1), format!("rank 1: {CAUSE}"));
    assert_eq!(
        agreed[0].reason(2),
        "openib is the best transport that joins them"
    );
    assert_eq!(
        fallbacks(&agreed[0]),
        [format!("rank 1 on node1: {CAUSE}; its pairs use tcp")]
    );

    job[2].failing.push(0);
    job[2].scope = Scope::Job;
    let agreed = agree(&job).unwrap();
    let action = "every rank dropped openib, and their pairs use tcp";
    assert_eq!(
        fallbacks(&agreed[0]),
        [format!("ranks 1-2 on node1, node2: {CAUSE}; {action}")]
    );
    let reason = format!("ranks 1-2: {CAUSE} (bml_fallback_scope = job drops it everywhere)");
    assert_eq!(agreed[0].reason(3), reason);
    assert_eq!(
        agreed[0].rank_table().module_list(0).modules[0].failure(),
        Some(&*reason)
    );
}

#[test]
fn a_rank_that_loses_one_of_two_devices_stays_on_the_other_in_either_scope() {
    for scope in [Scope::Pair, Scope::Job] {
        let mut job = cluster(2);
        for (host, process) in (1..).zip(&mut job) {
            (process.advertised.modules).push(openib("ib1:1", &format!("10.9.0.{host}/24")));
            process.scope = scope;
        }
        job[1].failing.push(0);
        let agreed = agree(&job).unwrap();
        let best = agreed[0].rank_table().plan(1)[0];
        assert_eq!((best.local, best.remote), (2, 2));
        let fallback = &agreed[0].fallbacks()[0];
        assert_eq!(fallback.module(), Some("ib0:1"));
        assert_eq!(fallback.action(), "its pairs use openib");
    }
}

#[test]
fn a_missing_device_is_no_failure_but_a_broken_one_is() {
    let mut job = cluster(4);
    job[0].scope = Scope::Job;
    decline(&mut job[2], "no RDMA device", false);
    let agreed = agree(&job).unwrap();
    assert_eq!(transport(&agreed[0], 1), "openib");
    assert_eq!(
        agreed[0].reason(2),
        "rank 2: openib declined: no RDMA device"
    );
    assert!(fallbacks(&agreed[0]).is_empty());

    decline(&mut job[3], "rdma_listen: Permission denied", true);
    let agreed = agree(&job).unwrap();
    assert_eq!(transport(&agreed[0], 1), "tcp");
    assert_eq!(
        agreed[0].reason(3),
        "rank 3: openib failed in init: rdma_listen: Permission denied"
    );
    assert_eq!(agreed[0].fallbacks().len(), 1);
}

#[test]
fn one_end_not_reaching_the_other_moves_both() {
    let mut job = cluster(3);
    job[0].blind = vec![(0, job[2].advertised.modules[0].info.clone())];
    let agreed = agree(&job).unwrap();
    assert_eq!(
        [transport(&agreed[2], 0), transport(&agreed[0], 2)],
        ["tcp", "tcp"]
    );
    assert_eq!(transport(&agreed[0], 1), "openib");
    assert_eq!(agreed[2].reason(0), "openib reports no path between them");
}

#[test]
fn every_rank_names_the_unreachable_pairs_and_the_cause() {
    let without_tcp = |size| {
        let mut job = cluster(size);
        job.iter_mut()
            .for_each(|process| process.advertised.modules.truncate(1));
        job[2].failing.push(0);
        agree(&job).err().unwrap().to_string()
    };
    let expected = format!(
        "no transport joins 3 of the job's pairs of ranks, so they are unreachable:
  rank 0 (node0) and rank 2 (node2)
  rank 1 (node1) and rank 2 (node2)
  rank 2 (node2) and rank 3 (node3)
    because rank 2: {CAUSE}
mend the cause, or allow another transport with the `btl` parameter"
    );
    assert_eq!(without_tcp(4), expected);
    assert!(without_tcp(21).contains("\n  and 4 more\n"));
}

#[test]
fn a_job_of_one_needs_no_transport() {
    let agreed = agree(&[Process::new(module_list(0, []))]).unwrap();
    assert_eq!(agreed[0].rank_table().size(), 1);
}

#[test]
fn a_rank_that_cannot_open_ends_every_rank_with_its_cause() {
    let mut job = cluster(3);
    job[1].refusal = Some(Refusal {
        cause: "site.conf:3: btl_tcp_eager_limit\x07 is not a size".to_owned(),
        bad_parameter: true,
    });
    let expected = AgreementError::Refused {
        causes: "rank 1 on node1 could not start: site.conf:3: btl_tcp_eager_limit? is not a size"
            .to_owned(),
        bad_parameter: true,
    };
    for rank in 0..3 {
        assert_eq!(
            Modex::gather(rank, 3, &adverts(&job)).err(),
            Some(expected.clone())
        );
    }
}

#[test]
fn each_warning_appears_once_and_names_its_ranks_unless_all_have_it() {
    let mut job = cluster(24);
    for (rank, process) in job.iter_mut().enumerate() {
        process.warnings.push("common".to_owned());
        process
            .warnings
            .extend((rank % 2 == 1).then(|| "odd".to_owned()));
    }
    let odd = "ranks 1,3,5,7,9,11,13,15 and 4 more on node1, node3, node5 and other hosts: odd";
    assert_eq!(drafts(&job)[0].warnings(), ["common", odd]);
}
