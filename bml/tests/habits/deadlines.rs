//! The calls that return on time although the peer is frozen.

use bml::ErrorKind;

use crate::*;

const SOON: Duration = Duration::from_millis(50);
const LATE: Option<ErrorKind> = Some(ErrorKind::TimedOut);

#[test]
fn a_receive_leaves_a_frozen_senders_message_for_the_next() {
    let pair = Pair::new("tcp", &[NO_PROGRESS_THREAD, HASTY], &[HASTY]);
    let mut send = pair.a.isend(pair.to_b, 1, pattern(LARGE, 1));
    pair.arrived(1);
    let mut buffers = [(); 3].map(|()| vec![0; LARGE]);
    for buffer in &mut buffers {
        assert_eq!(kind(pair.b.recv_within(pair.to_a, 1, buffer, SOON)), LATE);
        buffer.fill(0);
    }
    assert!(pair.next() == (1, pattern(LARGE, 1)));
    pair.drive_until(|| send.test());
    send.wait().0.unwrap();
    assert!(buffers.concat().iter().all(|byte| *byte == 0));
}

#[test]
fn deadlines_far_shorter_than_a_transfer_still_get_it_through() {
    on_each_transport(|transport| {
        let pair = Pair::new(transport, &[], &[]);
        let len = 64 << 20;
        let send = pair.a.isend(pair.to_b, 1, pattern(len, 1));
        pair.arrived(1);
        let mut buffer = vec![0; len];
        eventually(|| {
            pair.b
                .recv_within(pair.to_a, 1, &mut buffer, Duration::ZERO)
                .is_ok()
        });
        assert!(buffer == pattern(len, 1));
        send.wait().0.unwrap();
    });
}

#[test]
fn a_send_that_times_out_is_never_received() {
    on_each_transport(|transport| {
        let pair = Pair::new(transport, &[HASTY], &[NO_PROGRESS_THREAD, HASTY]);
        // It meets the first offer, once `b` runs, and must then wait again.
        let mut posted = pair.b.irecv(pair.to_a, 1, vec![0; LARGE]);
        for tag in [1, 2, 1] {
            assert_eq!(
                kind(pair.a.send_within(pair.to_b, tag, &vec![9; LARGE], SOON)),
                LATE
            );
        }
        pair.a.send(pair.to_b, 1, b"retried").unwrap();
        pair.a.send(pair.to_b, 3, b"last").unwrap();
        pair.drive_until(|| posted.test());
        let (message, bytes) = posted.wait();
        assert_eq!(&bytes[..message.unwrap().len as usize], b"retried");
        assert_eq!(pair.next(), (3, b"last".to_vec()));
        pair.drive_until(|| pair.a.flush_within(Duration::ZERO).is_ok());
    });
}

#[test]
fn a_send_that_has_begun_goes_on_from_a_copy() {
    let pair = Pair::new("tcp", &[HASTY], &[NO_PROGRESS_THREAD, HASTY]);
    let len = 64 << 20;
    let mut posted = pair.b.irecv(pair.to_a, 1, vec![0; len]);
    let mut bytes = pattern(len, 1);
    std::thread::scope(|scope| {
        scope.spawn(|| pair.arrived(1));
        pair.a
            .send_within(pair.to_b, 1, &bytes, Duration::from_secs(2))
            .unwrap();
    });
    bytes.fill(0);
    assert_eq!(kind(pair.a.flush_peer_within(pair.to_b, SOON)), LATE);
    pair.drive_until(|| posted.test());
    assert!(posted.wait().1 == pattern(len, 1));
    pair.drive_until(|| pair.a.flush_within(Duration::ZERO).is_ok());
}

#[test]
fn a_send_to_oneself_is_withdrawn_too() {
    let alone = open("sm", &[("bml_unexpected_budget", "8M")]);
    let own = alone.add_peer(&alone.card()).unwrap();
    assert_eq!(
        kind(alone.send_within(own, 1, &vec![0; 16 << 20], SOON)),
        LATE
    );
    assert_eq!(alone.peek(own, 1).unwrap(), None);
}

#[test]
fn a_receive_whose_message_is_withdrawn_keeps_its_place() {
    let pair = Pair::new("sm", &[HASTY], &[NO_PROGRESS_THREAD, HASTY]);
    let mut older = pair.b.irecv(pair.to_a, 5, vec![0; 8]);
    let mut newer = pair.b.irecv(pair.to_a, Match::any_tag(), vec![0; LARGE]);
    assert_eq!(
        kind(pair.a.send_within(pair.to_b, 7, &vec![0; LARGE], SOON)),
        LATE
    );
    for tag in [5, 7] {
        pair.a.send(pair.to_b, tag, &[]).unwrap();
    }
    pair.drive_until(|| older.test() && newer.test());
    assert_eq!([older, newer].map(|it| it.wait().0.unwrap().tag), [5, 7]);
}

#[test]
fn closing_does_not_wait_for_a_message_that_was_given_up() {
    let pair = Pair::new("tcp", &[NO_PROGRESS_THREAD, HASTY], &[]);
    let _send = pair.a.isend(pair.to_b, 1, vec![0; LARGE]);
    pair.arrived(1);
    assert_eq!(
        kind(pair.b.recv_within(pair.to_a, 1, &mut vec![0; LARGE], SOON)),
        LATE
    );
    let start = Instant::now();
    pair.b.close().unwrap();
    assert!(start.elapsed() < TIMEOUT);
}

#[test]
fn receives_with_no_time_at_all_still_notice_a_death() {
    let alone = open("sm", &[]);
    let gone = alone.add_peer(&open("sm", &[]).card()).unwrap();
    eventually(|| {
        std::thread::sleep(SOON);
        kind(alone.recv_within(gone, 1, &mut [], Duration::ZERO)) == Some(ErrorKind::PeerFailed)
    });
}
