//! A frame that breaks the protocol fails the rail that carried it, and nothing else.

use bml::{EventKind, PeerState, Source};
use bml_proto::wire::{Handler, LongHeader, ShortWord};

use crate::counting::measure;
use crate::rogue::Control;
use crate::{NO_PROGRESS_THREAD, Pair, open};

fn numbered(handler: Handler, (seq, ack): (u64, u64), body: &[&[u8]]) -> Vec<u8> {
    let header = LongHeader::new(handler, 0, seq, ack, false);
    [&header.to_bytes()[..], &body.concat()].concat()
}

fn whole(next: (u64, u64), payload: &[u8]) -> Vec<u8> {
    numbered(Handler::Message, next, &[&[0; 8], payload])
}

fn first(next: (u64, u64), len: u64, payload: &[u8]) -> Vec<u8> {
    numbered(
        Handler::First,
        next,
        &[&[0; 24], &len.to_le_bytes(), &[0; 8], payload],
    )
}

/// Each is given the number and acknowledgement that an honest frame would have.
type Forge = fn((u64, u64)) -> Vec<u8>;

const FORGERIES: [(&str, Forge); 14] = [
    ("too short", |_| vec![1]),
    ("kind", |_| vec![0xee; 40]),
    ("too short", |next| numbered(Handler::Rts, next, &[&[0; 9]])),
    ("signal", |_| [&[2, 0xee][..], &[0; 62]].concat()),
    ("acknowledges", |(seq, ack)| whole((seq, ack + 1000), &[])),
    ("acknowledges", |(seq, _)| {
        let header = ShortWord::numbered(seq).with(false, 0, 200);
        [header.0.to_le_bytes(), [0; 8]].concat()
    }),
    ("reorder window", |(seq, ack)| {
        whole((seq + (1 << 30), ack), &[])
    }),
    ("credit", |next| first(next, u64::MAX, b"a start")),
    ("length", |next| first(next, 1, b"more than it said")),
    ("continues no message", |next| {
        numbered(Handler::More, next, &[b"a rest"])
    }),
    ("context", |next| {
        numbered(Handler::Revoke, next, &[&[0; 8]])
    }),
    ("context", |next| {
        numbered(Handler::Rts, next, &[&[3], &[0; 39]])
    }),
    ("list of modules", |next| {
        numbered(Handler::Modules, next, &[&[0xff; 100]])
    }),
    ("frame", |next| whole(next, &vec![0; 300 << 10])),
];

#[test]
fn a_malformed_frame_fails_its_rail_and_nothing_else() {
    for (words, forge) in FORGERIES {
        let control = Control::default();
        let lax = [NO_PROGRESS_THREAD, ("btl_tcp_max_send_size", "1M")];
        let pair = Pair::new(
            control.open("rogue,tcp", &lax),
            open("rogue,tcp", &[NO_PROGRESS_THREAD]),
        );
        pair.settle();
        let bystander = open("rogue", &[]);
        bystander
            .send(bystander.add_peer(&pair.b.card()).unwrap(), 1, &[])
            .unwrap();
        let mut greeting = pair.b.irecv(Source::Any, 1, Vec::new());
        pair.drive_until(|| greeting.test());
        let other = greeting.wait().0.unwrap().peer;

        let next = control.script().next;
        control.script().forged = Some(forge(next));
        let mut event = None;
        let allocated = measure(|| {
            pair.drive_until(|| {
                event = pair.b.next_event();
                event.is_some()
            });
        });
        assert!(allocated.largest <= 4 << 20, "{words}: {allocated:?}");
        let event = event.unwrap();
        assert_eq!(
            (event.kind, event.peer),
            (EventKind::Failover, pair.to_a),
            "{event}"
        );
        assert_eq!(event.from.as_deref(), Some("rogue:0"));
        assert!(event.cause.contains(words), "{words}: {event}");

        pair.carry(b"the channel goes on");
        pair.carry(&vec![3; 500_000]);
        pair.settle();
        assert_eq!(pair.b.peek(pair.to_a, bml::Match::any_tag()).unwrap(), None);
        assert_eq!(pair.b.status(pair.to_a).unwrap().rails[1].last_fault, None);
        let untouched = pair.b.status(other).unwrap();
        assert_eq!(
            (untouched.state, &untouched.rails[0].last_fault),
            (PeerState::Connected, &None)
        );
        drop(pair);
    }
}

#[test]
fn no_secret_crosses_a_rail() {
    let controls = [Control::default(), Control::default()];
    let pair = Pair::new(
        controls[0].open("rogue", &[]),
        controls[1].open("rogue", &[]),
    );
    pair.settle();
    let sent = controls
        .map(|control| control.script().sent.clone())
        .concat();
    let crossed = |bytes: &[u8]| sent.windows(bytes.len()).any(|window| window == bytes);
    assert!(crossed(b"hello"));
    for card in [pair.a.card(), pair.b.card()] {
        assert!(!card.to_bytes()[1..17].chunks(8).any(crossed));
    }
}
