//! Futures on any executor, and the buffers and waits that came with them.

use std::io::IoSlice;
use std::time::Duration;

use bml::{AnyRequest, ErrorKind, Match, Numbers, Source};
use bytes::{Bytes, BytesMut};

use crate::{LARGE, TIMEOUT, Task, block_on, job, on_each_transport, pattern, wait_until};

#[test]
fn a_receive_needs_no_length() {
    on_each_transport(|[a, b]| {
        // The last is beyond what bml keeps for a receive that is too short.
        for (seed, len) in (0..).zip([0, 1, 16, 5000, 60_000, LARGE, 9 << 20]) {
            for is_posted_first in [true, false] {
                let posted = is_posted_first.then(|| b.recv_vec_async(Source::Any, 1));
                let send = a.send_async(a.peer(1), 1, pattern(len, seed));
                let receive = posted.unwrap_or_else(|| {
                    assert_eq!(
                        block_on(b.probe_async(Source::Any, 1)).unwrap().len,
                        len as u64
                    );
                    b.recv_vec_async(b.peer(0), 1)
                });
                let (message, bytes) = block_on(receive);
                assert!(message.unwrap().len == len as u64 && bytes == pattern(len, seed));
                block_on(send).0.unwrap();
            }
        }
    });
}

#[test]
fn every_kind_of_buffer_goes_and_comes_back() {
    let [a, b] = job(&[]);
    let (to, from) = (a.peer(1), b.peer(0));
    let numbers = [1.5_f32, -2.0];
    let bytes: Vec<u8> = numbers.iter().flat_map(|it| it.to_ne_bytes()).collect();
    block_on(a.send_async(to, 1, Bytes::from(bytes.clone())))
        .0
        .unwrap();
    block_on(a.send_async(to, 1, Box::<[f32]>::from(numbers)))
        .0
        .unwrap();
    block_on(a.send_async(to, 1, Numbers(numbers.to_vec())))
        .0
        .unwrap();
    let parts = [&bytes[..3], &[], &bytes[3..]].map(IoSlice::new);
    block_on(a.send_vectored_async(to, 1, &parts)).0.unwrap();
    a.send_vectored(to, 1, &parts).unwrap();

    assert_eq!(
        block_on(b.recv_async(from, 1, Numbers(vec![0_f32; 2]))).1.0,
        numbers
    );
    assert_eq!(
        block_on(b.recv_async(from, 1, BytesMut::zeroed(8))).1,
        bytes
    );
    assert_eq!(
        *block_on(b.recv_async(from, 1, Box::from([0_f32; 2]) as Box<[f32]>)).1,
        numbers
    );
    // A vector of bare literals is still one of bytes.
    let (message, room) = block_on(b.recv_async(from, 1, vec![0; 8]));
    assert!(message.is_ok() && size_of_val(&room[0]) == 1);
    assert_eq!(b.recv_vec(from, 1).unwrap().1, bytes);
}

#[test]
fn dropping_a_receive_at_any_moment_loses_and_reorders_nothing() {
    on_each_transport(|[a, b]| {
        let mut random = fastrand::Rng::with_seed(7);
        let lens: Vec<_> = (0..150)
            .map(|_| random.usize(..=1 << random.clone().u32(..21)))
            .collect();
        let sender = std::thread::spawn({
            let lens = lens.clone();
            move || {
                for (seed, len) in (0..).zip(lens) {
                    // A send that is dropped goes on.
                    drop(a.send_async(a.peer(1), seed, pattern(len, seed)));
                    std::thread::sleep(Duration::from_micros(100));
                }
                block_on(a.flush_async()).unwrap();
            }
        });
        let (task, mut dropped) = (Task::new(), 0);
        let waker = task.into();
        let mut cx = std::task::Context::from_waker(&waker);
        for (seed, len) in (0..).zip(lens) {
            let (message, bytes) = loop {
                let mut receive = match random.bool() {
                    true => b.recv_vec_async(Source::Any, Match::any_tag()),
                    false => b.recv_async(Source::Any, Match::any_tag(), vec![0; 1 << 20]),
                };
                let mut polls =
                    (0..random.u32(..3)).map(|_| std::pin::pin!(&mut receive).poll(&mut cx));
                if let Some(std::task::Poll::Ready(ended)) = polls.find(|it| it.is_ready()) {
                    break ended;
                }
                std::thread::sleep(Duration::from_micros(random.u64(..100)));
                dropped += 1;
            };
            assert_eq!(message.unwrap().tag, seed);
            assert!(bytes[..len] == pattern(len, seed));
        }
        sender.join().unwrap();
        assert!(dropped > 20);
    });
}

#[test]
fn a_message_wakes_only_its_own_task() {
    on_each_transport(|[a, b]| {
        let start = |tag| (b.recv_vec_async(Source::Any, tag), Task::new());
        let mut receives: Vec<_> = (0..200).map(start).collect();
        let (mut probe, prober) = (Box::pin(b.probe_async(Source::Any, 1000)), Task::new());
        assert!(prober.run(&mut probe).is_pending());
        for (receive, task) in &mut receives {
            assert!(task.run(receive).is_pending());
        }
        let wakes = |receives: &[(_, std::sync::Arc<Task>)]| -> Vec<u64> {
            receives.iter().map(|(_, task)| task.wakes()).collect()
        };
        let (mut expected, probed) = (wakes(&receives), prober.wakes());
        for tag in [150, 3, 77] {
            a.send(a.peer(1), tag, b"wake").unwrap();
            expected[tag as usize] += 1;
            wait_until(|| wakes(&receives) == expected);
        }
        assert_eq!(prober.wakes(), probed);
        a.send(a.peer(1), 1000, b"look").unwrap();
        wait_until(|| prober.wakes() > probed);
        assert_eq!(block_on(probe).unwrap().len, 4);
        assert_eq!(b.recv_vec(Source::Any, 1000).unwrap().1, b"look");
    });
}

#[test]
fn futures_end_when_their_peer_or_their_endpoint_does() {
    let [a, b] = job(&[]);
    a.send(a.peer(1), 0, b"").unwrap();
    a.flush().unwrap();
    let (receive, probe) = (a.recv_vec_async(a.peer(1), 1), a.probe_async(a.peer(1), 1));
    let (send, flush) = (a.send_async(a.peer(1), 1, vec![0; LARGE]), a.flush_async());
    b.abort();
    let errors = [
        block_on(receive).0.unwrap_err(),
        block_on(probe).unwrap_err(),
        block_on(send).0.unwrap_err(),
        block_on(a.barrier_async()).unwrap_err(),
    ];
    assert_eq!(errors.map(|it| it.kind()), [ErrorKind::PeerFailed; 4]);
    assert_eq!(block_on(flush).unwrap_err().kind(), ErrorKind::Unconfirmed);

    let [c] = job(&[]);
    let (mut receive, mut event) = (
        c.recv_vec_async(Source::Any, 1),
        Box::pin(c.next_event_async()),
    );
    let task = Task::new();
    assert!(task.run(&mut receive).is_pending() && task.run(&mut event).is_pending());
    let before = task.wakes();
    drop(c);
    assert_eq!(task.wakes(), before + 2);
    assert_eq!(block_on(receive).0.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(block_on(event).unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn futures_need_no_progress_thread() {
    let [a, b] = job(&[("bml_progress_thread", "false")]);
    let sender = std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(20));
        block_on(a.send_async(a.peer(1), 1, vec![1; LARGE]))
            .0
            .unwrap();
        block_on(a.flush_async()).unwrap();
    });
    assert_eq!(block_on(b.recv_vec_async(Source::Any, 1)).1.len(), LARGE);
    drop(b);
    sender.join().unwrap();
}

#[test]
fn without_a_progress_thread_a_future_outlasts_the_thread_that_polled_for_it() {
    let ([a], [b]) = (job(&[]), job(&[("bml_progress_thread", "false")]));
    let peer = a.add_peer(&b.card()).unwrap();
    std::thread::scope(|scope| {
        let blocked = scope.spawn(|| b.recv_vec(Source::Any, 1).unwrap());
        std::thread::sleep(Duration::from_millis(20));
        let awaiting = scope.spawn(|| block_on(b.recv_vec_async(Source::Any, 2)).0.unwrap());
        std::thread::sleep(Duration::from_millis(20));
        a.send(peer, 1, b"").unwrap();
        blocked.join().unwrap();
        a.send(peer, 2, b"late").unwrap();
        assert_eq!(awaiting.join().unwrap().len, 4);
    });
    drop(b);
}

#[test]
fn a_task_whose_futures_are_always_ready_still_yields() {
    let [a] = job(&[]);
    let mut flood = Box::pin(async {
        for _ in 0..1000 {
            a.send_async(a.peer(0), 1, ()).await.0.unwrap();
            a.recv_vec_async(a.peer(0), 1).await.0.unwrap();
        }
    });
    let task = Task::new();
    assert!(task.run(&mut flood).is_ready() && task.wakes() >= 10);
}

#[test]
fn many_tasks_on_tokio_each_get_their_own_replies() {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(3)
        .enable_time()
        .build();
    let runtime = runtime.unwrap();
    on_each_transport(|[client, server]| {
        let serve = async move {
            while let (Ok(request), bytes) = server
                .recv_vec_async(server.peer(0), Match::any_tag())
                .await
            {
                drop(server.send_async(request.peer, request.tag, bytes));
            }
        };
        let ask = |tag: u64| {
            let client = client.clone();
            runtime.spawn(async move {
                for round in 0..50 {
                    let question = pattern(1 << ((tag + round) % 18), tag ^ round);
                    let sent = client.send_async(client.peer(1), tag, question.clone());
                    // Most replies outlast some timeouts.
                    let answer = loop {
                        let receive = client.recv_vec_async(client.peer(1), tag);
                        if let Ok(ended) =
                            tokio::time::timeout(Duration::from_millis(1), receive).await
                        {
                            break ended.1;
                        }
                    };
                    assert!(sent.await.0.is_ok() && answer == question);
                }
            })
        };
        let (serving, asking) = (runtime.spawn(serve), Vec::from_iter((0..32).map(ask)));
        asking.into_iter().for_each(|task| block_on(task).unwrap());
        client.close().unwrap();
        block_on(serving).unwrap();
    });
}

#[test]
fn waiting_for_any_takes_nothing() {
    let [a, b] = job(&[]);
    let receives = [1, 2].map(|tag| b.irecv(b.peer(0), tag, vec![0; 1]));
    let send = b.isend(b.peer(0), 3, vec![0; LARGE]);
    let all: [&dyn AnyRequest; 3] = [&send, &receives[0], &receives[1]];
    let early = b
        .wait_any(&all, Some(Duration::from_millis(5)))
        .unwrap_err();
    assert_eq!(early.kind(), ErrorKind::TimedOut);
    a.send(a.peer(1), 2, &[9]).unwrap();
    assert_eq!(b.wait_any(&all, Some(TIMEOUT)).unwrap(), 2);
    assert_eq!(b.wait_any(&receives, None).unwrap(), 1);
    assert_eq!(
        a.wait_any(&all, None).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    assert_eq!(
        b.wait_any(&all[..0], None).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    drop(receives);
    assert_eq!(b.recv_vec(b.peer(0), 2).unwrap().1, [9]);
    a.recv_vec(a.peer(1), 3).unwrap();
    assert_eq!(b.wait_any(&[send], None).unwrap(), 0);
}

#[test]
fn a_recalled_send_is_never_received() {
    on_each_transport(|[a, b]| {
        let mut send = a.send_recallable_async(a.peer(1), 1, vec![1; LARGE]);
        b.probe(b.peer(0), 1).unwrap();
        assert!(Task::new().run(&mut send).is_pending() && send.recall());
        assert_eq!(send.wait().0.unwrap_err().kind(), ErrorKind::Cancelled);
        a.send(a.peer(1), 1, b"next").unwrap();
        a.flush().unwrap();
        assert_eq!(b.recv_vec(b.peer(0), 1).unwrap().1, b"next");
    });
}

#[test]
fn a_dropped_flush_leaves_its_error_for_the_next() {
    let [a, b] = job(&[]);
    let key = b.expose(vec![0; 8], bml::Rights::Read).unwrap().key();
    let remote = a.remote(a.peer(1), key);
    drop(remote.iput(0, vec![1]));
    // Operations end in order, so the put has been refused by now.
    remote.get(0, &mut [0]).unwrap_err();
    let unread = a.flush_async();
    a.progress();
    drop(unread);
    assert_eq!(
        block_on(a.flush_async()).unwrap_err().kind(),
        ErrorKind::UnknownKey
    );
    a.flush().unwrap();
}

#[test]
fn futures_that_relied_on_an_event_loop_are_woken_when_it_goes() {
    let [a] = job(&[("bml_progress_thread", "false")]);
    let looping = a.context("x").unwrap();
    looping.descriptor().unwrap();
    let (mut receive, task) = (a.recv_vec_async(a.peer(0), 1), Task::new());
    assert!(task.run(&mut receive).is_pending());
    let before = task.wakes();
    drop(looping);
    assert_eq!(task.wakes(), before + 1);
}
