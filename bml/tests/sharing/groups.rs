//! Groups: their ranks, their barriers, and revoking them.

use std::time::Duration;

use bml::{ErrorKind, Job, Source};

use crate::{LARGE, Task, block_on, job, on_each_transport, wait_until};

const MOMENT: Duration = Duration::from_millis(30);

#[test]
fn a_group_has_ranks_of_its_own() {
    let jobs: [Job; 4] = job(&[]);
    let outer = jobs[1].group("g", &[3, 1, 0]).unwrap();
    assert_eq!(
        (outer.rank(), outer.size(), outer.peer(0).index()),
        (1, 3, 3)
    );
    assert_eq!(
        [0, 2].map(|it| outer.rank_of(jobs[1].peer(it))),
        [Some(2), None]
    );
    assert_eq!([2, 3].map(|it| outer.host_of(it)), [Some(0), None]);
    let inner = outer.group("g", &[1, 0]).unwrap();
    inner.send(inner.peer(1), 5, b"hello").unwrap();
    assert!(inner.send(inner.peer(2), 5, b"").is_err());

    let there = jobs[3].group("g", &[3, 1, 0]).unwrap();
    let there = there.group("g", &[1, 0]).unwrap();
    let (message, _) = there.recv_vec(Source::Any, 5).unwrap();
    assert_eq!((there.rank(), there.rank_of(message.peer)), (1, Some(0)));
    for (ranks, why) in [
        (&[1, 4][..], "no rank 4"),
        (&[1, 0, 1], "listed twice"),
        (&[0], "not listed"),
        (&[], "not listed"),
    ] {
        let error = jobs[1].group("bad", ranks).unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[test]
fn one_librarys_barrier_does_not_release_anothers() {
    let [a, b] = job(&[]);
    let [(ax, ay), (bx, by)] =
        [&a, &b].map(|it| (it.context("x").unwrap(), it.context("y").unwrap()));
    for early in [
        ax.barrier_within(MOMENT),
        by.barrier_within(MOMENT),
        a.barrier_within(MOMENT),
    ] {
        assert_eq!(early.unwrap_err().kind(), ErrorKind::TimedOut);
    }
    // Each of the others has arrived, so these pass, and then those go on.
    [bx, ay, ax, by].iter().for_each(|it| it.barrier().unwrap());
    [b, a].iter().for_each(|it| it.barrier().unwrap());
}

#[test]
fn a_dropped_barrier_is_continued_and_queued_ones_take_turns() {
    let [a, b] = job(&[]);
    let mut first = Box::pin(a.barrier_async());
    assert!(Task::new().run(&mut first).is_pending());
    let (mut second, task) = (Box::pin(a.barrier_async()), Task::new());
    assert!(task.run(&mut second).is_pending());
    let busy = a.barrier_within(MOMENT).unwrap_err();
    assert!(busy.to_string().contains("another thread"), "{busy}");
    drop(first);
    assert!(task.wakes() > 0);
    b.barrier().unwrap();
    block_on(second).unwrap();
    // That was one barrier, not two.
    assert_eq!(
        b.barrier_within(MOMENT).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    block_on(a.barrier_async()).unwrap();
}

#[test]
fn revoking_ends_every_wait_on_every_member() {
    on_each_transport(|jobs: [Job; 7]| {
        // Rank 6 has not made the group, and no thread of any rank is in a call.
        let groups: Vec<_> = jobs[..6]
            .iter()
            .map(|it| it.context("g").unwrap())
            .collect();
        let inner = [0, 1].map(|rank| groups[rank].group("inner", &[0, 1]).unwrap());
        let receives: Vec<_> = groups
            .iter()
            .map(|it| it.recv_vec_async(it.peer(6), 1))
            .collect();
        let probe = groups[2].probe_async(Source::Any, 9);
        let sends = [(3, 6), (4, 1), (5, 5)]
            .map(|(from, to)| groups[from].send_async(groups[from].peer(to), 2, vec![0; LARGE]));
        groups[0].revoke("the input is bad\n");

        for receive in receives {
            let error = block_on(receive).0.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Revoked);
            let text = error.to_string();
            assert!(text.starts_with("rank 0 on ") && text.ends_with("group: the input is bad?"));
        }
        assert_eq!(block_on(probe).unwrap_err().kind(), ErrorKind::Revoked);
        sends.into_iter().for_each(|send| block_on(send).0.unwrap());
        let late = jobs[6].context("g").unwrap();
        for group in groups.iter().chain([&late]) {
            assert_eq!(group.barrier().unwrap_err().kind(), ErrorKind::Revoked);
            assert_eq!(
                group.send(group.peer(0), 1, b"").unwrap_err().kind(),
                ErrorKind::Revoked
            );
        }
        inner[0].send(inner[0].peer(1), 1, b"unharmed").unwrap();
        assert_eq!(inner[1].recv_vec(Source::Any, 1).unwrap().1, b"unharmed");
        assert_eq!(jobs[1].status(jobs[1].peer(4)).unwrap().unexpected_bytes, 0);
        jobs.iter().for_each(|job| job.close().unwrap());
    });
}

#[test]
fn a_group_that_is_made_again_gets_nothing_of_the_old_one() {
    on_each_transport(|[a, b]| {
        let (old_a, old_b) = (a.context("g").unwrap(), b.context("g").unwrap());
        old_a.send(a.peer(1), 1, &[1; 100]).unwrap();
        old_b.probe(b.peer(0), 1).unwrap();
        drop(old_b);
        old_a.send(a.peer(1), 1, &vec![1; LARGE]).unwrap();
        old_a.revoke("too late");
        drop(old_a);
        let (new_a, new_b) = (a.context("g").unwrap(), b.context("g").unwrap());
        new_a.send(a.peer(1), 1, b"new").unwrap();
        assert_eq!(new_b.recv_vec(b.peer(0), 1).unwrap().1, b"new");
        assert_eq!(b.status(b.peer(0)).unwrap().unexpected_bytes, 0);
    });
}

#[test]
fn members_that_close_together_do_not_wait_for_each_other() {
    let jobs: [Job; 2] = job(&[]);
    std::thread::scope(|scope| {
        for job in &jobs {
            scope.spawn(|| {
                let group = job.context("g").unwrap();
                drop(group.send_async(group.peer(1 - group.rank()), 1, vec![0; LARGE]));
                group.close().unwrap();
            });
        }
    });
}

#[test]
fn a_receive_from_any_member_fails_when_they_are_dead_though_other_ranks_live() {
    let [a, b, c] = job(&[("bml_peer_timeout", "16s")]);
    b.send(b.peer(0), 1, b"").unwrap();
    a.recv(a.peer(1), 1, &mut []).unwrap();
    let pair = a.group("pair", &[0, 2]).unwrap();
    let (orphan, mut other) = (
        pair.recv_vec_async(Source::Any, 2),
        a.recv_vec_async(Source::Any, 2),
    );
    // The wait itself connects to the member.
    wait_until(|| c.status(c.peer(0)).unwrap().state == bml::PeerState::Connected);
    wait_until(|| a.status(a.peer(2)).unwrap().state == bml::PeerState::Connected);
    c.abort();
    let error = block_on(orphan).0.unwrap_err();
    assert_eq!(
        (error.kind(), error.peer()),
        (ErrorKind::PeerFailed, Some(a.peer(2)))
    );
    assert!(!other.test());
}

#[test]
fn a_receive_whose_message_is_withdrawn_does_not_wait_again_in_a_revoked_group() {
    let [a, b] = job(&[("btl", "tcp"), ("bml_progress_thread", "false")]);
    let (from, to) = (a.context("g").unwrap(), b.context("g").unwrap());
    let mut send = from.send_recallable_async(a.peer(1), 1, vec![0; LARGE]);
    wait_until(|| !send.test() && to.peek(Source::Any, 1).unwrap().is_some());
    // The sender is not driven, so it hears of neither before it withdraws.
    let mut receive = to.recv_vec_async(Source::Any, 1);
    to.revoke("enough");
    assert!(!receive.test() && send.recall());
    wait_until(|| {
        a.progress();
        receive.test()
    });
    assert_eq!(receive.wait().0.unwrap_err().kind(), ErrorKind::Revoked);
    std::thread::scope(|scope| {
        [a, b]
            .map(|job| scope.spawn(move || job.close().unwrap()))
            .len()
    });
}

#[test]
fn nobody_waits_for_a_member_that_has_dropped_the_group() {
    on_each_transport(|jobs: [Job; 3]| {
        let [a, b, c] = jobs.each_ref().map(|it| it.context("g").unwrap());
        let waiting = b.recv_vec_async(b.peer(0), 2);
        a.send(a.peer(1), 1, b"last").unwrap();
        a.flush().unwrap();
        drop(a);
        let error = block_on(waiting).0.unwrap_err();
        assert!(
            error.to_string().contains("has closed the group"),
            "{error}"
        );
        assert_eq!(b.recv_vec(b.peer(0), 1).unwrap().1, b"last");
        assert_eq!(
            b.recv_vec(b.peer(0), 1).unwrap_err().kind(),
            ErrorKind::PeerClosed
        );
        assert_eq!(
            b.peek(b.peer(0), 1).unwrap_err().kind(),
            ErrorKind::PeerClosed
        );
        // This one had not met rank 0, and hears in answer to its message.
        c.send(c.peer(0), 1, b"").unwrap();
        let error = block_on(c.probe_async(c.peer(0), 1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PeerClosed);
        c.send(c.peer(1), 1, b"the rest go on").unwrap();
        b.recv_vec(b.peer(2), 1).unwrap();
    });
}

#[test]
fn a_member_that_dropped_the_group_before_any_contact_is_not_waited_for() {
    on_each_transport(|jobs: [Job; 5]| {
        let [a, b, c, d, e] = jobs.each_ref().map(|it| it.context("g").unwrap());
        drop(a);
        let (receive, probe) = (b.recv_vec_async(b.peer(0), 1), c.probe_async(c.peer(0), 1));
        let is_told = |error: Option<bml::Error>| {
            error.is_some_and(|it| it.to_string().contains("has closed the group"))
        };
        wait_until(|| {
            let mut brief = e.recv_vec_async(e.peer(0), 1);
            brief.cancel();
            is_told(d.peek(d.peer(0), 1).err()) & is_told(brief.wait().0.err())
        });
        assert!(is_told(block_on(receive).0.err()));
        assert!(is_told(block_on(probe).err()));
    });
}

#[test]
fn a_receive_finds_out_on_a_connection_that_was_made_after_the_drop() {
    let [a, b] = job(&[]);
    let groups: Vec<_> = (0..300)
        .map(|number| {
            drop(a.context(&number.to_string()).unwrap());
            b.context(&number.to_string()).unwrap()
        })
        .collect();
    let kept = [&a, &b].map(|it| it.context("kept").unwrap());
    a.send(a.peer(1), 1, b"").unwrap();
    b.recv(b.peer(0), 1, &mut []).unwrap();
    let patient = kept[1].recv_vec_async(b.peer(0), 1);
    let receives: Vec<_> = (groups.iter().map(|it| it.recv_vec_async(b.peer(0), 1))).collect();
    for receive in receives {
        let error = block_on(receive).0.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PeerClosed);
    }
    kept[0].send(a.peer(1), 1, b"late").unwrap();
    block_on(patient).0.unwrap();
}

#[test]
fn a_member_that_drops_the_group_with_sends_queued_is_not_waited_for_after_them() {
    let [a, b] = job(&[("bml_unexpected_messages", "1024")]);
    let (from, to) = (a.context("g").unwrap(), b.context("g").unwrap());
    let mut sends: Vec<_> = (0..3000)
        .map(|_| from.send_async(a.peer(1), 1, ()))
        .collect();
    to.probe(b.peer(0), 1).unwrap();
    assert!(!sends.last_mut().unwrap().test());
    std::thread::scope(|scope| {
        scope.spawn(|| from.close().unwrap());
        wait_until(|| from.peek(a.peer(1), 1).is_err());
        (0..3000).for_each(|_| _ = to.recv(b.peer(0), 1, &mut []).unwrap());
    });
    let error = block_on(to.recv_vec_async(b.peer(0), 1)).0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PeerClosed);
}

#[test]
fn a_receive_from_any_member_fails_when_one_is_dead_and_the_rest_have_dropped_the_group() {
    let [a, b, c] = job(&[("bml_peer_timeout", "16s")]);
    drop(b.context("g").unwrap());
    let group = a.context("g").unwrap();
    c.send(c.peer(0), 1, b"").unwrap();
    a.recv(a.peer(2), 1, &mut []).unwrap();
    c.abort();
    let error = block_on(group.recv_vec_async(Source::Any, 1))
        .0
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.peer()),
        (ErrorKind::PeerFailed, Some(a.peer(2)))
    );
}
