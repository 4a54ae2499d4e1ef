use zerocopy::IntoBytes;

use super::*;
use crate::message::Envelope;
use crate::region::{AtomicOp, Datatype, Location, Refusal, Update};
use crate::space::ContextKey;

#[track_caller]
fn assert_hex(bytes: &[u8], expected: &str) {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, expected.replace(' ', ""));
}

#[track_caller]
fn golden<'a>(bytes: &'a [u8], expected: &str) -> Frame<'a> {
    assert_hex(bytes, expected);
    Frame::parse(bytes).unwrap()
}

fn body(handler: Handler, body: &[u8]) -> Result<Body<'_>, Malformed> {
    let context = 0;
    Body::parse(Packet {
        handler,
        context,
        body,
    })
}

#[test]
fn both_headers_keep_their_bytes() {
    let header = LongHeader::new(Handler::More, 2, 0x11_0000_0001, 0x22_0000_0003, true);
    let long = [&header.to_bytes()[..], b"a"].concat();
    let mut expected = Numbered {
        seq: 0x11_0000_0001,
        ack: Ack::Low(0x22_0000_0003),
        ack_now: true,
        packet: Packet {
            handler: Handler::More,
            context: 2,
            body: b"a",
        },
    };
    let parsed = golden(&long, "01011122 01000000 03000000 03000200 61");
    assert_eq!(parsed, Frame::Numbered(expected));

    let word = ShortWord::numbered(0x11_0000_0000).next().with(true, 2, 9);
    let short = [&word.0.to_le_bytes()[..], b"a"].concat();
    (expected.ack, expected.ack_now) = (Ack::Step(9), false);
    expected.packet.handler = Handler::MessageWithData;
    assert_eq!(
        golden(&short, "81020911 01000000 61"),
        Frame::Numbered(expected)
    );
    assert_eq!(
        (word.has_data(), word.context(), word.ack_step()),
        (true, 2, 9)
    );
}

#[test]
fn the_other_frames_keep_their_bytes() {
    let status = Status {
        ack: 3,
        grant: Credit {
            bytes: 4,
            messages: 5,
        },
        signal: Signal::Pong { probe: 2, heard: 1 },
        view: View {
            version: 6,
            bypassed: 7,
            degraded: 8,
            longer: 10,
            lossy: 11,
        },
        peers: 9,
    };
    let hex = "02030900 01000000 02000000 0300000000000000 0400000000000000 0500000000000000 \
               06000000 0700 0800 0a00 0b00";
    assert_eq!(golden(&status.to_bytes(), hex), Frame::Status(status));
    let (number, heard, padding) = (1, 2, [3, 4]);
    let reply = Signal::EchoReply {
        number,
        heard,
        padding: 5,
    };
    for signal in [Signal::EchoRequest { number, padding }, reply] {
        let status = Status { signal, ..status };
        assert_eq!(Frame::parse(&status.to_bytes()), Ok(Frame::Status(status)));
    }

    let cts = Cts {
        ticket: 2,
        rts: 3,
        offset: 4,
        len: 1,
    };
    let hex = "03000000 01000000 0200000000000000 0300000000000000 0400000000000000";
    assert_eq!(golden(&cts.to_bytes(), hex), Frame::Cts(cts));

    let data = Data {
        ticket: 3,
        offset: 1,
        len: 2,
    };
    let hex = "04000000 01000000 02000000 00000000 0300000000000000";
    assert_eq!(golden(&data.to_bytes(), hex), Frame::Data(data, &[]));
}

#[test]
fn bodies_come_back_as_they_were_built() {
    let envelope = Envelope::tagged(4).with_data(5);
    let words = [4_u64, 5].map(u64::to_le_bytes).concat();
    assert_eq!(
        body(Handler::MessageWithData, &words),
        Ok(Body::Message(envelope, &[]))
    );
    let tagged = Body::Message(Envelope::tagged(4), &words[8..]);
    assert_eq!(body(Handler::Message, &words), Ok(tagged));

    let keys = [Key {
        module: 7,
        base: 8.into(),
        len: 6.into(),
        key: [9; 32],
    }];
    let rts = [
        LongMessage::new(&envelope, 6, 3).as_bytes(),
        keys.as_bytes(),
    ]
    .concat();
    let expected = Body::Rts {
        envelope,
        len: 6,
        revision: 3,
        keys: &keys,
    };
    assert_eq!(body(Handler::Rts, &rts), Ok(expected));
    assert_eq!(
        body(Handler::Rts, &rts[..rts.len() - 1]),
        Err(Malformed::Length)
    );
    assert_eq!(body(Handler::First, &rts), Err(Malformed::Length));
    assert_eq!(body(Handler::Goodbye, &[0]), Err(Malformed::Length));
}

fn request(verb: Verb, len: u64, start: u32) -> Request {
    let (key, offset) = (0x0102.into(), 3);
    let at = Location { key, offset };
    Request {
        verb,
        at,
        len,
        start,
    }
}

fn atomic(op: AtomicOp, datatype: Datatype, fetches: bool) -> Verb {
    Verb::Atomic(Update::new(op, datatype).unwrap(), fetches)
}

#[test]
fn one_sided_bodies_keep_their_bytes() {
    let range = "0201000000000000 0300000000000000 0400000000000000 05000000";
    for (verb, hex) in [
        (Verb::Put, "00000000"),
        (Verb::Get, "01000001"),
        (
            atomic(AtomicOp::CompareSwap, Datatype::I64, true),
            "02020301",
        ),
        (
            atomic(AtomicOp::LogicalXor, Datatype::F64, false),
            "020c0500",
        ),
        (Verb::Notice, "03000000"),
    ] {
        assert_hex(&request(verb, 4, 5).to_bytes(), &format!("{range} {hex}"));
    }
    for (refusal, hex) in [
        (None, "00"),
        (Some(Refusal::UnknownKey), "01"),
        (Some(Refusal::OutOfRange), "02"),
        (Some(Refusal::Misaligned), "03"),
        (Some(Refusal::Denied), "04"),
        (Some(Refusal::Revoked), "05"),
        (Some(Refusal::Overrun), "06"),
    ] {
        let reply = Reply {
            request: 1,
            refusal,
            revision: 2,
        };
        assert_hex(
            &reply.to_bytes(),
            &format!("0100000000000000 02000000 {hex}000000"),
        );
    }
    let handlers = [
        Handler::Access,
        Handler::LongAccess,
        Handler::Reply,
        Handler::Grant,
    ];
    assert_eq!(handlers.map(|it| it as u8), [11, 12, 13, 14]);
}

#[test]
fn one_sided_bodies_come_back_as_they_were_built() {
    let keys = [Key {
        module: 7,
        base: 8.into(),
        len: 6.into(),
        key: [9; 32],
    }];
    let updates =
        (AtomicOp::ALL.iter()).flat_map(|op| Datatype::ALL.map(|it| Update::new(*op, it)));
    let atomics =
        (updates.flatten()).flat_map(|it| [true, false].map(|fetches| Verb::Atomic(it, fetches)));
    for verb in atomics.chain([Verb::Put, Verb::Get, Verb::Notice]) {
        let request = request(verb, u64::MAX, u32::MAX);
        let bytes = [&request.to_bytes(), keys.as_bytes()].concat();
        let short = OneSided::Access(request, keys.as_bytes());
        assert_eq!(body(Handler::Access, &bytes), Ok(Body::OneSided(short)));
        let long = match verb {
            Verb::Put | Verb::Get => Ok(Body::OneSided(OneSided::LongAccess(request, &keys))),
            _ => Err(Malformed::Verb),
        };
        assert_eq!(body(Handler::LongAccess, &bytes), long);
    }
    for refusal in Refusal::ALL.map(Some).into_iter().chain([None]) {
        let reply = Reply {
            request: u64::MAX,
            refusal,
            revision: 2,
        };
        let bytes = [&reply.to_bytes(), keys.as_bytes()].concat();
        let (answer, grant) = (
            OneSided::Reply(reply, keys.as_bytes()),
            OneSided::Grant(reply, &keys),
        );
        assert_eq!(body(Handler::Reply, &bytes), Ok(Body::OneSided(answer)));
        assert_eq!(body(Handler::Grant, &bytes), Ok(Body::OneSided(grant)));
        assert_eq!(
            body(Handler::Grant, &bytes[..bytes.len() - 1]),
            Err(Malformed::Length)
        );
    }
}

#[test]
fn one_sided_bodies_that_mean_nothing_are_malformed() {
    let xor = request(atomic(AtomicOp::Xor, Datatype::U32, true), 4, 0).to_bytes();
    // An unknown verb, operation and type, and then a bitwise operation on floats.
    for (at, byte) in [(28, 4), (29, 13), (30, 6), (30, Datatype::F32 as u8)] {
        let mut bytes = xor;
        bytes[at] = byte;
        assert_eq!(body(Handler::Access, &bytes), Err(Malformed::Verb));
    }
    assert_eq!(body(Handler::Access, &xor[1..]), Err(Malformed::TooShort));
    assert_eq!(body(Handler::Reply, &[7; Reply::LEN]), Err(Malformed::Verb));
    assert_eq!(
        body(Handler::Reply, &[0; Reply::LEN - 1]),
        Err(Malformed::TooShort)
    );
}

#[test]
fn a_part_covers_whole_elements_inside_its_range() {
    let swap = atomic(AtomicOp::CompareSwap, Datatype::U32, true);
    for (verb, len, start, following, covered) in [
        (Verb::Put, 10, 4, 6, Some(6)),
        (Verb::Put, 10, 4, 7, None),
        (Verb::Put, 10, 11, 0, None),
        (Verb::Get, 10, 0, 0, Some(10)),
        (Verb::Get, 10, 0, 1, None),
        (Verb::Notice, 10, 0, 8, Some(10)),
        (Verb::Notice, 10, 0, 7, None),
        (swap, 12, 4, 16, Some(8)),
        (swap, 12, 4, 12, None),
        (swap, 12, 2, 8, None),
        (swap, 10, 0, 8, None),
    ] {
        assert_eq!(request(verb, len, start).covers(following).ok(), covered);
    }
}

#[test]
fn numbers_widen_across_the_wrap_in_both_directions() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..10_000 {
        let near = FIRST_SEQ + rng.u64(..1 << 41);
        let seq = near.wrapping_add_signed(rng.i64(-(1 << 38)..1 << 38));
        assert_eq!(widen(seq & ((1 << 40) - 1), near), seq);
    }
}

#[test]
fn the_fast_path_predicts_only_what_the_parser_reads_the_same_way() {
    let (mut rng, bare) = (fastrand::Rng::with_seed(2), ShortWord::numbered(7));
    let mut predicted = 0;
    for _ in 0..10_000 {
        let word = ShortWord(bare.0 ^ 1 << rng.u32(..64) ^ 1 << rng.u32(..24));
        if word.without_ack() == bare.with(word.has_data(), word.context(), 0) {
            let bytes = word.0.to_le_bytes();
            let Ok(Frame::Numbered(frame)) = Frame::parse(&bytes) else {
                panic!("{word:?} does not parse");
            };
            let handler =
                [Handler::Message, Handler::MessageWithData][usize::from(word.has_data())];
            assert_eq!((frame.seq, frame.ack), (7, Ack::Step(word.ack_step())));
            assert_eq!(
                (frame.packet.handler, frame.packet.context),
                (handler, word.context().into())
            );
            predicted += 1;
        }
    }
    assert!(predicted > 1000);
}

#[test]
fn random_bytes_never_panic() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut bodies = 0;
    for _ in 0..50_000 {
        let mut bytes: Vec<u8> = (0..rng.usize(..100))
            .map(|_| rng.u8(..10) * rng.u8(..2))
            .collect();
        bytes
            .iter_mut()
            .take(1)
            .for_each(|first| *first |= 0x80 * rng.u8(..2));
        if let Ok(Frame::Numbered(frame)) = Frame::parse(&bytes) {
            bodies += usize::from(Body::parse(frame.packet).is_ok());
        }
    }
    assert!(bodies > 1000);
}

#[test]
fn a_list_of_groups_is_split_to_fit_and_holds_nothing_else() {
    let keys: Vec<_> = (1..=300)
        .flat_map(|it| ContextKey::from_bits(4 * it))
        .collect();
    let bodies: Vec<_> = Groups::encode(&keys).collect();
    assert_eq!(bodies.iter().map(Vec::len).collect::<Vec<_>>(), [2048, 352]);
    let read = bodies
        .iter()
        .flat_map(|it| Groups::parse(it).unwrap().keys());
    assert_eq!(read.collect::<Vec<_>>(), keys);
    for (bytes, why) in [
        (&bodies.concat()[..], Malformed::Length),
        (&[4; 9], Malformed::Length),
        (&[0; 8], Malformed::Context),
    ] {
        assert_eq!(body(Handler::Enquiry, bytes), Err(why));
    }
}
