use super::arrival::HEADER_COST;
use super::*;
use crate::counting::live_bytes;
use crate::message::{Envelope, Match};
use crate::pool::Pool;
use crate::wire::Credit;

const NO_LIMIT: Credit = Credit {
    bytes: 1 << 40,
    messages: 1 << 30,
};
const ANYTHING: Filter = Filter {
    source: None,
    wanted: Match::any_tag(),
};

fn matcher(budget: u64) -> Matcher {
    Matcher::new(Budget::new(budget, NO_LIMIT, 0), 0)
}

fn arrival(matcher: &mut Matcher, peer: u32, tag: u64, payload: Payload) -> Arrival {
    Arrival::new(peer, &Envelope::tagged(tag), matcher.next_order(), payload)
}

/// Runs random receives and arrivals against the obvious linear search.
#[test]
fn the_tables_match_as_two_plain_lists_would() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (tags, mut matcher) = (if seed % 2 == 0 { 4 } else { 400 }, matcher(1 << 30));
        let mut receives: Vec<(u32, Filter)> = Vec::new();
        let mut messages: Vec<(u64, u32, Envelope)> = Vec::new();
        let (mut given_up, mut undone): (Vec<Arrival>, Vec<(u32, Posting)>) = Default::default();
        let waiting = |messages: &[(u64, u32, Envelope)], filter: &Filter| {
            (messages.iter()).position(|(_, peer, it)| filter.accepts(*peer, it))
        };
        for step in 0..1500 {
            let source = rng.bool().then(|| rng.u32(..3));
            if rng.u8(..8) == 0 {
                let named = receives.iter().any(|(_, it)| it.source == source);
                assert_eq!(matcher.awaits(source), named, "seed {seed}");
            } else if !given_up.is_empty() && rng.u8(..8) == 0 {
                let it = given_up.swap_remove(rng.usize(..given_up.len()));
                let place = messages.partition_point(|(order, ..)| *order < it.order());
                messages.insert(place, (it.order(), it.peer(), it.envelope()));
                matcher.restore(it);
            } else if !undone.is_empty() && rng.u8(..8) == 0 {
                let (slot, posting) = undone.swap_remove(rng.usize(..undone.len()));
                let expected = waiting(&messages, posting.filter()).map(|at| messages.remove(at).0);
                assert_eq!(matcher.repost(slot, posting).map(|it| it.order()), expected);
                if expected.is_none() {
                    let place = receives.partition_point(|(other, _)| *other < slot);
                    receives.insert(place, (slot, *posting.filter()));
                }
            } else if rng.bool() {
                let ignore = [0, 0, 0, 1, 6, u64::MAX][rng.usize(..6)];
                let wanted = Match::masked(rng.u64(..tags), ignore);
                let filter = Filter { source, wanted };
                let expected = waiting(&messages, &filter).map(|at| messages.remove(at).0);
                let taken = matcher.take_waiting(&filter);
                assert_eq!(taken.as_ref().map(Arrival::order), expected, "seed {seed}");
                given_up.extend(taken.filter(|_| rng.bool()));
                if expected.is_none() {
                    matcher.post(step, filter);
                    receives.push((step, filter));
                }
            } else {
                let (peer, envelope) = (rng.u32(..3), Envelope::tagged(rng.u64(..tags)));
                let expected = receives.iter().position(|it| it.1.accepts(peer, &envelope));
                let expected = expected.map(|at| receives.remove(at).0);
                if rng.bool() {
                    assert_eq!(matcher.has_receive(peer, &envelope), expected.is_some());
                }
                let found = matcher.take_first_receive(peer, &envelope).or_else(|| {
                    let found = matcher.take_receive(peer, &envelope)?;
                    undone.extend(rng.bool().then_some(found));
                    Some(found.0)
                });
                assert_eq!(found, expected, "seed {seed}");
                if found.is_none() {
                    let it = arrival(
                        &mut matcher,
                        peer,
                        envelope.tag,
                        Payload::Inline(0, [0; 15]),
                    );
                    messages.push((it.order(), peer, envelope));
                    matcher.store(it);
                }
            }
        }
    }
}

#[test]
fn a_small_message_waits_in_what_the_budget_charges_for_it_and_its_memory_comes_back() {
    // Just under a power of two, where the tables are full.
    const COUNT: u64 = (1 << 17) - 1;
    let (mut matcher, mut pool, before) = (matcher(1 << 30), Pool::default(), live_bytes());
    for tag in 0..COUNT {
        let it = arrival(&mut matcher, 0, tag, Payload::copy_of(&[7; 8], &mut pool));
        matcher.store(it);
    }
    assert!((live_bytes() - before) as u64 <= COUNT * HEADER_COST + 4096);
    for tag in 0..COUNT {
        assert_eq!(matcher.take_waiting(&ANYTHING).unwrap().message().tag, tag);
    }
    assert!(live_bytes() - before < 1 << 20);
}

/// A sender that uses all its credit on messages of this length, and then on headers. Returns how
/// many of each it got rid of.
fn flood(matcher: &mut Matcher, peer: u32, len: usize) -> (u64, u64) {
    let (mut arrived, mut granted, mut eager) = (Credit::default(), Credit::INITIAL, 0);
    loop {
        granted = matcher.budget_mut().grant(peer, arrived, granted, 8);
        let left = granted.minus(arrived);
        let (bytes, payload) = match (left.messages, len as u64) {
            (0, _) => return (eager, arrived.messages - eager),
            (_, len) if len > left.bytes => (0, Payload::Remote { id: 0, len }),
            (_, bytes) => (bytes, Payload::Stored(vec![0; len])),
        };
        eager += u64::from(bytes > 0);
        arrived = arrived.plus(Credit::message(bytes));
        let it = arrival(matcher, peer, 0, payload);
        matcher.store(it);
    }
}

#[test]
fn one_peer_can_use_most_of_the_budget_and_the_next_keeps_its_reserve() {
    const BUDGET: u64 = 16 << 20;
    let mut matcher = matcher(BUDGET);
    let (eager, headers) = flood(&mut matcher, 0, 8192);
    assert!(
        (BUDGET * 2 / 3..=BUDGET * 3 / 4).contains(&(eager * 8192)),
        "{eager}"
    );
    assert!(headers > 20 * eager && eager * 8192 + headers * HEADER_COST <= BUDGET);
    assert_eq!(flood(&mut matcher, 1, 8192), (16, 1024 - 16));

    matcher.take_waiting(&ANYTHING).unwrap();
    assert_eq!(matcher.budget_mut().poll_relieved(), Some(0));
    while matcher.take_waiting(&ANYTHING).is_some() {}
    assert!(flood(&mut matcher, 2, 8192).0 >= eager * 9 / 10);
}

#[test]
fn a_claim_hides_its_message_and_is_found_by_its_key_once() {
    let mut matcher = matcher(1 << 30);
    let it = arrival(&mut matcher, 3, 9, Payload::Stored(vec![0; 100]));
    matcher.store(it);
    let (claim, message) = matcher.claim(&ANYTHING, Some(77)).unwrap();
    assert_eq!(
        (matcher.peek(&ANYTHING), matcher.find_claim(77)),
        (None, Some(claim))
    );
    assert_eq!(
        (matcher.claimed(claim), matcher.budget().held(3).bytes),
        (Some(message), 100)
    );
    assert!(matcher.take_claimed(claim, true).is_some());
    assert!(matcher.take_claimed(claim, true).is_none() && matcher.find_claim(77).is_none());
    assert_eq!(matcher.budget().held(3), Credit::default());
}

/// Each search here would take a step for every waiting message, if it went by the wrong list.
#[test]
fn a_backlog_of_other_messages_is_not_searched() {
    const COUNT: u32 = 300_000;
    let (mut matcher, mut pool) = (matcher(1 << 30), Pool::default());
    let mut store = |peer, tag| {
        let it = arrival(&mut matcher, peer, tag, Payload::copy_of(&[], &mut pool));
        matcher.store(it);
    };
    (0..2).for_each(|peer| store(peer, 1));
    (0..2 * COUNT).for_each(|n| store(n / COUNT, 0));
    let first = matcher.take_waiting(&ANYTHING).unwrap().order();
    let filter = |source, wanted| Filter { source, wanted };
    for n in 0..COUNT {
        assert_eq!(matcher.peek(&filter(None, Match::untagged())), None);
        assert_eq!(
            matcher.peek(&filter(None, Match::tag(2 + u64::from(n % 500)))),
            None
        );
        let taken = matcher.take_waiting(&filter(Some(1), Match::tag(0)));
        assert_eq!(taken.unwrap().order(), u64::from(2 + COUNT + n) + first);
    }
}
