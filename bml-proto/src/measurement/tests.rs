use std::collections::VecDeque;
use std::time::Duration;

use btl_core::Losses;

use super::rail_test::RailTest;
use super::{Effort, Figures};
use crate::testing::{Pair, ms};
use crate::time::Time;
use crate::trouble::TroubleKind;
use crate::wire::LoadFrame;

/// A link with a token bucket in each direction.
#[derive(Clone, Copy)]
struct Line {
    rates: [u64; 2],
    burst: u64,
    round_trip: Duration,
    /// The tester sleeps through all but the first millisecond of each such period.
    nap: Duration,
    /// One request in this many is lost once.
    loses: u32,
}

const FAST: Line = Line {
    rates: [1_000_000_000; 2],
    burst: 0,
    round_trip: Duration::from_micros(50),
    nap: Duration::from_millis(1),
    loses: u32::MAX,
};

fn measure(line: Line, effort: Effort) -> Figures {
    let mut now = Time::from_secs(10);
    let (mut test, mut free) = (RailTest::new(now, effort, 1, 32 << 10), [Time::ZERO; 2]);
    let (mut replies, mut losses) = (VecDeque::new(), Losses::default());
    while !test.is_over() {
        while let Some(request) = test.next_request(now) {
            test.note_sent(now, request);
            let mut at = now;
            for (way, len) in [request.len, request.wanted].into_iter().enumerate() {
                let time =
                    |bytes: u64| Duration::from_nanos(bytes * 1_000_000_000 / line.rates[way]);
                free[way] = free[way].max(at - time(line.burst)) + time(len.into());
                at = at.max(free[way]) + line.round_trip / 2;
            }
            let is_lost = request.number.is_multiple_of(line.loses);
            losses = Losses::new(losses.sent + 1, losses.resent + u64::from(is_lost));
            let losses = request.losses.map(|_| losses);
            replies.push_back((at, LoadFrame { losses, ..request }));
        }
        now = now.max(
            replies
                .front()
                .map_or(now, |it| it.0)
                .min(test.poll_timeout()),
        );
        let into_nap = Duration::from_nanos((now.as_nanos() % line.nap.as_nanos()) as u64);
        if into_nap > ms(1) {
            now += line.nap - into_nap;
        }
        while replies.front().is_some_and(|it| it.0 <= now) {
            let (_, reply) = replies.pop_front().unwrap();
            test.handle_reply(now, reply, || Some(Losses::default()));
        }
        test.advance(now);
    }
    test.figures().unwrap()
}

#[test]
fn each_direction_shows_its_own_rate_past_any_burst() {
    for rate in [125_000, 1_250_000, 12_500_000, 125_000_000] {
        for burst in [0, 32 << 10, 256 << 10] {
            for way in 0..2 {
                let mut line = Line { burst, ..FAST };
                line.rates[way] = rate;
                let found = measure(line, Effort::Normal);
                let is_near = (rate * 9 / 10..rate * 13 / 10).contains(&found.rates[way]);
                assert!(is_near && found.was_full[way], "{rate} {burst}: {found:?}");
                assert!(found.rates[1 - way] > 500_000_000, "{found:?}");
            }
        }
    }
}

#[test]
fn a_long_way_is_not_taken_for_a_narrow_one() {
    for round_trip in [2, 10, 50, 400].map(ms) {
        let found = measure(Line { round_trip, ..FAST }, Effort::Long);
        assert_eq!((found.round_trip, found.was_full), (round_trip, [false; 2]));
    }
}

#[test]
fn a_process_that_is_often_away_does_not_hide_a_slow_link() {
    let line = Line {
        rates: [1_250_000; 2],
        burst: 256 << 10,
        nap: ms(10),
        ..FAST
    };
    assert!(
        measure(line, Effort::Long)
            .rates
            .iter()
            .all(|it| *it < 1_600_000)
    );
    let fast = measure(
        Line {
            nap: ms(10),
            ..FAST
        },
        Effort::Long,
    );
    assert!(fast.rates.iter().all(|it| *it > 100_000_000), "{fast:?}");
}

#[test]
fn losses_are_counted_apart_from_those_of_a_full_link() {
    let found = measure(Line { loses: 100, ..FAST }, Effort::Normal);
    assert_eq!((found.packets, found.lost, found.lossy_trips), (255, 2, 2));
    assert!(found.lost_when_full && !measure(FAST, Effort::Normal).lost_when_full);
}

#[test]
fn one_wrong_byte_marks_its_path_as_corrupting() {
    let mut pair = Pair::new();
    let frame = LoadFrame {
        is_reply: false,
        number: 7,
        len: 100,
        wanted: 0,
        losses: None,
    };
    let mut bytes = [&frame.to_bytes(), frame.payload()].concat();
    pair.b.handle(1, &bytes);
    assert_eq!(pair.b.status().rails[1].trouble, None);
    bytes[60] ^= 1;
    pair.b.handle(1, &bytes);
    pair.exchange();
    for side in [&mut pair.a, &mut pair.b] {
        let rails = side.status().rails;
        let kinds = rails.iter().map(|it| Some(it.trouble.as_ref()?.kind));
        assert_eq!(Vec::from_iter(kinds), [None, Some(TroubleKind::Corrupting)]);
        assert_eq!(rails[1].alterations, 1);
    }
}

#[test]
fn a_test_that_stalls_after_one_answer_has_no_figures() {
    let mut test = RailTest::new(Time::ZERO, Effort::Normal, 0, 4000);
    for is_answered in [true, false] {
        let request = test.next_request(Time::ZERO).unwrap();
        test.note_sent(Time::ZERO, request);
        if is_answered {
            test.handle_reply(Time::ZERO, request, || None);
        }
    }
    test.advance(test.poll_timeout());
    assert!(test.is_over() && test.figures().is_none());
}

#[test]
fn a_port_that_drops_every_nth_packet_cannot_hit_only_acknowledgements() {
    let mut test = RailTest::new(Time::ZERO, Effort::Normal, 0, 4000);
    // With offload a frame is one packet, and a long one is also acknowledged at once.
    let mut is_data = Vec::new();
    for _ in 0..256 {
        let request = test.next_request(Time::ZERO).unwrap();
        test.note_sent(Time::ZERO, request);
        test.handle_reply(Time::ZERO, request, || None);
        is_data.extend((request.len > 0).then_some(false));
        is_data.push(true);
    }
    for period in 2..=16 {
        for first in 8..8 + period {
            let mut dropped = is_data[first..].iter().step_by(period);
            assert!(dropped.any(|it| *it), "{period} {first}");
        }
    }
}
