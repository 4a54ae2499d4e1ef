//! Contexts see nothing of each other.
#![allow(unsafe_code)]

use std::time::Duration;

use bml::{Endpoint, Envelope, ErrorKind, EventKind, Match, Source};

use crate::{LARGE, TIMEOUT, block_on, job, on_each_transport, pattern, wait_until};

#[test]
fn every_message_stays_in_its_context_and_in_order() {
    on_each_transport(|[a, b]| {
        let handles = |job: &Endpoint| {
            let (y, x) = (job.context("y").unwrap(), job.context("x").unwrap());
            [job.clone(), x.context("y").unwrap(), x, y]
        };
        let (senders, mut random) = (handles(&a), fastrand::Rng::with_seed(1));
        let mut expected: [Vec<_>; 4] = Default::default();
        let mut sends = Vec::new();
        for seed in 0..600 {
            let (context, len) = (
                random.usize(..4),
                random.usize(..=1 << random.clone().u32(..18)),
            );
            let (is_tagged, data) = (random.bool(), random.bool().then_some(seed));
            let envelope = [Envelope::untagged(), Envelope::tagged(7)][usize::from(is_tagged)];
            let envelope = data.map_or(envelope, |data| envelope.with_data(data));
            sends.push(senders[context].send_async(a.peer(1), envelope, pattern(len, seed)));
            expected[context].push((is_tagged, data, pattern(len, seed)));
        }
        // The contexts are opened only now, and read one after another.
        for (receiver, expected) in handles(&b).iter().zip(expected).rev() {
            for (is_tagged, data, bytes) in expected {
                let wanted = [Match::untagged(), Match::any_tag()][usize::from(is_tagged)];
                let (message, got) = receiver.recv_vec(Source::Any, wanted).unwrap();
                assert!(message.data == data && got == bytes);
            }
            assert_eq!(receiver.peek(Source::Any, Match::any_tag()).unwrap(), None);
        }
        sends.into_iter().for_each(|send| send.wait().0.unwrap());
    });
}

#[test]
fn lengths_around_a_frame_arrive_whole_in_a_context() {
    on_each_transport(|[a, b]| {
        let (from, to) = (a.context("x").unwrap(), b.context("x").unwrap());
        let lens = (12..=16).flat_map(|power| (1_usize << power) - 72..(1 << power) + 8);
        for len in lens {
            for envelope in [Envelope::tagged(1), Envelope::tagged(1).with_data(2)] {
                let (receive, bytes) = (to.irecv(to.peer(0), 1, vec![0; len]), pattern(len, 3));
                let send = from.isend(from.peer(1), envelope, bytes.clone());
                send.wait().0.unwrap();
                assert!(receive.wait().1 == bytes, "{len} bytes");
            }
        }
    });
}

#[test]
fn completions_go_to_the_context_that_began_them() {
    let [a, b] = job(&[]);
    let (x, y) = (b.context("x").unwrap(), b.context("y").unwrap());
    let mut rooms = [[0_u8; 1]; 3];
    let handles = [b.endpoint(), x.endpoint(), y.endpoint()];
    for (token, (handle, room)) in (0..).zip(handles.iter().zip(&mut rooms)) {
        // SAFETY: the room outlives the wait below.
        unsafe { handle.recv_raw(Source::Any, 7.into(), room.as_mut_ptr(), 1, token) }.unwrap();
    }
    let (to_x, to_y) = (a.context("x").unwrap(), a.context("y").unwrap());
    for (byte, sender) in (10..).zip([a.endpoint(), &to_x, &to_y]) {
        sender.send(a.peer(1), 7, &[byte]).unwrap();
    }
    for (token, handle) in [(2, handles[2]), (0, handles[0]), (1, handles[1])] {
        let mut done = Vec::new();
        assert_eq!(handle.wait(&mut done, Some(TIMEOUT)), 1);
        assert_eq!(done[0].token, token);
    }
    assert_eq!(rooms, [[10], [11], [12]]);
}

#[test]
fn each_context_gets_each_event_and_a_group_only_its_members() {
    let [a, b, c] = job(&[]);
    let (plain, pair) = (
        a.endpoint().context("x").unwrap(),
        a.group("y", &[0, 2]).unwrap(),
    );
    let awaited = plain.next_event_async();
    for other in [b, c] {
        other.send(other.peer(0), 1, b"").unwrap();
        other.close().unwrap();
    }
    let closed = |handle: &Endpoint| {
        let event = block_on(handle.next_event_async()).unwrap();
        assert_eq!(event.kind, EventKind::PeerClosed);
        event.peer.index()
    };
    assert_eq!([closed(&a), closed(&a)], [1, 2]);
    assert_eq!(block_on(awaited).unwrap().peer.index(), 1);
    assert_eq!([closed(&plain), closed(&pair)], [2, 2]);
    assert!(
        [a.endpoint(), &plain, &pair]
            .iter()
            .all(|it| it.next_event().is_none())
    );
}

#[test]
fn a_flush_does_not_wait_for_the_messages_of_another_context() {
    on_each_transport(|[a, b]| {
        let (x, peer) = (a.context("x").unwrap(), a.peer(1));
        let stuck = x.send_async(peer, 1, vec![1; LARGE]);
        a.send(peer, 1, b"small").unwrap();
        a.flush().unwrap();
        block_on(a.flush_async()).unwrap();
        let late = x.flush_within(Duration::from_millis(20)).unwrap_err();
        assert_eq!(late.kind(), ErrorKind::TimedOut);
        let flushed = x.flush_peer_async(peer);
        assert_eq!(
            b.context("x")
                .unwrap()
                .recv_vec(b.peer(0), 1)
                .unwrap()
                .1
                .len(),
            LARGE
        );
        block_on(flushed).unwrap();
        stuck.wait().0.unwrap();
    });
}

#[test]
fn a_name_is_open_once_and_closing_it_leaves_the_rest() {
    let [a, b] = job(&[]);
    let x = b.endpoint().context("x").unwrap();
    let twice = b.endpoint().context("x").unwrap_err();
    assert!(twice.to_string().contains("open already"), "{twice}");
    let waiting = x.recv_vec_async(Source::Any, 1);
    x.close().unwrap();
    assert_eq!(waiting.wait().0.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(
        x.send(b.peer(0), 1, b"").unwrap_err().kind(),
        ErrorKind::Closed
    );

    // What comes meanwhile waits for its next opening.
    (a.endpoint()
        .context("x")
        .unwrap()
        .send(a.peer(1), 1, b"later"))
    .unwrap();
    drop(x);
    let again = b.endpoint().context("x").unwrap();
    assert_eq!(again.recv_vec(Source::Any, 1).unwrap().1, b"later");
}

#[test]
fn the_last_handle_closes_the_endpoint() {
    let [a, b] = job(&[]);
    let (library, peer) = (a.context("x").unwrap(), a.peer(1));
    drop(a);
    library.clone().send(peer, 1, b"alive").unwrap();
    let other = b.context("x").unwrap();
    assert_eq!(other.recv_vec(b.peer(0), 1).unwrap().1, b"alive");
    drop(library);
    assert_eq!(
        other.recv_vec(b.peer(0), 1).unwrap_err().kind(),
        ErrorKind::PeerClosed
    );
}

#[test]
fn only_one_context_runs_the_event_loop() {
    let [a] = job(&[]);
    let x = a.context("x").unwrap();
    x.descriptor().unwrap();
    assert_eq!(
        a.descriptor().unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    drop(x);
    a.descriptor().unwrap();
}

#[test]
fn any_ranks_card_lets_an_outsider_reach_it() {
    let [a, b] = job(&[]);
    let [outsider] = job(&[]);
    assert!(a.card_of(2).is_none() && a.card_of(0) == Some(a.card()));
    let peer = outsider.add_peer(&a.card_of(1).unwrap()).unwrap();
    outsider.send(peer, 1, b"hello").unwrap();
    wait_until(|| b.peek(Source::Any, 1).unwrap().is_some());
    let (message, bytes) = b.recv_vec(Source::Any, 1).unwrap();
    assert!(b.rank_of(message.peer).is_none() && bytes == b"hello");
}

#[test]
fn a_flush_passes_the_sends_for_which_another_context_has_no_credit() {
    let [a, _b] = job(&[("bml_unexpected_messages", "1024")]);
    let x = a.context("x").unwrap();
    let mut sends: Vec<_> = (0..3000).map(|_| x.send_async(a.peer(1), 1, ())).collect();
    a.flush_within(TIMEOUT).unwrap();
    assert!(!sends.last_mut().unwrap().test());
    sends.iter_mut().for_each(|send| _ = send.cancel());
}

#[test]
fn a_send_that_a_closed_context_refuses_does_not_trouble_the_others() {
    let [a, _b] = job(&[]);
    let x = a.context("x").unwrap();
    x.close().unwrap();
    drop(x.send_async(a.peer(1), 1, ()));
    a.send(a.peer(1), 1, b"").unwrap();
    a.flush().unwrap();
}

#[test]
fn closing_a_context_whose_message_is_never_received_ends_and_holds_up_no_other() {
    let [a, _b] = job(&[("bml_peer_timeout", "3s")]);
    let (stuck, idle) = (
        a.endpoint().context("x").unwrap(),
        a.endpoint().context("y").unwrap(),
    );
    let bytes = vec![0_u8; LARGE].leak();
    // SAFETY: the bytes are never freed.
    unsafe { stuck.send_raw(a.peer(1), 1.into(), bytes.as_ptr(), LARGE, 0) }.unwrap();
    let error = stuck.close().unwrap_err();
    assert!(error.to_string().contains("keep its buffer"), "{error}");
    idle.close().unwrap();
    a.abort();
}

#[test]
fn a_claim_does_not_outlive_its_group() {
    let [a, b] = job(&[]);
    let (from, to) = (a.context("g").unwrap(), b.context("g").unwrap());
    let send = from.send_async(a.peer(1), 1, vec![0; LARGE]);
    to.probe(Source::Any, 1).unwrap();
    std::mem::forget(to.claim(Source::Any, 1).unwrap().unwrap());
    drop(to);
    block_on(send).0.unwrap();
}
