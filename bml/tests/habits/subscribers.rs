//! A `tracing` subscriber is the application's code, and may do anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use bml::RailState;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::*;

/// Runs a function for each event that is at least this severe.
pub struct OnEvent<F>(pub Level, pub F);

impl<F: Fn(&Event<'_>) + Send + Sync + 'static> Subscriber for OnEvent<F> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= self.0
    }
    fn event(&self, event: &Event<'_>) {
        self.1(event);
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// A pair whose `b` is frozen on shared memory, and has yet to meet its reset.
fn before_a_reset() -> Pair {
    let failing = [NO_PROGRESS_THREAD, ("bml_inject", "sm:reset+500ms")];
    // On a busy machine the reset can come while they connect, before anyone subscribes.
    std::iter::repeat_with(|| Pair::new("sm,tcp", &[], &failing))
        .take(5)
        .find(|pair| pair.b.status(pair.to_a).unwrap().rails[0].state == RailState::Active)
        .expect("no pair connected before its reset")
}

/// `b` meets a failover inside blocking receives, on a thread that has this subscriber.
fn fail_over_under(subscriber: fn(&Pair)) {
    let pair = Arc::new(before_a_reset());
    let warnings = Arc::new(AtomicU32::new(0));
    let (seen, counted) = (Arc::clone(&pair), Arc::clone(&warnings));
    let on_warning = OnEvent(Level::WARN, move |_: &Event<'_>| {
        counted.fetch_add(1, SeqCst);
        subscriber(&seen);
    });
    let heard = Arc::clone(&warnings);
    let worker = std::thread::spawn(move || {
        let _subscribed = tracing::subscriber::set_default(on_warning);
        let (sent, mut buffer) = (pattern(LARGE, 1), vec![0; LARGE]);
        // On a busy machine an earlier failover can come, of which only `a` warns.
        while pair.b.status(pair.to_a).unwrap().failovers == 0 || heard.load(SeqCst) == 0 {
            let mut send = pair.a.isend(pair.to_b, 1, sent.clone());
            pair.b.recv(pair.to_a, 1, &mut buffer).unwrap();
            // The reset may have taken the FIN, which `b` replays only when it is called.
            if !send.wait_timeout(Duration::from_millis(100)) {
                pair.drive_until(|| send.test());
            }
            assert!(buffer == sent && send.wait().0.is_ok());
        }
        pair.b.close().unwrap();
    });
    eventually(|| {
        std::thread::sleep(Duration::from_millis(10));
        worker.is_finished()
    });
    worker.join().unwrap();
    assert!(warnings.load(SeqCst) > 0);
}

#[test]
fn a_subscriber_may_call_the_endpoint() {
    fail_over_under(|pair| drop(pair.b.status(pair.to_a).unwrap()));
}

#[test]
fn a_subscriber_may_wait_for_another_thread_that_does() {
    fail_over_under(|pair| {
        std::thread::scope(|scope| drop(scope.spawn(|| pair.b.send(pair.to_a, 2, b"log"))));
    });
}

#[test]
fn a_subscriber_may_panic() {
    fail_over_under(|_| panic!("on purpose"));
}
