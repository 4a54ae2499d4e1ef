use super::*;

#[track_caller]
fn golden<'a>(bytes: &'a [u8], expected: &str) -> Frame<'a> {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, expected.replace(' ', ""));
    Frame::decode(bytes).unwrap()
}

fn stamped(build: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    build(&mut bytes);
    stamp(&mut bytes, 1, 2, false);
    bytes
}

fn numbered(ack_now: bool, body: Body<'_>) -> Frame<'_> {
    Frame::Numbered(Numbered {
        seq: 1,
        ack: 2,
        ack_now,
        body,
    })
}

#[test]
fn message_frames_keep_their_bytes() {
    let envelope = Envelope::tagged(4).with_data(5);
    let bytes = stamped(|out| out.extend(eager(&envelope, 3).iter().chain(b"ab")));
    assert_eq!(
        golden(
            &bytes,
            "01040000 01000000 02000000 03000000 0400000000000000 0500000000000000 6162"
        ),
        numbered(
            false,
            Body::Eager {
                envelope,
                len: 3,
                payload: b"ab"
            }
        )
    );
    let bytes = stamped(|out| out.extend(more().iter().chain(b"c")));
    assert_eq!(
        golden(&bytes, "02000000 01000000 02000000 63"),
        numbered(false, Body::More(b"c"))
    );

    let key = OfferedKey {
        module: 7,
        base: 8,
        key: [9; 32],
    };
    let bytes = stamped(|out| offer(out, &Envelope::untagged(), 6, 3, &[key]));
    let head = "03010000 01000000 02000000 03000000 0000000000000000 0000000000000000";
    let tail = format!("0600000000000000 07 0800000000000000 {}", "09".repeat(32));
    let body = Body::Offer {
        envelope: Envelope::untagged(),
        len: 6,
        revision: 3,
        keys: &bytes[40..],
    };
    assert_eq!(
        golden(&bytes, &format!("{head}{tail}")),
        numbered(false, body)
    );
    assert_eq!(offered_keys(&bytes[40..]), [key]);
}

#[test]
fn control_frames_keep_their_bytes() {
    let bytes = stamped(|out| done(out, 3, &[(4, 5)]));
    assert_eq!(
        golden(
            &bytes,
            "04000000 01000000 02000000 0300000000000000 04 0500000000000000"
        ),
        numbered(
            false,
            Body::Done {
                offer: 3,
                reads: &bytes[20..]
            }
        )
    );
    assert!(reads(&bytes[20..]).eq([(4, 5)]));
    let bytes = stamped(|out| listing(out, b"a"));
    assert_eq!(
        golden(&bytes, "05080000 01000000 02000000 61"),
        numbered(true, Body::Listing(b"a"))
    );
    assert_eq!(
        golden(&stamped(goodbye), "06080000 01000000 02000000"),
        numbered(true, Body::Goodbye)
    );
    assert_eq!(
        golden(
            &stamped(|out| withdrawn(out, 3)),
            "08000000 01000000 02000000 0300000000000000"
        ),
        numbered(false, Body::Withdrawn(3))
    );
    let ending = Closing {
        finished: true,
        failed: false,
    };
    assert_eq!(
        golden(
            &stamped(|out| closing(out, ending)),
            "07080000 01000000 02000000 01 00"
        ),
        numbered(true, Body::Closing(ending))
    );

    let signal = Signal::Pong { probe: 4, heard: 5 };
    let status = Status {
        ack: 1,
        grant: Credit {
            bytes: 2,
            messages: 3,
        },
        signal,
    };
    assert_eq!(
        golden(
            &status.encode(),
            "10030500 04000000 0100000000000000 0200000000000000 0300000000000000"
        ),
        Frame::Status(status)
    );
    let pull = Pull {
        ticket: 1,
        offer: 2,
        len: 3,
        offset: 4,
    };
    assert_eq!(
        golden(
            &pull.encode(),
            "11000000 03000000 0100000000000000 0200000000000000 0400000000000000"
        ),
        Frame::Pull(pull)
    );
    let data = Data {
        ticket: 1,
        offset: 2,
        len: 3,
    };
    assert_eq!(
        golden(
            &data.encode(),
            "12000000 02000000 03000000 00000000 0100000000000000"
        ),
        Frame::Data(data, &[])
    );
}

#[test]
fn a_shortened_number_is_restored_however_long_the_channel_has_run() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..10_000 {
        let near = rng.u64(FIRST_SEQ..1 << 62);
        let gaps = [
            0,
            1,
            -1,
            1 << 31,
            -1 << 31,
            -1 << 32,
            rng.i64(-1 << 39..1 << 39),
        ];
        let [seq, ack] = [(); 2].map(|()| near.wrapping_add_signed(gaps[rng.usize(..7)]));
        let mut header = eager(&Envelope::tagged(1), 0);
        stamp(&mut header, seq, ack, false);
        let whole = whole_message(&header).unwrap();
        assert_eq!((widen(whole.seq, near), widen(whole.ack, near)), (seq, ack));
    }
}

#[test]
fn cut_and_overlong_frames_are_refused() {
    let header = eager(&Envelope::tagged(1), 0);
    assert!((0..header.len()).all(|len| Frame::decode(&header[..len]).is_err()));
    assert!(Frame::decode(&[&header[..], b"x"].concat()).is_err());
    assert!(Frame::decode(&[0x77; 64]).is_err());
}
