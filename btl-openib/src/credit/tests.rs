//! Ledgers joined by lanes that deliver in any order, into buffers that are counted.

use std::collections::VecDeque;

use super::ledger::{CreditViolation, Ledger, UPDATE_BUFFERS};
use super::shared::SharedCredits;
use crate::queues::QueueSpec;
use crate::wire::Header;

const PER_PEER: u16 = 2;

/// One end of a connection with a per-peer lane and a shared one.
#[derive(Default)]
struct End {
    ledger: Ledger,
    /// On its way to this end, for each lane: the header, and whether a frame follows.
    wire: [VecDeque<(Header, bool)>; 2],
    to_send: [u32; 2],
}

/// A node's shared queue.
struct Shared {
    queue: QueueSpec,
    credits: SharedCredits,
}

impl Shared {
    fn new(count: u16) -> Self {
        let queue = QueueSpec {
            shared: true,
            size: 4096,
            count,
            window: count.div_ceil(2),
        };
        let credits = SharedCredits::new(&queue);
        Self { queue, credits }
    }
}

fn connect(shared: [&mut Shared; 2]) -> [End; 2] {
    let mut ends = [End::default(), End::default()];
    for (side, shared) in shared.into_iter().enumerate() {
        let share = shared.credits.take_share();
        let window = shared.queue.window;
        ends[side].ledger.set_share(0, PER_PEER, PER_PEER, 1);
        ends[side].ledger.set_share(1, share, window, 1);
        ends[1 - side].ledger.set_peer_share(0, PER_PEER, false);
        ends[1 - side]
            .ledger
            .set_peer_share(1, share, share < window);
    }
    ends
}

/// Does one of the things that an end can do, and says whether it had any effect.
fn step(ends: &mut [End; 2], side: usize, shared: &mut Shared, action: usize) -> bool {
    let [a, b] = ends;
    let (end, far) = if side == 0 { (a, b) } else { (b, a) };
    let lane = action % 2;
    match action {
        0 | 1 if end.to_send[lane] > 0 && end.ledger.may_send(lane) => {
            end.to_send[lane] -= 1;
            far.wire[lane].push_back((end.ledger.send_frame(lane), true));
        }
        2 | 3 if !end.wire[lane].is_empty() => {
            let (header, frame) = end.wire[lane].pop_front().unwrap();
            end.ledger.receive(frame.then_some(lane), &header).unwrap();
            end.ledger.reposted();
            shared.credits.repay(end.ledger.take_repaid(1));
        }
        4 if end.ledger.update_due() => far.wire[0].push_back((end.ledger.send_update(), false)),
        5 if end.ledger.peer_awaits_loan(1)
            && end.ledger.room(1) > 0
            && shared.credits.spare() > 0 =>
        {
            end.ledger.lend(1, shared.credits.lend(end.ledger.room(1)));
        }
        6 if end.ledger.has_borrowed() => end.ledger.return_loans(),
        _ => return false,
    }
    assert!(far.wire[0].len() <= usize::from(PER_PEER) + usize::from(UPDATE_BUFFERS));
    true
}

#[test]
fn a_flood_never_overruns_and_always_finishes() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.u16(1..12);
        let mut hub = Shared::new(count);
        let mut spokes: Vec<_> = (0..random.usize(1..24)).map(|_| Shared::new(2)).collect();
        let mut conns: Vec<_> = spokes.iter_mut().map(|s| connect([&mut hub, s])).collect();
        for end in conns.iter_mut().flatten() {
            end.to_send = [random.u32(..12), random.u32(..12)];
        }

        let mut moves: Vec<_> = (0..conns.len() * 14).collect();
        let (mut idle_rounds, mut rounds) = (0, 0);
        // A refused send moves nothing, but may make a credit update due in the next round.
        while idle_rounds < 2 {
            random.shuffle(&mut moves);
            let mut moved = false;
            for &pick in &moves {
                let (peer, side, action) = (pick / 14, pick / 7 % 2, pick % 7);
                let shared = if side == 0 {
                    &mut hub
                } else {
                    &mut spokes[peer]
                };
                if random.u8(..3) == 0 && idle_rounds == 0 {
                    continue;
                }
                moved |= step(&mut conns[peer], side, shared, action);
                assert!(shared.credits.spare() <= shared.queue.count);
                let on_wire: usize = conns.iter().map(|ends| ends[0].wire[1].len()).sum();
                assert!(on_wire <= count.into(), "seed {seed}: overrun");
            }
            idle_rounds = if moved { 0 } else { idle_rounds + 1 };
            if idle_rounds == 2 && conns.iter().flatten().any(|end| end.ledger.update_due()) {
                idle_rounds = 0;
            }
            rounds += 1;
            assert!(
                rounds < 100_000,
                "seed {seed}: credit updates never die down"
            );
        }

        for ends in &conns {
            assert!(
                ends.iter().all(|end| end.to_send == [0, 0]),
                "seed {seed}: stuck"
            );
            let (share, promised) = ends[0].ledger.drawn(1);
            assert_eq!(share, promised, "seed {seed}: a loan was not returned");
            hub.credits.retire(share, promised);
        }
        assert_eq!(hub.credits.spare(), count);
    }
}

#[test]
fn a_ping_pong_across_lanes_needs_no_credit_update() {
    let mut shared = [Shared::new(2), Shared::new(2)];
    let mut ends = connect(shared.each_mut());
    ends[0].to_send = [0, 100];
    ends[1].to_send = [100, 0];
    for _ in 0..100 {
        for (side, lane) in [(0, 1), (1, 0)] {
            assert!(step(&mut ends, side, &mut shared[side], lane));
            assert!(!ends[side].ledger.update_due());
            assert!(step(&mut ends, 1 - side, &mut shared[1 - side], 2 + lane));
        }
    }
}

#[test]
fn a_peer_that_breaks_the_rules_is_caught() {
    let fresh = || {
        let mut ledger = Ledger::default();
        ledger.set_share(0, 1, 1, 1);
        ledger.set_peer_share(0, 1, false);
        ledger
    };
    let plain = Header::default();
    for header in [
        Header {
            granted: 1.into(),
            grant_lane: 200,
            ..plain
        },
        Header {
            granted: u16::MAX.into(),
            ..plain
        },
        Header {
            returned: 2.into(),
            ..plain
        },
        Header {
            returned: 1.into(),
            return_lane: 1,
            ..plain
        },
        Header {
            updates_acked: 1,
            ..plain
        },
    ] {
        assert_eq!(
            fresh().receive(None, &header),
            Err(CreditViolation),
            "{header:?}"
        );
    }
    for (lane, allowed) in [(Some(0), 1), (None, UPDATE_BUFFERS)] {
        let mut ledger = fresh();
        for _ in 0..allowed {
            assert_eq!(ledger.receive(lane, &plain), Ok(()));
        }
        assert_eq!(ledger.receive(lane, &plain), Err(CreditViolation));
    }
}
