use crate::error::ErrorKind;
use crate::message::{Envelope, Match};
use crate::testing::{EAGER_LIMIT, MAX_FRAME, Pair, carry, ms, pattern};

const LARGE: usize = 100_000;

#[test]
fn every_length_arrives_whole_whether_its_receive_comes_first_or_last() {
    let near = |len: usize| len - 40..len + 2;
    let lengths = [0, 15, 16, LARGE].into_iter().chain(near(MAX_FRAME));
    let mut pair = Pair::new();
    for (len, early) in lengths
        .chain(near(EAGER_LIMIT))
        .flat_map(|it| [(it, true), (it, false)])
    {
        let posted = early.then(|| pair.b.receive(7, len));
        let send = pair.a.send(7, &pattern(len));
        pair.exchange();
        let ended = send.is_none_or(|send| pair.a.shared.requests.has_ended(send));
        assert_eq!(ended, early || len <= EAGER_LIMIT, "{len}");
        let mut receive = posted.unwrap_or_else(|| pair.b.receive(7, len));
        pair.exchange();
        let message = pair.b.outcome(receive.0).unwrap().unwrap().unwrap();
        assert!(
            message.len == len as u64 && receive.bytes() == pattern(len),
            "{len}"
        );
    }
}

#[test]
fn a_short_buffer_gets_the_start_and_the_true_length() {
    for len in [100, 10_000, LARGE] {
        let mut pair = Pair::new();
        let mut receive = pair.b.receive(7, 50);
        pair.a.send(7, &pattern(len));
        pair.exchange();
        let error = pair.b.outcome(receive.0).unwrap().unwrap_err();
        assert_eq!(error.message().unwrap().len, len as u64);
        assert_eq!(receive.bytes(), pattern(50));
    }
}

#[test]
fn chunks_move_to_another_path_and_late_data_is_discarded() {
    let mut pair = Pair::new();
    let mut receive = pair.b.receive(7, LARGE);
    let send = pair.a.send(7, &pattern(LARGE)).unwrap();
    carry(&mut pair.a, &mut pair.b);
    carry(&mut pair.b, &mut pair.a);
    let mut late: Vec<_> = pair.a.wire(0).frames.drain(..).collect();
    late.drain(..2).for_each(|frame| pair.b.handle(0, &frame));
    pair.stall(0, true);
    pair.run_for(ms(100));
    assert!(pair.a.outcome(send).unwrap().is_ok() && pair.b.outcome(receive.0).unwrap().is_ok());
    let over_standby = pair.b.status().rails[1].bytes_received;
    assert!((LARGE - 2 * MAX_FRAME..LARGE - MAX_FRAME).contains(&(over_standby as usize)));

    assert!(!late.is_empty());
    for mut frame in late {
        frame[24..].fill(0xff);
        pair.b.handle(0, &frame);
    }
    assert!(receive.bytes() == pattern(LARGE));
}

#[test]
fn a_receive_given_up_in_the_middle_of_an_eager_message_leaves_it_whole() {
    let mut pair = Pair::new();
    let mut first = pair.b.receive(7, EAGER_LIMIT);
    pair.a.send(7, &pattern(EAGER_LIMIT));
    let start = pair.a.wire(0).frames.pop_front().unwrap();
    pair.b.handle(0, &start);
    let before = first.bytes();
    assert_eq!(before[..1000], pattern(1000));
    (pair.b).call(|it, shared| it.with_protocols(shared, |it, cx| it.detach_assembly(cx)));
    pair.exchange();
    assert!(first.bytes() == before && pair.b.take(EAGER_LIMIT).1 == pattern(EAGER_LIMIT));
}

#[test]
fn a_withdrawn_message_leaves_its_receive_to_the_next() {
    let mut pair = Pair::new();
    let mut receive = pair.b.receive(7, LARGE);
    let send = pair.a.send(7, &pattern(LARGE)).unwrap();
    carry(&mut pair.a, &mut pair.b);
    let goes_on = (pair.a)
        .call(|it, shared| it.with_protocols(shared, |it, cx| it.recall_send(send.slot, cx)));
    assert!(!goes_on);
    pair.a.send(7, b"next");
    pair.exchange();
    assert_eq!(pair.b.outcome(receive.0).unwrap().unwrap().unwrap().len, 4);
    assert_eq!(receive.bytes()[..5], *b"next\0");
}

#[test]
fn a_large_message_that_crosses_our_closing_is_not_fetched() {
    let mut pair = Pair::new();
    let receive = pair.b.receive(7, LARGE);
    pair.b.send(8, &pattern(LARGE));
    let send = pair.a.send(7, &pattern(LARGE)).unwrap();
    pair.b
        .call(|channel, shared| channel.begin_close(ms(10_000), shared));
    carry(&mut pair.a, &mut pair.b);
    // The sender fails its send when it hears of the closing, and may then reuse the buffer.
    let error = pair.b.outcome(receive.0).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PeerClosed);
    pair.exchange();
    assert!(pair.a.outcome(send).unwrap().is_err());
    assert_eq!(pair.b.status().rails[0].bytes_received, 0);
}

#[test]
fn sends_that_outrun_their_credit_wait_for_more_and_stay_eager() {
    let mut pair = Pair::with_budget(64 << 20);
    let sends: Vec<_> = (0..2000)
        .filter_map(|tag| pair.a.send(tag, &[0; 8192]))
        .collect();
    pair.exchange();
    assert!(sends.into_iter().all(|send| pair.a.outcome(send).is_some()));
    assert_eq!(pair.b.status().unexpected_bytes, 2000 * 8192);
}

#[test]
fn past_the_budget_payload_stays_then_sends_wait_and_a_barrier_still_passes() {
    const COUNT: u64 = 5000;
    let mut pair = Pair::with_budget(1 << 20);
    let last = (0..COUNT)
        .map(|tag| pair.a.send(tag, &pattern(1000)))
        .last();
    let last = last.flatten().unwrap();
    pair.exchange();
    let status = pair.b.status();
    assert!(
        (500_000..800_000).contains(&status.unexpected_bytes),
        "{status:?}"
    );
    assert!(
        (2000..COUNT).contains(&status.messages_received),
        "{status:?}"
    );

    let barrier = pair.b.receive(Match::internal(1), 0);
    pair.a.send(Envelope::internal(1), &[]);
    pair.exchange();
    assert!(pair.b.outcome(barrier.0).unwrap().is_ok() && pair.a.outcome(last).is_none());

    for tag in 0..COUNT {
        let mut receive = pair.b.receive(Match::any_tag(), 1000);
        pair.exchange();
        assert_eq!(
            pair.b.outcome(receive.0).unwrap().unwrap().unwrap().tag,
            tag
        );
        assert!(receive.bytes() == pattern(1000));
    }
    assert!(pair.a.outcome(last).unwrap().is_ok());
}
