//! A ring's slots are the only copy of its frames, so a fault must replay them from there.

use std::time::Duration;

use bml::{EventKind, Match};

use crate::{NO_PROGRESS_THREAD, Pair, open};

const RING: u64 = 256 << 10;
const LEN: usize = 1000;
const MESSAGES: u64 = 1000;

fn message(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(LEN / 8)
}

/// False if the machine was too slow to fill the ring before the fault was due.
fn fail_a_full_ring(fault: &str, at_sender: bool, due: Duration) -> bool {
    let (inject, ring) = (
        format!("sm:{fault}+{}ms", due.as_millis()),
        RING.to_string(),
    );
    let settings = [
        NO_PROGRESS_THREAD,
        ("btl_sm_ring_size", &ring),
        ("bml_inject", &inject),
    ];
    let open = |faulty: bool| open("sm,tcp", &settings[..2 + usize::from(faulty)]);
    let pair = Pair::new(open(at_sender), open(!at_sender));
    let in_time = || pair.a.opened().elapsed() < due;
    let status = || pair.a.status(pair.to_b).unwrap();

    // A ring grows only while it is being read.
    for _ in 0..10 {
        let mut burst: Vec<_> = (0..200)
            .map(|_| pair.a.isend(pair.to_b, 0, message(0)))
            .collect();
        let mut taken: Vec<_> = (0..200)
            .map(|_| pair.b.irecv(pair.to_a, 0, vec![0; LEN]))
            .collect();
        pair.drive_until(|| {
            burst.iter_mut().all(|r| r.test()) && taken.iter_mut().all(|r| r.test())
        });
    }
    let up = |rail: &bml::RailStatus| rail.state == bml::RailState::Standby;
    pair.drive_until(|| {
        !in_time() || (status().replay_bytes == 0 && status().rails.iter().any(up))
    });
    let before = status().messages_sent;
    let mut sends: Vec<_> = (0..MESSAGES)
        .map(|n| pair.a.isend(pair.to_b, n, message(n)))
        .collect();
    let full = status();
    if !in_time() {
        return false;
    }

    // Credit and the replay window are megabytes, so only the ring can have stopped the sends.
    let in_ring = full.messages_sent - before;
    let filled = in_ring * LEN as u64;
    assert!(
        RING / 2 < filled && filled <= RING,
        "{in_ring} messages fill the ring"
    );
    assert_eq!((full.frames_replayed, full.rails[1].bytes_sent), (0, 0));

    std::thread::sleep(due.saturating_sub(pair.b.opened().elapsed()) + Duration::from_millis(20));
    // A faulty sender finds out before the receiver can empty the ring.
    pair.a.progress();
    for number in 0..MESSAGES {
        let mut receive = pair.b.irecv(pair.to_a, Match::any_tag(), vec![0; LEN]);
        pair.drive_until(|| receive.test());
        let (result, bytes) = receive.wait();
        assert_eq!((result.unwrap().tag, bytes), (number, message(number)));
    }
    pair.drive_until(|| sends.iter_mut().all(|send| send.test()) && status().replay_bytes == 0);
    assert_eq!(pair.b.peek(pair.to_a, Match::any_tag()).unwrap(), None);

    // Only a stalled sender's ring can still be read, which leaves nothing in it to replay.
    let after = status();
    let replayed = if (fault, at_sender) == ("stall", true) {
        0
    } else {
        in_ring
    };
    assert!(
        after.frames_replayed >= replayed,
        "{in_ring} were in the ring: {after:#?}"
    );
    assert!(after.rails[1].bytes_sent >= (MESSAGES - in_ring + replayed) * LEN as u64);
    // The frames move before the verdict.
    pair.drive_until(|| status().failovers > 0);
    let mut events = std::iter::from_fn(|| pair.a.next_event());
    let moved = events
        .find(|event| event.kind == EventKind::Failover)
        .unwrap();
    assert_eq!(
        (moved.from.unwrap(), moved.to.unwrap()),
        ("sm:memory".into(), "tcp:lo".into())
    );
    true
}

fn at_either_end(fault: &str) {
    for at_sender in [false, true] {
        let mut leads = (0..6).map(|doublings| Duration::from_millis(500 << doublings));
        assert!(leads.any(|lead| fail_a_full_ring(fault, at_sender, lead)));
    }
}

#[test]
fn a_stall() {
    at_either_end("stall");
}

#[test]
fn a_reset() {
    at_either_end("reset");
}
