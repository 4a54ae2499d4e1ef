//! Wrong calls, timeouts, interruptions and members that leave.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::time::Duration;

use bml::{ErrorKind, Result};
use bml_coll::engine::{Layout, Tuning};
use bml_coll::{Collective, Communicator, Datatype, Limits, Op};

use crate::jobs;

#[track_caller]
fn expect_error(result: Result<()>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{error:?}"
    );
}

fn expect_working(comm: &Communicator) {
    let mut one = [1];
    comm.all_reduce(&mut one, Op::Sum).unwrap();
    assert_eq!(one, [comm.size()]);
}

#[test]
fn mismatched_calls_fail_everywhere_and_say_how_they_differ() {
    for btl in ["sm", "tcp"] {
        jobs::run(2, btl, |job| {
            let (comm, rank) = (jobs::communicator(job, "world"), job.rank());
            let mismatch = |result, text| expect_error(result, ErrorKind::InvalidArgument, text);
            // One of them waits for its receive, and the longest goes round the ring.
            for count in [3, 50_000, 1 << 20] {
                let result = comm.all_reduce(&mut vec![0_f32; [2, count][rank as usize]], Op::Sum);
                mismatch(result, "rank 0 called all_reduce(2 x f32, sum)");
            }
            mismatch(
                comm.broadcast(&mut [0_u8; 9], 1 - rank),
                "broadcast(9 x u8, root 1)",
            );
            let op = [Op::Min, Op::Max][rank as usize];
            mismatch(
                comm.reduce(&mut [0_i64], op, 0),
                "rank 1 called reduce(1 x i64, max, root 0)",
            );
            let send = &[0_u8; 2][..=rank as usize];
            mismatch(comm.gather(send, &mut [0; 2], 0), "make the counts agree");
            expect_working(&comm);
        });
    }
}

#[test]
fn invalid_arguments_are_explained_and_fail_the_call_on_the_other_ranks() {
    type Call = fn(&Communicator) -> Result<()>;
    fn bytes(
        comm: &Communicator,
        call: Collective<'_>,
        send: &[u8],
        recv: &mut [u8],
    ) -> Result<()> {
        comm.run(call, Datatype::F32, send, recv, Limits::default())
    }
    let calls: [(Call, &str); 11] = [
        (
            |it| it.broadcast(&mut [0], 3),
            "the root is 3, but the ranks are 0 to 2",
        ),
        (
            |it| it.all_reduce(&mut [0.0], Op::BitXor),
            "bxor is not defined for f64",
        ),
        (
            |it| it.all_gather(&[0], &mut [0; 4]),
            "4 elements do not divide among 3 ranks",
        ),
        (
            |it| it.all_gather(&[0], &mut [0; 6]),
            "has 1 elements, but this rank's block has 2",
        ),
        (
            |it| it.all_gather_v(&[0], &mut [0; 2], &[1, 1]),
            "there are 2 counts",
        ),
        (
            |it| it.scatter_v(&[0], &mut [0], &[usize::MAX, 1, 1], 1),
            "the counts add up to",
        ),
        (
            |it| it.all_to_all(&[0; 3], &mut [0; 6]),
            "sends itself 1 elements, but expects 2",
        ),
        (
            |it| it.reduce_async(vec![0], Op::Sum, 9).wait().0,
            "the root is 9",
        ),
        (
            |it| bytes(it, Collective::Broadcast { root: 0 }, &[], &mut [0; 5]),
            "not a whole number of f32",
        ),
        (
            |it| bytes(it, Collective::Broadcast { root: 0 }, &[0; 4], &mut []),
            "give an empty send buffer",
        ),
        (
            |it| bytes(it, Collective::Barrier, &[], &mut [0; 4]),
            "it takes no data",
        ),
    ];
    jobs::world(3, |_, comm| {
        for (call, text) in calls {
            let (result, text) = match comm.rank() {
                1 => (call(&comm), text),
                _ => (comm.barrier(), "rank 1 gave invalid arguments"),
            };
            expect_error(result, ErrorKind::InvalidArgument, text);
        }
        comm.refuse();
        expect_working(&comm);
    });
    expect_error(
        "f8".parse::<Datatype>().map(drop),
        ErrorKind::InvalidArgument,
        "use one of i8, u8",
    );
    assert!(
        Op::ALL
            .iter()
            .all(|op| op.to_string().parse().ok() == Some(*op))
    );
}

/// Rank 2 is away until rank 0 has given up, and rank 1 waits without a limit.
fn one_rank_gives_up(cause: &str, give_up: impl Fn(&Communicator) + Sync) {
    let given_up = Barrier::new(2);
    jobs::world(3, |job, comm| {
        if comm.rank() == 0 {
            give_up(&comm);
        }
        if comm.rank() != 1 {
            given_up.wait();
        }
        // Rank 0 may have done its part of the first, but not of the second.
        let result = comm.barrier().and_then(|()| comm.barrier());
        expect_error(result, ErrorKind::Revoked, cause);
        expect_error(comm.barrier_async().wait().0, ErrorKind::Revoked, cause);
        expect_working(&jobs::communicator(job, "another"));
    });
}

fn barrier(comm: &Communicator, limits: Limits<'_>) -> Result<()> {
    comm.run(Collective::Barrier, Datatype::U8, &[], &mut [], limits)
}

fn interrupted_by(interrupt: &mut dyn FnMut() -> bool) -> Limits<'_> {
    Limits {
        interrupt: Some(interrupt),
        ..Limits::default()
    }
}

const SOON: Option<Duration> = Some(Duration::from_millis(10));

#[test]
fn a_timeout_ends_the_call_on_every_rank() {
    // Rank 1 may be late too, and is then the one that is named.
    let text = "barrier was still waiting for rank";
    one_rank_gives_up(text, |comm| {
        comm.set_timeout(SOON);
        expect_error(comm.barrier(), ErrorKind::TimedOut, text);
    });
    one_rank_gives_up(text, |comm| {
        let request = comm.start(
            Collective::Barrier,
            Datatype::U8,
            (),
            Vec::<u8>::new(),
            SOON,
        );
        expect_error(request.wait().0, ErrorKind::TimedOut, text);
    });
    one_rank_gives_up("with those before it", |comm| {
        let earlier = comm.barrier_async();
        let limits = Limits {
            timeout: SOON,
            ..Limits::default()
        };
        expect_error(barrier(comm, limits), ErrorKind::TimedOut, "after 10ms");
        expect_error(earlier.wait().0, ErrorKind::Revoked, "after 10ms");
    });
}

#[test]
fn an_interruption_or_a_panic_in_it_ends_the_call_on_every_rank() {
    for is_queued in [false, true] {
        one_rank_gives_up("interrupted", |comm| {
            let _earlier = is_queued.then(|| comm.barrier_async());
            let mut answers = [false, true].into_iter();
            let result = barrier(comm, interrupted_by(&mut || answers.next().unwrap()));
            expect_error(result, ErrorKind::Cancelled, "interrupted");
        });
        one_rank_gives_up("interrupted", |comm| {
            let _earlier = is_queued.then(|| comm.barrier_async());
            let call = || barrier(comm, interrupted_by(&mut || panic!("on purpose")));
            assert!(catch_unwind(AssertUnwindSafe(call)).is_err());
        });
    }
}

#[test]
fn a_call_from_an_interrupt_callback_is_refused_and_does_not_hang() {
    one_rank_gives_up("interrupted", |comm| {
        let mut interrupt = || {
            expect_error(
                comm.barrier(),
                ErrorKind::InvalidArgument,
                "interrupt callback",
            );
            expect_error(
                comm.barrier_async().wait().0,
                ErrorKind::InvalidArgument,
                "interrupt callback",
            );
            true
        };
        let result = barrier(comm, interrupted_by(&mut interrupt));
        expect_error(result, ErrorKind::Cancelled, "interrupted");
    });
}

#[test]
fn cancelling_or_revoking_ends_the_call_on_every_rank() {
    one_rank_gives_up("cancelled", |comm| {
        let mut request = comm.barrier_async();
        request.cancel();
        expect_error(request.wait().0, ErrorKind::Cancelled, "cancelled");
    });
    one_rank_gives_up("the data ran out", |comm| comm.revoke("the data ran out"));
}

#[test]
fn a_long_send_that_nobody_receives_ends_with_its_timeout() {
    let given_up = Barrier::new(2);
    jobs::run(2, "sm", |job| {
        let group = job.context("world").unwrap();
        let layout = Layout::of(&group);
        // The opening then carries it all.
        let tuning = Tuning {
            short: usize::MAX,
            ..Tuning::of(&layout)
        };
        let comm = Communicator::with_tuning(&group, layout, tuning).unwrap();
        expect_working(&comm);
        job.barrier().unwrap();
        if comm.rank() == 0 {
            comm.set_timeout(SOON);
            let result = comm.all_reduce(&mut vec![0_u8; 200_000], Op::Sum);
            expect_error(result, ErrorKind::TimedOut, "rank 1");
        }
        given_up.wait();
    });
}

#[test]
fn a_blocking_call_keeps_its_timeout_behind_a_full_queue() {
    one_rank_gives_up("after 10ms", |comm| {
        (0..1024).for_each(|_| drop(comm.barrier_async()));
        let limits = Limits {
            timeout: SOON,
            ..Limits::default()
        };
        expect_error(barrier(comm, limits), ErrorKind::TimedOut, "after 10ms");
    });
}

#[test]
fn a_mismatch_does_not_hide_that_the_communicator_is_revoked() {
    let given_up = Barrier::new(2);
    jobs::world(2, |_, comm| {
        if comm.rank() == 0 {
            comm.set_timeout(SOON);
            comm.refuse();
            comm.set_timeout(None);
            expect_error(comm.barrier(), ErrorKind::Revoked, "after 10ms");
        }
        given_up.wait();
    });
}

#[test]
fn a_panic_that_drops_the_communicator_ends_the_others_calls() {
    jobs::world(2, |_, comm| match comm.rank() {
        0 => expect_error(comm.barrier(), ErrorKind::Revoked, "a panic"),
        _ => {
            let give_up = AssertUnwindSafe(move || panic!("on purpose, with {:?}", { comm }));
            assert!(catch_unwind(give_up).is_err());
        }
    });
}

#[test]
fn a_rank_that_drops_its_communicator_and_lives_on_ends_the_others_calls() {
    for (size, leaver, has_met) in [
        (2, 0, true),
        (5, 0, true),
        (5, 4, true),
        (5, 0, false),
        (5, 4, false),
    ] {
        jobs::world(size, |job, comm| {
            if has_met {
                comm.barrier().unwrap();
                // The revocation that follows could overtake a slow rank in that call.
                job.barrier().unwrap();
            }
            match job.rank() == leaver {
                true => drop(comm),
                false => {
                    let error = comm.all_reduce(&mut [1], Op::Sum).unwrap_err();
                    assert!(
                        error.to_string().contains("has closed the group"),
                        "{error}"
                    );
                }
            }
            job.barrier().unwrap();
        });
    }
}

#[test]
fn closing_the_endpoint_under_a_long_call_gives_an_error_or_the_result() {
    let (started, closed) = (Barrier::new(2), Barrier::new(2));
    jobs::world(2, |job, comm| {
        let mut request = comm.all_reduce_async(vec![1_u8; 32 << 20], Op::Sum);
        started.wait();
        std::thread::scope(|scope| {
            if job.rank() == 0 {
                scope.spawn(|| job.close());
            }
            while !request.test() {}
            let (result, sums) = request.wait();
            assert!(result.is_err() || sums == vec![2; 32 << 20]);
        });
        closed.wait();
    });
}

#[test]
fn when_a_member_closes_the_others_get_errors_and_can_go_on_without_it() {
    jobs::world(5, |job, comm| {
        if comm.rank() == 4 {
            let unfinished = jobs::communicator(job, "alone").barrier_async();
            job.close().ok();
            expect_error(unfinished.wait().0, ErrorKind::Closed, "closed");
            return expect_error(comm.barrier(), ErrorKind::Closed, "closed");
        }
        let error = comm
            .all_reduce(&mut vec![0_u8; 1 << 20], Op::Sum)
            .unwrap_err();
        assert!(error.to_string().contains("rank 4"), "{error:?}");
        expect_working(
            &Communicator::new(&job.group("survivors", &[0, 1, 2, 3]).unwrap()).unwrap(),
        );
    });
}
