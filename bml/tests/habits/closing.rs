//! An end that is closing says so first, and waits for what it owes.

use bml::{ErrorKind, EventKind};

use crate::*;

#[test]
fn a_closer_releases_the_peer_that_waits_on_it_and_still_delivers() {
    on_each_transport(|transport| {
        let pair = Pair::new(transport, &[], &[]);
        drop(pair.a.isend(pair.to_b, 1, pattern(LARGE, 1)));
        let unwanted = pair.b.isend(pair.to_a, 2, vec![0; LARGE]);
        let never_sent = pair.b.irecv(pair.to_a, 3, Vec::new());
        std::thread::scope(|scope| {
            let closer = scope.spawn(|| pair.a.close());
            assert_eq!(kind(never_sent.wait().0), Some(ErrorKind::PeerClosed));
            assert_eq!(kind(unwanted.wait().0), Some(ErrorKind::PeerClosed));
            assert_eq!(kind(pair.b.flush()), Some(ErrorKind::Unconfirmed));
            assert_eq!(
                kind(pair.b.recv(pair.to_a, 3, &mut [])),
                Some(ErrorKind::PeerClosed)
            );
            assert!(!closer.is_finished());
            assert!(pair.next() == (1, pattern(LARGE, 1)));
            closer.join().unwrap().unwrap();
        });
    });
}

#[test]
fn two_closers_do_not_wait_for_each_others_receives() {
    on_each_transport(|transport| {
        let pair = Pair::new(transport, &[], &[]);
        drop(pair.a.isend(pair.to_b, 1, vec![0; LARGE]));
        drop(pair.b.isend(pair.to_a, 1, vec![0; LARGE]));
        std::thread::scope(|scope| {
            for closer in [&pair.a, &pair.b].map(|end| scope.spawn(|| end.close())) {
                let error = closer.join().unwrap().unwrap_err();
                assert!(error.to_string().contains("has said goodbye"), "{error}");
            }
        });
    });
}

#[test]
fn a_peer_that_never_receives_is_left_after_the_peer_timeout() {
    let pair = Pair::new("sm", &[("bml_peer_timeout", "2s")], &[]);
    drop(pair.a.isend(pair.to_b, 1, vec![0; LARGE]));
    let error = pair.a.close().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unconfirmed);
    assert!(
        error.to_string().contains("2s (bml_peer_timeout)"),
        "{error}"
    );
}

#[test]
fn a_panic_ends_the_wait_and_is_a_failure_to_the_peer() {
    let Pair { a, b, to_a, to_b } = Pair::new("tcp", &[], &[]);
    let panicker = std::thread::spawn(move || {
        drop(a.isend(to_b, 1, vec![0; LARGE]));
        panic!("on purpose");
    });
    assert_eq!(kind(b.recv(to_a, 2, &mut [])), Some(ErrorKind::PeerFailed));
    assert!(panicker.join().is_err());
    let events: Vec<_> = std::iter::from_fn(|| b.next_event())
        .map(|event| event.kind)
        .collect();
    assert_eq!(events, [EventKind::PeerFailed]);
}

#[test]
fn a_flush_succeeds_although_a_peer_is_forgotten_during_it() {
    let pair = Pair::new("sm", &[], &[NO_PROGRESS_THREAD]);
    let serve_a_client = || {
        let client = open("sm", &[]);
        let server = client.add_peer(&pair.a.card()).unwrap();
        client.send(server, 1, &[]).unwrap();
        pair.a.recv(Source::Any, 1, &mut []).unwrap().peer
    };
    let first = serve_a_client();
    pair.a.send(pair.to_b, 2, b"unconfirmed").unwrap();
    std::thread::scope(|scope| {
        let flush = scope.spawn(|| pair.a.flush());
        eventually(|| {
            serve_a_client();
            pair.a.status(first).is_err()
        });
        assert!(!flush.is_finished());
        pair.drive_until(|| flush.is_finished());
        flush.join().unwrap().unwrap();
    });
}
