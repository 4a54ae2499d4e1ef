//! Threads that are blocked beside a busy one get their messages, during its run and after it.

use std::thread;

use crate::{Pair, TIMEOUT, open};

const PARKED: u64 = 8;
const BUSY_TAG: u64 = 100;

/// Long enough to earn the lock's bias.
fn round_trips(pair: &Pair) {
    for _ in 0..100 {
        pair.a.send(pair.to_b, BUSY_TAG, &[]).unwrap();
        pair.b.recv(pair.to_a, BUSY_TAG, &mut []).unwrap();
        pair.b.send(pair.to_a, BUSY_TAG, &[]).unwrap();
        pair.a.recv(pair.to_b, BUSY_TAG, &mut []).unwrap();
    }
}

fn wake_one_by_one(transport: &str, progress_thread: &str) {
    let blocked = open(transport, &[("bml_progress_thread", progress_thread)]);
    let pair = &Pair::new(blocked, open(transport, &[]));
    pair.settle();
    thread::scope(|scope| {
        let park = |tag| scope.spawn(move || pair.a.recv_timeout(pair.to_b, tag, &mut [], TIMEOUT));
        let parked: Vec<_> = (0..PARKED).map(park).collect();
        for (tag, thread) in (0..).zip(parked) {
            round_trips(pair);
            let sent = std::time::Instant::now();
            pair.b.send(pair.to_a, tag, &[]).unwrap();
            while tag % 2 == 1 && !thread.is_finished() {
                round_trips(pair);
            }
            assert_eq!(thread.join().unwrap().unwrap().tag, tag);
            assert!(sent.elapsed() < TIMEOUT / 2, "only its deadline woke it");
        }
    });
}

#[test]
fn with_and_without_the_progress_thread() {
    for transport in ["sm", "tcp"] {
        wake_one_by_one(transport, "true");
        wake_one_by_one(transport, "false");
    }
}
