//! A peer that is slow to answer has lost no rail, and nothing says that it has.

use std::time::{Duration, Instant};

use bml::Endpoint;

use crate::rogue::Control;
use crate::{NO_PROGRESS_THREAD, Pair, open};

/// More than a handshake has steps.
const STEPS: u32 = 8;

fn drive_alone(endpoint: &Endpoint, time: Duration) {
    let start = Instant::now();
    endpoint.progress();
    while start.elapsed() < time {
        endpoint.wait_for_activity(
            endpoint.activity(),
            Some(time.saturating_sub(start.elapsed())),
        );
    }
}

fn expect_no_event(pair: &Pair, when: &str) {
    assert_eq!(
        (pair.a.next_event(), pair.b.next_event()),
        (None, None),
        "{when}"
    );
}

fn pause_in_the_handshake(transports: &str, step: u32) {
    let settings = [
        NO_PROGRESS_THREAD,
        ("bml_connect_timeout", "2s"),
        ("bml_suspect_timeout", "1ms"),
    ];
    let pair = Pair::new(open(transports, &settings), open(transports, &settings));
    let send = pair.a.isend(pair.to_b, 1, Vec::new());
    let turn = |step: u32| [&pair.a, &pair.b][step as usize % 2];
    (0..step).for_each(|step| drive_alone(turn(step), Duration::from_millis(3)));
    drive_alone(turn(step), Duration::from_millis(2800));

    let mut receive = pair.b.irecv(pair.to_a, 1, Vec::new());
    pair.drive_until(|| receive.test());
    send.wait().0.unwrap();
    pair.settle();
    expect_no_event(&pair, &format!("{transports}, step {step}"));
    let rails = pair.a.status(pair.to_b).unwrap().rails;
    assert!(rails[1..].iter().all(|rail| rail.bytes_sent == 0));
}

#[test]
fn either_end_may_be_away_past_the_timeout_at_any_step_of_a_handshake() {
    std::thread::scope(|scope| {
        for (transports, step) in
            (0..STEPS).flat_map(|step| [("sm,tcp", step), ("rogue,tcp", step)])
        {
            scope.spawn(move || pause_in_the_handshake(transports, step));
        }
    });
}

#[test]
fn a_connection_that_is_replaced_is_no_failure() {
    let control = Control::default();
    let pair = Pair::new(
        open("rogue", &[NO_PROGRESS_THREAD]),
        control.open("rogue", &[NO_PROGRESS_THREAD]),
    );
    pair.settle();
    control.script().deaf = true;
    let send = pair.a.isend(pair.to_b, 1, &b"unheard"[..]);
    pair.drive_until(|| pair.b.peek(bml::Source::Any, 1).unwrap().is_some());
    send.wait().0.unwrap();
    assert_eq!(pair.a.status(pair.to_b).unwrap().frames_replayed, 1);
    pair.settle();
    expect_no_event(&pair, "after the redial");
}
