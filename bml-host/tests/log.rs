//! A process of its own, since `tracing` remembers for good what it first learnt of a call site.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

static HEARD: AtomicU32 = AtomicU32::new(0);

struct Counter;

impl Subscriber for Counter {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn event(&self, _: &Event<'_>) {
        HEARD.fetch_add(1, SeqCst);
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn one_threads_subscriber_hears_a_line_that_another_thread_logged_first() {
    let warn = || bml_host::log!(WARN, "a rail failed");
    let _subscribed = tracing::subscriber::set_default(Counter);
    std::thread::spawn(warn).join().unwrap();
    warn();
    assert_eq!(HEARD.load(SeqCst), 1);
}
