#![allow(unsafe_code)]

use super::Access;
use super::access::{MOST_FETCHING, MOST_UNANSWERED};
use crate::ContextKey;
use crate::buffer::{Incoming, Outgoing};
use crate::channel::{Covers, FlushMark};
use crate::error::{Error, ErrorKind};
use crate::message::Operation;
use crate::region::{AtomicOp, Datatype, Exposure, Location, RegionKey, Rights, Update, View};
use crate::request::Notify;
use crate::testing::{MAX_FRAME, Pair, Side, carry, ms, pattern};
use crate::wire::{Handler, Reply};

const LONG: usize = 300_000;
const KEY: u64 = 7;

fn expose(side: &mut Side, bytes: Vec<u8>) -> View {
    let bytes = bytes.leak();
    // SAFETY: the bytes are never freed, and are reached only through the view.
    let view = unsafe { View::new(bytes.as_mut_ptr(), bytes.len()) };
    let exposure = Exposure::new(view, Rights::ReadWrite);
    side.shared.regions.add(KEY.into(), exposure).unwrap();
    view
}

fn contents(view: View) -> Vec<u8> {
    let mut bytes = vec![0; view.len()];
    view.read(&mut bytes);
    bytes
}

fn begin(side: &mut Side, offset: usize, access: Access<'_>) -> Operation {
    let (key, offset) = (RegionKey::from(KEY), offset as u64);
    let what = (Location { key, offset }, access);
    side.call(|channel, shared| {
        channel.with_protocols(shared, |it, cx| it.access(what, (Notify::Hold, false), cx))
    })
    .unwrap()
}

fn put(side: &mut Side, offset: usize, bytes: Vec<u8>) -> Operation {
    let bytes = bytes.leak();
    // SAFETY: the bytes are never freed or written.
    let from = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) };
    begin(side, offset, Access::Put(from))
}

fn room(len: usize) -> Incoming {
    // SAFETY: the bytes are never freed, and tests read them only between calls.
    unsafe { Incoming::new(vec![0; len].leak().as_mut_ptr(), len) }
}

fn bytes_of(mut room: Incoming) -> Vec<u8> {
    room.part(0, room.len()).unwrap().to_vec()
}

fn fetch_add(side: &mut Side) -> (Operation, Incoming) {
    let old = room(8);
    let access = Access::Atomic {
        update: Update::new(AtomicOp::Add, Datatype::U64).unwrap(),
        count: 1,
        operands: &1u64.to_le_bytes(),
        expected: &[],
        fetched: Some(old),
    };
    (begin(side, 0, access), old)
}

fn failure(side: &mut Side, operation: Operation) -> Option<ErrorKind> {
    let outcome = side.outcome(operation).expect("it has not ended");
    outcome.err().map(|error| error.kind())
}

fn revoke(side: &mut Side) {
    let how = (side.shared.regions.remove(KEY.into()).unwrap().region, true);
    side.call(|channel, shared| channel.with_protocols(shared, |it, cx| it.revoke(how, cx)));
}

#[test]
fn an_atomic_whose_request_or_reply_is_replayed_counts_once() {
    let mut pair = Pair::new();
    let view = expose(&mut pair.b, vec![0; 8]);
    let adds = [(); 3].map(|()| fetch_add(&mut pair.a));
    carry(&mut pair.a, &mut pair.b);
    pair.stall(0, true);
    pair.run_for(ms(100));
    pair.stall(0, false);
    pair.run_for(ms(100));
    for (count, (add, old)) in (0u64..).zip(adds) {
        assert_eq!(failure(&mut pair.a, add), None);
        assert_eq!(bytes_of(old), count.to_le_bytes());
    }
    assert_eq!(contents(view), 3u64.to_le_bytes());
    assert!(pair.a.status().duplicates_dropped > 0 && pair.b.status().frames_replayed > 0);
}

#[test]
fn a_put_that_wakes_up_late_does_not_overwrite_a_newer_one() {
    for len in [8, 3 * MAX_FRAME, LONG] {
        let mut pair = Pair::new();
        let view = expose(&mut pair.b, vec![0; len]);
        let old = put(&mut pair.a, 0, vec![1; len]);
        if len == LONG {
            carry(&mut pair.a, &mut pair.b);
            carry(&mut pair.b, &mut pair.a);
        }
        let late: Vec<_> = pair.a.wire(0).frames.drain(..).collect();
        pair.stall(0, true);
        let new = put(&mut pair.a, 0, vec![2; len]);
        pair.run_for(ms(200));
        assert_eq!([old, new].map(|it| failure(&mut pair.a, it)), [None; 2]);
        assert!(!late.is_empty() && pair.b.channel.route()[0].link().is_some());
        late.iter().for_each(|frame| pair.b.handle(0, frame));
        assert_eq!(contents(view), vec![2; len]);
    }
}

#[test]
fn operations_take_effect_in_order_whatever_their_lengths() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..20 {
        let (mut pair, mut model) = (Pair::new(), pattern(3 * LONG));
        let view = expose(&mut pair.b, model.clone());
        let mut begun = Vec::new();
        for step in 0..30 {
            let len = [0, 8, 10_000, LONG][rng.usize(..4)];
            let range = rng.usize(..=model.len() - len)..;
            let (offset, part) = (range.start, &mut model[range][..len]);
            if rng.bool() {
                part.fill(step);
                begun.push((put(&mut pair.a, offset, part.to_vec()), None));
            } else {
                let into = room(len);
                let get = begin(&mut pair.a, offset, Access::Get(into));
                begun.push((get, Some((into, part.to_vec()))));
            }
        }
        pair.exchange();
        for (operation, fetched) in begun {
            assert_eq!(failure(&mut pair.a, operation), None);
            assert!(fetched.is_none_or(|(into, right)| bytes_of(into) == right));
        }
        assert!(contents(view) == model);
    }
}

#[test]
fn a_range_that_ends_outside_is_refused_whole_and_later_operations_go_on() {
    for len in [8, 3 * MAX_FRAME, LONG] {
        let mut pair = Pair::new();
        let view = expose(&mut pair.b, vec![0; len]);
        let refused = [
            put(&mut pair.a, 1, vec![1; len]),
            begin(&mut pair.a, 1, Access::Get(room(len))),
        ];
        let (add, _) = fetch_add(&mut pair.a);
        pair.exchange();
        let failures = refused.map(|it| failure(&mut pair.a, it));
        assert_eq!(failures, [Some(ErrorKind::OutOfRange); 2]);
        assert_eq!(failure(&mut pair.a, add), None);
        assert!(contents(view)[1..].iter().all(|byte| *byte == 0));
        assert!(pair.a.events().is_empty() && pair.b.events().is_empty());
    }
}

#[test]
fn revoking_stops_a_long_transfer_at_every_stage() {
    for (rounds, is_put) in (0..4).flat_map(|rounds| [(rounds, true), (rounds, false)]) {
        let mut pair = Pair::new();
        let (view, into) = (expose(&mut pair.b, vec![0; LONG]), room(LONG));
        let operation = match is_put {
            true => put(&mut pair.a, 0, vec![1; LONG]),
            false => begin(&mut pair.a, 0, Access::Get(into)),
        };
        for _ in 0..rounds {
            carry(&mut pair.a, &mut pair.b);
            carry(&mut pair.b, &mut pair.a);
        }
        revoke(&mut pair.b);
        view.write(&vec![9; LONG]);
        pair.exchange();
        assert_eq!(failure(&mut pair.a, operation), Some(ErrorKind::UnknownKey));
        assert!(contents(view) == vec![9; LONG] && !bytes_of(into).contains(&9));
        for side in [&pair.a, &pair.b] {
            let work = side.channel.protocols().work();
            assert!(!work.fetching && !work.offered);
        }
    }
}

#[test]
fn a_target_that_cannot_send_holds_few_answers() {
    for (count, len) in [
        (2 * MOST_UNANSWERED, 1),
        (4 * MOST_FETCHING / 10_000, 10_000),
    ] {
        let mut pair = Pair::new();
        expose(&mut pair.b, pattern(len));
        let gets =
            Vec::from_iter((0..count).map(|_| begin(&mut pair.a, 0, Access::Get(room(len)))));
        assert!(pair.a.wire(0).frames.len() < count * 2 / 3);
        pair.exchange();
        assert!(
            gets.into_iter()
                .all(|get| failure(&mut pair.a, get).is_none())
        );
    }
}

fn begin_close(side: &mut Side) {
    side.call(|channel, shared| channel.begin_close(shared.now + ms(10_000), shared));
}

#[test]
fn a_flush_fails_if_the_target_leaves_before_an_access_is_carried_out() {
    let mut pair = Pair::new();
    let view = expose(&mut pair.b, vec![0; 8]);
    begin_close(&mut pair.b);
    let lost = put(&mut pair.a, 0, vec![1; 8]);
    let mut mark = (pair.a).call(|it, shared| {
        FlushMark::new(it, Covers::All(ContextKey::DEFAULT), &mut shared.losses)
    });
    mark.poll_framed(&pair.a.channel);
    pair.run_for(ms(100));
    assert_eq!(failure(&mut pair.a, lost), Some(ErrorKind::PeerClosed));
    assert_eq!(contents(view), [0; 8]);
    let flushed = mark.poll(&pair.a.channel, &mut pair.a.shared.losses);
    assert_eq!(flushed.unwrap().unwrap_err().kind(), ErrorKind::Unconfirmed);
}

#[test]
fn a_put_that_an_exit_drops_is_reported_as_lost() {
    let mut pair = Pair::new();
    expose(&mut pair.b, vec![0; LONG]);
    begin(&mut pair.a, 0, Access::PutCopy(&[1; LONG]));
    put(&mut pair.a, 0, vec![2; 8]);
    (pair.a).call(|channel, shared| channel.let_go_of_buffers(&Error::closed(), shared));
    let news = pair.a.shared.losses.with(0, |losses| losses.report_news());
    assert_eq!(news.unwrap_err().kind(), ErrorKind::Unconfirmed);
}

#[test]
fn a_peer_that_keeps_asking_does_not_put_off_a_goodbye() {
    let mut pair = Pair::new();
    expose(&mut pair.b, vec![0; 8]);
    fetch_add(&mut pair.a);
    carry(&mut pair.a, &mut pair.b);
    begin_close(&mut pair.b);
    for _ in 0..3 {
        // The next request is there before the last answer has been acknowledged.
        fetch_add(&mut pair.a);
        carry(&mut pair.a, &mut pair.b);
        if pair.b.channel.connection().close().has_said_goodbye() {
            return;
        }
        carry(&mut pair.b, &mut pair.a);
    }
    panic!("the target has not said goodbye");
}

#[test]
fn two_ends_that_close_at_once_finish_each_others_accesses() {
    let mut pair = Pair::new();
    let views = [&mut pair.a, &mut pair.b].map(|side| expose(side, vec![0; LONG]));
    let puts = [&mut pair.a, &mut pair.b].map(|side| {
        let long = put(side, 0, vec![1; LONG]);
        begin_close(side);
        long
    });
    pair.exchange();
    assert_eq!(failure(&mut pair.a, puts[0]), None);
    assert_eq!(failure(&mut pair.b, puts[1]), None);
    assert!(views.into_iter().all(|it| contents(it) == vec![1; LONG]));
}

#[test]
fn the_rest_of_a_put_does_not_go_to_a_region_that_takes_its_key() {
    for was_exposed in [true, false] {
        let (mut pair, len) = (Pair::new(), 3 * MAX_FRAME);
        if was_exposed {
            expose(&mut pair.b, vec![0; len]);
        }
        let operation = put(&mut pair.a, 0, vec![1; len]);
        let first = pair.a.wire(0).frames.pop_front().unwrap();
        pair.b.handle(0, &first);
        if was_exposed {
            revoke(&mut pair.b);
        }
        let view = expose(&mut pair.b, vec![0; len]);
        pair.exchange();
        assert_eq!(failure(&mut pair.a, operation), Some(ErrorKind::UnknownKey));
        assert!(contents(view) == vec![0; len]);
    }
}

#[test]
fn only_a_grant_that_was_asked_for_is_answered() {
    let mut pair = Pair::new();
    expose(&mut pair.b, vec![0; LONG]);
    begin(&mut pair.a, 0, Access::Get(room(LONG)));
    (pair.a).call(|channel, shared| channel.let_go_of_buffers(&Error::closed(), shared));
    pair.exchange();
    assert!(!pair.b.channel.protocols().has_accesses() && pair.a.events().is_empty());

    // Each would queue a FIN, and nothing would bound those.
    let (request, refusal, revision) = (0, None, 0);
    let grant = Reply {
        request,
        refusal,
        revision,
    }
    .to_bytes();
    (pair.b).call(|it, _| {
        it.connection_mut()
            .queue_control(Handler::Grant, grant.into())
    });
    carry(&mut pair.b, &mut pair.a);
    assert!(pair.a.channel.route()[0].link().is_none());
}
