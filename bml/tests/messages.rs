//! The message API between endpoints in one process, over each transport that needs no device.

use std::time::Duration;

use bml::{Endpoint, Envelope, ErrorKind, Match, Params, Peer, Source};

const TIMEOUT: Duration = Duration::from_secs(60);

fn open(settings: &[(&str, &str)]) -> Endpoint {
    let builder = Params::builder().isolated().set("btl_tcp_if_include", "lo");
    let params = settings
        .iter()
        .fold(builder, |builder, (name, value)| builder.set(*name, value));
    Endpoint::with_params(&params.load().unwrap()).unwrap()
}

struct Pair {
    a: Endpoint,
    b: Endpoint,
    to_b: Peer,
    to_a: Peer,
}

fn pair(settings: &[(&str, &str)]) -> Pair {
    let (a, b) = (open(settings), open(settings));
    let (to_b, to_a) = (
        a.add_peer(&b.card()).unwrap(),
        b.add_peer(&a.card()).unwrap(),
    );
    Pair { a, b, to_b, to_a }
}

fn on_each_transport(test: impl Fn(&Pair)) {
    for transport in ["tcp", "sm"] {
        let pair = pair(&[("btl", transport)]);
        test(&pair);
        let rails = pair.a.status(pair.to_b).unwrap().rails;
        assert!(rails.iter().all(|rail| rail.component == transport));
        pair.a.close().unwrap();
        pair.b.close().unwrap();
    }
}

fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn wait_until(endpoint: &Endpoint, mut done: impl FnMut() -> bool) {
    loop {
        let seen = endpoint.activity();
        if done() {
            return;
        }
        assert!(endpoint.wait_for_activity(seen, Some(TIMEOUT)));
    }
}

#[test]
fn every_length_arrives_whole_and_in_order_whoever_is_first() {
    let powers = (0..=22).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let lengths: Vec<usize> = powers.collect();
    on_each_transport(|Pair { a, b, to_b, to_a }| {
        for receiver_first in [false, true] {
            let post = || {
                lengths
                    .iter()
                    .map(|len| b.irecv(*to_a, 1, vec![0; *len]))
                    .collect::<Vec<_>>()
            };
            let early = receiver_first.then(post);
            let sends: Vec<_> = lengths
                .iter()
                .map(|len| a.isend(*to_b, 1, pattern(*len, *len as u64)))
                .collect();
            for (receive, len) in early.unwrap_or_else(post).into_iter().zip(&lengths) {
                let (message, bytes) = receive.wait();
                assert_eq!(message.unwrap().len, *len as u64);
                assert!(bytes == pattern(*len, *len as u64), "{len} bytes");
            }
            sends.into_iter().for_each(|send| send.wait().0.unwrap());
        }
        a.flush().unwrap();
    });
}

/// Bursts this long bias the lock, so receives can take their messages straight from shared memory.
/// The longest leaves more unacknowledged than one header can count.
#[test]
fn bursts_both_ways_arrive_whatever_the_room_and_the_match() {
    on_each_transport(|Pair { a, b, to_b, to_a }| {
        let ends = [(a, *to_b), (b, *to_a)];
        for burst in [100, 1, 300, 100u64] {
            let len_of = |tag: u64| [8, 0, 8, 7, 9, 8, 104, 105][tag as usize % 8];
            for ((endpoint, peer), tag) in (0..burst).flat_map(|tag| ends.map(|end| (end, tag))) {
                (endpoint.send(peer, tag, &pattern(len_of(tag), tag))).unwrap();
            }
            for ((endpoint, peer), tag) in (0..burst).flat_map(|tag| ends.map(|end| (end, tag))) {
                let (len, room) = (len_of(tag), [200, 8, 7][tag as usize % 3]);
                let wanted = match tag % 5 {
                    0 => Match::any_tag(),
                    _ => Match::tag(tag),
                };
                let mut buffer = [0xee; 200];
                let result = endpoint.recv_timeout(peer, wanted, &mut buffer[..room], TIMEOUT);
                assert_eq!(result.is_err(), len > room);
                let message = result.unwrap_or_else(|error| error.message().unwrap());
                assert_eq!((message.tag, message.len), (tag, len as u64));
                let (written, rest) = buffer.split_at(len.min(room));
                assert_eq!(written, &pattern(len, tag)[..written.len()]);
                assert!(rest.iter().all(|byte| *byte == 0xee));
            }
        }
    });
}

#[test]
fn tags_masks_data_and_the_untagged_space() {
    on_each_transport(|Pair { a, b, to_b, to_a }| {
        a.send(*to_b, Envelope::untagged(), b"plain").unwrap();
        a.send(*to_b, Envelope::tagged(0x15).with_data(9), b"first")
            .unwrap();
        a.send(*to_b, 0x25, b"second").unwrap();
        a.send(*to_b, 0, b"zero").unwrap();
        let mut buffer = [0; 8];
        assert_eq!(b.recv(*to_a, 0, &mut buffer).unwrap().len, 4);
        let message = b
            .recv(Source::Any, Match::masked(0x05, 0xF0), &mut buffer)
            .unwrap();
        assert_eq!(
            (message.peer, message.tag, message.data),
            (*to_a, 0x15, Some(9))
        );
        let message = b.recv(*to_a, Match::any_tag(), &mut buffer).unwrap();
        assert_eq!((message.tag, message.data), (0x25, None));
        b.recv(*to_a, Match::untagged(), &mut buffer).unwrap();
        assert_eq!(&buffer[..5], b"plain");
    });
}

#[test]
fn truncation_keeps_the_start_and_reports_the_true_length() {
    on_each_transport(|Pair { a, b, to_b, to_a }| {
        for (len, room) in [
            (100, 10),
            (60_000, 40_000),
            (3 << 20, 1 << 20),
            (1 << 20, 0),
        ] {
            let send = a.isend(*to_b, 1, pattern(len, 1));
            let mut buffer = vec![0; room];
            let error = b.recv(*to_a, 1, &mut buffer).unwrap_err();
            assert_eq!(
                (error.kind(), error.message().unwrap().len),
                (ErrorKind::Truncated, len as u64)
            );
            assert!(buffer == pattern(len, 1)[..room]);
            send.wait().0.unwrap();
        }
    });
}

#[test]
fn peek_claim_discard_cancel_and_time_out() {
    on_each_transport(|Pair { a, b, to_b, to_a }| {
        let mut cancelled = b.irecv(*to_a, 1, vec![0; 8]);
        assert!(cancelled.cancel());
        assert_eq!(cancelled.wait().0.unwrap_err().kind(), ErrorKind::Cancelled);
        let error = b
            .recv_timeout(Source::Any, 1, &mut [], Duration::from_millis(5))
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);

        let sends = [1 << 20, 2 << 20, 3].map(|len| a.isend(*to_b, 1, pattern(len, 2)));
        let claim = || {
            wait_until(b, || b.peek(*to_a, 1).unwrap().is_some());
            b.claim(*to_a, 1).unwrap().unwrap()
        };
        let (first, second) = (claim(), claim());
        assert_eq!(
            (first.message().len, second.message().len),
            (1 << 20, 2 << 20)
        );
        assert_eq!(b.recv(*to_a, 1, &mut [0; 3]).unwrap().len, 3);
        b.discard(second);
        assert!(b.irecv_claimed(first, vec![0; 1 << 20]).wait().1 == pattern(1 << 20, 2));
        sends.into_iter().for_each(|send| send.wait().0.unwrap());
    });
}

#[test]
fn an_endpoint_sends_to_itself() {
    let endpoint = open(&[("btl", "self"), ("bml_unexpected_limit", "128k")]);
    let own = endpoint.add_peer(&endpoint.card()).unwrap();
    assert_eq!(endpoint.add_peer(&endpoint.card()).unwrap(), own);
    endpoint.send(own, 1, b"small").unwrap();
    let mut large = endpoint.isend(own, 1, pattern(1 << 20, 3));
    assert!(
        !large.test(),
        "it is beyond the budget, so it waits for its receive"
    );
    assert_eq!(endpoint.recv(own, 1, &mut [0; 8]).unwrap().len, 5);
    assert!(endpoint.irecv(own, 1, vec![0; 1 << 20]).wait().1 == pattern(1 << 20, 3));
    large.wait().0.unwrap();
    endpoint.close().unwrap();
}

#[test]
fn a_peer_that_was_never_added_can_be_answered_and_keeps_its_handle() {
    for transport in ["tcp", "sm"] {
        let (a, b) = (open(&[("btl", transport)]), open(&[("btl", transport)]));
        let to_b = a.add_peer(&b.card()).unwrap();
        a.send(to_b, 1, b"knock").unwrap();
        let stranger = b.recv(Source::Any, 1, &mut [0; 8]).unwrap().peer;
        b.send(stranger, 2, b"come in").unwrap();
        assert_eq!(a.recv(to_b, 2, &mut [0; 8]).unwrap().len, 7);
        assert_eq!(b.add_peer(&a.card()).unwrap(), stranger);
    }
}

#[test]
fn a_matched_message_passes_those_that_spent_the_budget() {
    let Pair { a, b, to_b, to_a } = &pair(&[("btl", "tcp"), ("bml_unexpected_limit", "128k")]);
    let unwanted: Vec<_> = (0..100)
        .map(|seed| a.isend(*to_b, 1, pattern(10_000, seed)))
        .collect();
    let wanted = a.isend(*to_b, 2, pattern(10_000, 100));
    assert!(b.irecv(*to_a, 2, vec![0; 10_000]).wait().1 == pattern(10_000, 100));
    assert_eq!(b.status(*to_a).unwrap().unexpected_bytes, 130_000);
    for seed in 0..100 {
        assert!(b.irecv(*to_a, 1, vec![0; 10_000]).wait().1 == pattern(10_000, seed));
    }
    unwanted
        .into_iter()
        .chain([wanted])
        .for_each(|send| send.wait().0.unwrap());
}

#[test]
fn sends_wait_at_the_limit_of_messages_and_go_on_as_they_are_received() {
    let Pair { a, b, to_b, to_a } = &pair(&[("btl", "sm"), ("bml_unexpected_messages", "1024")]);
    let mut sends: Vec<_> = (0..1025).map(|tag| a.isend(*to_b, tag, &b""[..])).collect();
    wait_until(b, || b.peek(*to_a, 1023).unwrap().is_some());
    assert!(!sends[1024].wait_timeout(Duration::from_millis(100)));
    b.recv(*to_a, 0, &mut []).unwrap();
    b.recv(*to_a, 1024, &mut []).unwrap();
}

#[test]
fn a_removed_peer_says_so_and_can_be_added_again() {
    on_each_transport(|Pair { a, b, to_b, to_a }| {
        for round in 0..20 {
            assert_eq!(a.add_peer(&b.card()).unwrap(), *to_b);
            a.send(*to_b, round, b"there").unwrap();
            b.recv(Source::Any, round, &mut [0; 8]).unwrap();
            let waiting = b.irecv(*to_a, 99, vec![]);
            a.remove_peer(*to_b).unwrap();
            assert_eq!(waiting.wait().0.unwrap_err().kind(), ErrorKind::PeerClosed);
            assert_eq!(
                a.send(*to_b, 1, b"").unwrap_err().kind(),
                ErrorKind::PeerClosed
            );
        }
    });
}

#[test]
fn dropped_and_forgotten_requests_do_no_harm() {
    on_each_transport(|Pair { a, b, to_b, to_a }| {
        drop(b.irecv(*to_a, 1, vec![0; 1 << 20]));
        drop(a.isend(*to_b, 1, pattern(1 << 20, 4)));
        std::mem::forget(a.isend(*to_b, 1, pattern(1 << 20, 5)));
        for seed in [4, 5] {
            assert!(b.irecv(*to_a, 1, vec![0; 1 << 20]).wait().1 == pattern(1 << 20, seed));
        }
    });
}

#[test]
fn allocated_memory_is_read_in_place_on_one_host() {
    let Pair { a, b, to_b, to_a } = &pair(&[("btl", "sm")]);
    let mut memory = a.alloc_mem(4 << 20).unwrap();
    for seed in 0..3 {
        memory.copy_from_slice(&pattern(4 << 20, seed));
        let send = a.isend(*to_b, 1, bml::Part::new(memory, 4096..usize::MAX));
        assert!(
            b.irecv(*to_a, 1, vec![0; (4 << 20) - 4096]).wait().1 == pattern(4 << 20, seed)[4096..]
        );
        memory = send.wait().1.into_inner();
    }
    let read = 3 * ((4 << 20) - 4096);
    assert_eq!(b.status(*to_a).unwrap().rails[0].bytes_read, read);
    assert_eq!(a.status(*to_b).unwrap().rails[0].bytes_sent, read);
}

#[test]
fn threads_share_one_handle_while_one_of_them_is_blocked() {
    for threaded in ["true", "false"] {
        let Pair { a, b, to_b, to_a } =
            &pair(&[("btl", "sm,tcp"), ("bml_progress_thread", threaded)]);
        std::thread::scope(|scope| {
            let blocked = [a, b].map(|end| {
                scope.spawn(move || end.recv(Source::Any, 99, &mut [0; 1]).unwrap().len)
            });
            let workers = (0..3).flat_map(|tag| {
                let ping = scope.spawn(move || {
                    for round in 0..200 {
                        let sent = pattern([8, 5000, 200_000][round % 3], tag);
                        a.send(*to_b, tag, &sent).unwrap();
                        assert!(a.irecv(*to_b, tag, vec![0; sent.len()]).wait().1 == sent);
                    }
                });
                let pong = scope.spawn(move || {
                    let mut buffer = vec![0; 200_000];
                    for _ in 0..200 {
                        let len = b.recv(*to_a, tag, &mut buffer).unwrap().len as usize;
                        b.send(*to_a, tag, &buffer[..len]).unwrap();
                    }
                });
                [ping, pong]
            });
            workers
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|worker| worker.join().unwrap());
            a.send(*to_b, 99, b"x").unwrap();
            b.send(*to_a, 99, b"x").unwrap();
            assert_eq!(blocked.map(|thread| thread.join().unwrap()), [1, 1]);
            scope.spawn(|| a.close().unwrap());
            b.close().unwrap();
        });
    }
}

#[test]
fn closing_ends_a_receive_on_another_thread() {
    let endpoint = open(&[("btl", "tcp")]);
    std::thread::scope(|scope| {
        let blocked = scope.spawn(|| endpoint.recv(Source::Any, 1, &mut []).unwrap_err().kind());
        std::thread::sleep(Duration::from_millis(20));
        endpoint.close().unwrap();
        assert_eq!(blocked.join().unwrap(), ErrorKind::Closed);
    });
}

#[test]
fn traffic_leaves_a_failed_transport_and_returns() {
    for fault in ["stall", "reset"] {
        let a = open(&[("btl", "sm,tcp"), ("bml_peer_timeout", "60s")]);
        let b = open(&[
            ("btl", "sm,tcp"),
            ("bml_inject", &format!("sm:{fault}+1s..2s")),
        ]);
        let (to_b, to_a) = (
            a.add_peer(&b.card()).unwrap(),
            b.add_peer(&a.card()).unwrap(),
        );
        let mut kinds = Vec::new();
        for round in 0.. {
            let len = [8, 30_000, 300_000][round as usize % 3];
            let sends = [0, 1].map(|_| a.isend(to_b, round, pattern(len, round)));
            for send in sends {
                let (message, bytes) = b.irecv(to_a, Match::any_tag(), vec![0; len]).wait();
                assert!(message.unwrap().tag == round && bytes == pattern(len, round));
                send.wait().0.unwrap();
            }
            kinds.extend(std::iter::from_fn(|| a.next_event()).map(|event| (event.kind, event.to)));
            if kinds
                .iter()
                .any(|(kind, _)| *kind == bml::EventKind::Failback)
            {
                break;
            }
            assert!(a.opened().elapsed() < TIMEOUT, "{kinds:?}");
        }
        assert_eq!(
            kinds[0],
            (bml::EventKind::Failover, Some("tcp:lo".to_owned()))
        );
        assert!(
            a.status(to_b)
                .unwrap()
                .rails
                .iter()
                .all(|rail| rail.bytes_sent > 0)
        );
    }
}

#[test]
fn sends_can_be_tried_and_confirmed_without_blocking() {
    on_each_transport(|Pair { a, b, to_b, .. }| {
        let large = pattern(1 << 20, 1);
        assert!(!a.try_send(*to_b, 1, b"no rail is up yet"));
        a.send(*to_b, 2, b"first").unwrap();
        a.flush_peer(*to_b).unwrap();
        assert!(!a.try_send(*to_b, 3, &large));
        assert!(a.try_send(*to_b, 4, b"second"));

        let _unreceived = a.isend(*to_b, 5, large);
        let mut asked = a.begin_confirm(*to_b).unwrap();
        let foreign = b.poll_confirm(&mut asked).unwrap().unwrap_err();
        assert_eq!(foreign.kind(), ErrorKind::InvalidArgument);
        while a.poll_confirm(&mut asked).transpose().unwrap().is_none() {
            a.progress();
        }
        let waiting = || b.claim(Source::Any, Match::any_tag()).unwrap();
        let claims: Vec<_> = std::iter::from_fn(waiting).collect();
        let tags = claims.iter().map(|claim| claim.message().tag);
        assert_eq!(tags.collect::<Vec<_>>(), [2, 4, 5]);
        claims.into_iter().for_each(|claim| b.discard(claim));
    });
}
