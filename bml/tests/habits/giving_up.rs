//! A receive or a claim that is dropped leaves its message for another.

use std::time::Duration;

use bml::{Envelope, ErrorKind, Match, Source};

use crate::*;

#[test]
fn a_receive_that_is_dropped_after_it_matched_loses_nothing() {
    on_each_transport(|transport| {
        let pair = Pair::new(transport, &[], &[]);
        for (len, room) in [(5, 8), (0, 0), (5000, 3), (LARGE, LARGE), (LARGE, 1000)] {
            let request = pair.b.irecv(pair.to_a, 1, vec![0; room]);
            let send = pair.a.isend(pair.to_b, 1, pattern(len, 1));
            pair.a.send(pair.to_b, 1, b"later").unwrap();
            send.wait().0.unwrap();
            pair.a.flush().unwrap();
            drop(request);
            assert!(
                pair.next() == (1, pattern(len, 1)),
                "{len} bytes into {room}"
            );
            assert_eq!(pair.next(), (1, b"later".to_vec()));
        }
    });
}

#[test]
fn messages_return_in_the_order_sent_whichever_is_dropped_first() {
    let pair = Pair::new("sm", &[], &[]);
    let mut rng = fastrand::Rng::with_seed(0);
    let mut requests: Vec<_> = (0..50)
        .map(|_| pair.b.irecv(pair.to_a, Match::any_tag(), vec![0; 8]))
        .collect();
    for n in 0..100_u64 {
        pair.a.send(pair.to_b, n % 3, &n.to_le_bytes()).unwrap();
    }
    pair.a.flush().unwrap();
    let claims: Vec<_> = (0..10)
        .map(|_| pair.b.claim(pair.to_a, 2).unwrap().unwrap())
        .collect();
    rng.shuffle(&mut requests);
    drop((requests, claims));
    for n in 0..100_u64 {
        assert_eq!(pair.next(), (n % 3, n.to_le_bytes().to_vec()));
    }
}

#[test]
fn a_message_that_is_given_up_goes_to_the_oldest_receive_with_its_envelope() {
    let pair = Pair::new("sm", &[], &[]);
    let [first, mut second, mut third] =
        [(); 3].map(|()| pair.b.irecv(Source::Any, Match::untagged(), vec![0; 4]));
    pair.a
        .send(pair.to_b, Envelope::untagged().with_data(7), b"mine")
        .unwrap();
    pair.a.flush().unwrap();
    drop(first);
    assert!(second.test() && !third.test());
    let (message, bytes) = second.wait();
    assert_eq!((message.unwrap().data, &bytes[..]), (Some(7), &b"mine"[..]));
}

/// As under a timeout wrapper, whose deadline falls anywhere in a transfer.
#[test]
fn receives_that_are_dropped_at_random_still_get_every_message_in_order() {
    on_each_transport(|transport| {
        let pair = Pair::new(transport, &[], &[]);
        let len = |n: u64| [8, 3000, 100_000, LARGE][n as usize % 4];
        let (mut rng, mut dropped) = (fastrand::Rng::with_seed(1), 0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let sends: Vec<_> = (0..60)
                    .map(|n| pair.a.isend(pair.to_b, 0, pattern(len(n), n)))
                    .collect();
                for mut send in sends {
                    assert!(send.wait_timeout(TIMEOUT));
                    send.wait().0.unwrap();
                }
            });
            for n in 0..60 {
                eventually(|| {
                    let mut request = pair.b.irecv(pair.to_a, 0, vec![0; LARGE]);
                    std::thread::sleep(Duration::from_micros(rng.u64(..200)));
                    if rng.bool() || !request.test() {
                        dropped += 1;
                        return false;
                    }
                    let (message, bytes) = request.wait();
                    assert!(
                        bytes[..message.unwrap().len as usize] == pattern(len(n), n),
                        "message {n}"
                    );
                    true
                });
            }
        });
        assert!(dropped > 20);
        assert_eq!(pair.b.status(pair.to_a).unwrap().unexpected_bytes, 0);
    });
}

#[test]
fn a_dropped_claim_lets_its_sender_finish() {
    on_each_transport(|transport| {
        let pair = Pair::new(transport, &[], &[]);
        let send = pair.a.isend(pair.to_b, 2, pattern(LARGE, 2));
        pair.arrived(1);
        drop(pair.b.claim(Source::Any, 2).unwrap().unwrap());
        assert!(pair.next() == (2, pattern(LARGE, 2)));
        send.wait().0.unwrap();
    });
}

#[test]
fn a_claim_outlasts_the_limit_of_operations() {
    let pair = Pair::new("sm", &[], &[("bml_max_operations", "1")]);
    let [kept, mut discarded] = [1, 2].map(|tag| pair.a.isend(pair.to_b, tag, pattern(LARGE, tag)));
    pair.arrived(2);
    let filler = pair.b.irecv(pair.to_a, 3, Vec::new());
    let claim = |tag| pair.b.claim(pair.to_a, tag).unwrap().unwrap();
    assert_eq!(
        kind(pair.b.recv_claimed(claim(1), &mut [])),
        Some(ErrorKind::Exhausted)
    );
    pair.b.discard(claim(2));
    assert!(discarded.wait_timeout(TIMEOUT));
    drop(filler);
    assert!(pair.next() == (1, pattern(LARGE, 1)));
    kept.wait().0.unwrap();
}

#[test]
fn another_endpoints_handles_are_refused() {
    let pairs = [(); 2].map(|()| Pair::new("sm", &[], &[]));
    let [first, second] = pairs.each_ref().map(|pair| {
        pair.a.send(pair.to_b, 1, b"own").unwrap();
        pair.arrived(1);
        pair.b.claim(pair.to_a, 1).unwrap().unwrap()
    });
    let stolen = pairs[1].b.recv_claimed(first, &mut [0; 8]);
    assert_eq!(kind(stolen), Some(ErrorKind::InvalidArgument));
    pairs[0].b.discard(second);
    for pair in &pairs {
        assert_eq!(pair.next(), (1, b"own".to_vec()));
    }
}
