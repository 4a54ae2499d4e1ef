//! Jobs whose ranks are threads, joined by an all-gather of the test's own.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use bml::mca_params::Builder;
use bml::{ErrorKind, Job, Match, Params, Source};

fn params(btl: &str) -> Builder {
    Params::builder()
        .isolated()
        .set("btl", btl)
        .set("btl_tcp_if_include", "lo")
}

/// Starts `size` ranks, and returns what `body` makes of each one's start.
fn run<T: Send>(
    size: u32,
    params: impl Fn(u32) -> Builder + Sync,
    body: impl Fn(bml::Result<Job>) -> T + Sync,
) -> Vec<T> {
    let parts = Mutex::new(vec![Vec::new(); size as usize]);
    let meeting = Barrier::new(size as usize);
    let main = |rank: u32| {
        body(Job::with_all_gather(rank, size, params(rank), |part| {
            parts.lock().unwrap()[rank as usize] = part.to_vec();
            meeting.wait();
            let all = parts.lock().unwrap().clone();
            meeting.wait();
            Ok::<_, String>(all)
        }))
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> = (0..size)
            .map(|rank| scope.spawn(move || main(rank)))
            .collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[test]
fn a_rank_that_has_met_nobody_tells_the_others_how_it_ended() {
    for transport in ["sm", "tcp"] {
        let ended = Barrier::new(3);
        let kinds = run(
            3,
            |_| params(transport),
            |job| {
                let job = job.unwrap();
                match job.rank() {
                    0 => {
                        ended.wait();
                        assert_eq!(job.peers_in_use(), []);
                        let ask = |rank| job.recv(job.peer(rank), 1, &mut []).unwrap_err().kind();
                        return vec![ask(1), ask(2)];
                    }
                    1 => job.close().unwrap(),
                    _ => {
                        let crash = move || {
                            let _job = job;
                            panic!("on purpose");
                        };
                        assert!(std::thread::spawn(crash).join().is_err());
                    }
                }
                ended.wait();
                Vec::new()
            },
        );
        assert_eq!(kinds[0], [ErrorKind::PeerClosed, ErrorKind::PeerFailed]);
    }
}

fn carrier(job: &Job, rank: u32) -> String {
    let rails = job.status(job.peer(rank)).unwrap().rails;
    let busiest = rails
        .into_iter()
        .max_by_key(|rail| rail.bytes_sent)
        .unwrap();
    assert!(busiest.bytes_sent >= 100);
    busiest.component
}

/// Exchanges a message with every other rank, and returns the transports that carried each.
fn carriers(job: &Job) -> Vec<String> {
    let others = || (0..job.size()).filter(|&rank| rank != job.rank());
    for rank in others() {
        job.send(job.peer(rank), 1, &[job.rank() as u8; 100])
            .unwrap();
    }
    for rank in others() {
        let mut buffer = [0; 100];
        let message = job.recv(job.peer(rank), 1, &mut buffer).unwrap();
        assert_eq!(
            (job.rank_of(message.peer), buffer),
            (Some(rank), [rank as u8; 100])
        );
    }
    job.flush().unwrap();
    let carried = others().map(|rank| carrier(job, rank)).collect();
    job.barrier().unwrap();
    job.close().unwrap();
    carried
}

#[test]
fn only_the_pairs_of_a_rank_whose_transport_failed_fall_back() {
    let params = |_| params("sm,tcp").set("bml_inject", "sm:add_procs@2");
    let ranks = run(4, params, |job| {
        let job = job.unwrap();
        let [fallback] = job.fallbacks() else {
            panic!("{:?}", job.fallbacks())
        };
        assert_eq!(fallback.ranks().collect::<Vec<_>>(), [2]);
        assert_eq!(fallback.action(), "its pairs use tcp");
        let other = if job.rank() == 2 { 0 } else { 2 };
        assert!(
            job.reason(other)
                .unwrap()
                .starts_with("rank 2: sm failed in add_procs: ")
        );
        (job.digest(), carriers(&job).join(" "))
    });
    let (digests, routes): (Vec<_>, Vec<_>) = ranks.into_iter().unzip();
    assert!(digests.iter().all(|digest| *digest == digests[0]));
    assert_eq!(
        routes,
        ["sm tcp sm", "sm tcp sm", "tcp tcp tcp", "sm sm tcp"]
    );
}

#[test]
fn one_rank_asking_for_job_scope_moves_every_pair() {
    for point in ["init", "add_procs"] {
        let params = |rank| {
            let scope = if rank == 0 { "job" } else { "pair" };
            params("sm,tcp")
                .set("bml_inject", format!("sm:{point}@2"))
                .set("bml_fallback_scope", scope)
        };
        assert_eq!(
            run(3, params, |job| carriers(&job.unwrap())),
            [["tcp"; 2]; 3]
        );
    }
}

#[test]
fn with_nothing_to_fall_back_to_every_rank_names_the_pairs() {
    let params = |_| params("sm").set("bml_inject", "sm:add_procs@1");
    for error in run(3, params, Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::Unreachable);
        let text = error.to_string();
        assert!(
            text.contains("joins 2 of") && text.contains("because rank 1: sm failed in add_procs"),
            "{text}"
        );
    }
}

#[test]
fn one_ranks_bad_parameter_is_every_ranks_error() {
    let params = |rank| {
        params("tcp").set(
            "bml_fallback_scope",
            if rank == 1 { "banana" } else { "pair" },
        )
    };
    for error in run(3, params, Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::Parameter);
        let text = error.to_string();
        assert!(
            text.starts_with("rank 1 on ") && text.contains("banana"),
            "{text}"
        );
    }
}

#[test]
fn a_bad_rank_or_a_failed_all_gather_is_an_error() {
    let start =
        |rank| Job::with_all_gather(rank, 2, params("self"), |_| Err("no network")).unwrap_err();
    assert_eq!(start(2).kind(), ErrorKind::InvalidArgument);
    assert_eq!(start(1).kind(), ErrorKind::Launch);
    assert!(start(1).to_string().ends_with("no network"));
}

#[test]
fn a_job_of_one_reaches_itself_and_no_other_rank() {
    run(
        1,
        |_| params("self"),
        |job| {
            let job = job.unwrap();
            job.barrier().unwrap();
            job.send(job.peer(0), 3, b"me").unwrap();
            assert_eq!(job.recv(job.peer(0), 3, &mut [0; 2]).unwrap().len, 2);
            assert_eq!(
                job.send(job.peer(1), 3, b"").unwrap_err().kind(),
                ErrorKind::InvalidArgument
            );
            assert_eq!(
                (job.reason(1), job.hostname(1), job.rank_of(job.peer(1))),
                (None, None, None)
            );
        },
    );
}

#[test]
fn no_rank_leaves_a_barrier_early_and_no_receive_sees_it() {
    let arrivals = AtomicU32::new(0);
    run(
        5,
        |_| params("tcp"),
        |job| {
            let job = job.unwrap();
            for round in 1..=20 {
                arrivals.fetch_add(1, Ordering::SeqCst);
                job.barrier().unwrap();
                assert!(arrivals.load(Ordering::SeqCst) >= round * 5);
                assert_eq!(job.peek(Source::Any, Match::any_tag()).unwrap(), None);
            }
            job.close().unwrap();
        },
    );
}

#[test]
fn a_rank_that_leaves_fails_the_barrier_even_for_ranks_that_stay_and_never_talk_to_it() {
    let all_failed = Barrier::new(7);
    run(
        8,
        |_| params("tcp"),
        |job| {
            let job = job.unwrap();
            job.barrier().unwrap();
            if job.rank() == 3 {
                return job.close().unwrap();
            }
            let outcome = job.barrier();
            all_failed.wait();
            assert_eq!(outcome.unwrap_err().peer(), Some(job.peer(3)));
        },
    );
}

#[test]
fn a_barrier_that_times_out_is_continued_by_the_next() {
    let (timed_out, arrived) = (Barrier::new(5), AtomicU32::new(0));
    run(
        5,
        |_| params("sm"),
        |job| {
            let job = job.unwrap();
            for _ in 0..if job.rank() == 3 { 0 } else { 3 } {
                let late = job.barrier_within(Duration::from_millis(20)).unwrap_err();
                assert_eq!(late.kind(), ErrorKind::TimedOut);
            }
            timed_out.wait();
            for round in 1..=3 {
                arrived.fetch_add(1, Ordering::SeqCst);
                job.barrier().unwrap();
                assert!(round == 1 || arrived.load(Ordering::SeqCst) >= 5 * round);
            }
        },
    );
}
