//! Sends that have returned arrive, although the sender never calls again.

use crate::{Pair, TIMEOUT, open};

fn burst(transport: &str, threaded: &str, connected: bool) {
    let sender = open(transport, &[("bml_progress_thread", threaded)]);
    let pair = Pair::new(sender, open(transport, &[]));
    if connected {
        pair.settle();
    }
    // A long burst waits for room on the way, which a short one must not rely on.
    for count in [3, 1, 2, 50, 3000] {
        for number in 0..count {
            pair.a
                .send(pair.to_b, number, &number.to_le_bytes())
                .unwrap();
        }
        for number in 0..count {
            let mut buffer = [0; 8];
            let outcome =
                pair.b
                    .recv_timeout(pair.to_a, bml::Match::any_tag(), &mut buffer, TIMEOUT);
            outcome.unwrap_or_else(|error| panic!("{transport}, {number} of {count}: {error}"));
            assert_eq!(u64::from_le_bytes(buffer), number);
        }
    }
}

#[test]
fn with_the_progress_thread() {
    for transport in ["tcp", "sm"] {
        burst(transport, "true", true);
        burst(transport, "true", false);
    }
}

#[test]
fn without_the_progress_thread() {
    for transport in ["tcp", "sm"] {
        burst(transport, "false", true);
        burst(transport, "false", false);
    }
}
