//! Several parts of a program watch one endpoint.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use bml::EventKind;
use tracing::Level;
use tracing::field::Field;

use crate::subscribers::OnEvent;
use crate::*;

type Fields = BTreeMap<&'static str, String>;

fn fields_of(event: &tracing::Event<'_>) -> Fields {
    let mut fields = Fields::new();
    event.record(&mut |field: &Field, value: &dyn Debug| {
        fields.insert(field.name(), format!("{value:?}").replace('"', ""));
    });
    fields
}

#[test]
fn a_subscriber_gets_a_failover_as_fields() {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&lines);
    let keep = move |event: &tracing::Event<'_>| kept.lock().unwrap().push(fields_of(event));
    let _subscribed = tracing::subscriber::set_default(OnEvent(Level::INFO, keep));
    let failing = [NO_PROGRESS_THREAD, ("bml_inject", "sm:reset+500ms")];
    let pair = Pair::new("sm,tcp", &[], &failing);
    pair.drive_until(|| pair.b.status(pair.to_a).unwrap().failovers > 0);

    let event =
        std::iter::from_fn(|| pair.b.next_event()).find(|it| it.kind == EventKind::Failover);
    let (event, lines) = (event.unwrap(), lines.lock().unwrap().clone());
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(event.host.as_deref(), Some(host.trim()));
    let is_failover = |it: &&Fields| it.get("kind").is_some_and(|kind| kind == "failover");
    // This thread drives both ends, so it has the other's lines too.
    let mut failovers = lines.iter().filter(is_failover);
    let line = failovers.find(|it| it["cause"] == event.cause).unwrap();
    assert_eq!(line["peer"], pair.to_a.index().to_string());
    assert_eq!(line["host"], host.trim());
    assert_eq!(line["rail"], "sm:memory");
    assert!(line["message"].contains("traffic moved to tcp:lo"));
}

#[test]
fn each_reader_gets_every_event_and_is_told_of_the_close() {
    let pair = Pair::new("tcp", &[], &[]);
    let [mut polled, mut blocked, mut awaited] = [(); 3].map(|()| pair.b.event_reader().unwrap());
    assert_eq!(
        blocked.next_within(Duration::from_millis(10)).unwrap(),
        None
    );
    std::thread::scope(|scope| {
        let (seen, has_seen) = std::sync::mpsc::channel();
        let also_seen = seen.clone();
        scope.spawn(move || {
            seen.send(blocked.next_within(TIMEOUT).unwrap().unwrap())
                .unwrap();
            assert_eq!(kind(blocked.next_within(TIMEOUT)), Some(ErrorKind::Closed));
        });
        scope.spawn(move || {
            also_seen
                .send(block_on(awaited.next_async()).unwrap())
                .unwrap();
            assert_eq!(
                kind(block_on(awaited.next_async())),
                Some(ErrorKind::Closed)
            );
        });
        pair.a.close().unwrap();
        let event = has_seen.recv_timeout(TIMEOUT).unwrap();
        assert_eq!((event.kind, event.peer), (EventKind::PeerClosed, pair.to_a));
        assert_eq!(has_seen.recv_timeout(TIMEOUT).as_ref(), Ok(&event));
        assert_eq!(pair.b.next_event().as_ref(), Some(&event));
        assert_eq!([polled.try_next(), polled.try_next()], [Some(event), None]);
        pair.b.close().unwrap();
    });
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(future)
}
