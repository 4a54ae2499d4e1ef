//! A small message allocates nothing in steady state, however it is sent and received.
#![allow(unsafe_code)]

use bml::{Completion, Envelope, Match, Source};

use crate::counting::measure;
use crate::{NO_PROGRESS_THREAD, Pair, open};

/// Enough to cross several acknowledgements and grants of credit.
const MESSAGES: u64 = 1500;
const SETTINGS: [(&str, &str); 2] = [NO_PROGRESS_THREAD, ("bml_unexpected_messages", "1024")];
const LENGTHS: [usize; 3] = [0, 8, 1000];

/// With no progress thread, all the work of both ends is on this thread, where it is counted.
fn expect_no_allocation(mut carry: impl FnMut(&Pair, u64, usize)) {
    for transport in ["tcp", "sm"] {
        let pair = Pair::new(open(transport, &SETTINGS), open(transport, &SETTINGS));
        pair.settle();
        let mut run = || {
            measure(|| (0..MESSAGES).for_each(|tag| carry(&pair, tag, LENGTHS[tag as usize % 3])))
        };
        // Buffers grow at first, and when a pause has let more than usual pile up.
        let counts: Vec<_> = (0..10)
            .map(|_| run().calls)
            .take_while(|&calls| calls > 0)
            .collect();
        assert!(counts.len() < 10, "{transport} allocated {counts:?}");
    }
}

fn until_it_waits(pair: &Pair, tag: u64) {
    pair.drive_until(|| pair.b.peek(pair.to_a, tag).unwrap().is_some());
}

#[test]
fn the_counter_counts() {
    assert_eq!(measure(|| drop(std::hint::black_box(Box::new(1)))).calls, 1);
}

#[test]
fn blocking_calls() {
    for unexpected in [false, true] {
        expect_no_allocation(|pair, tag, len| {
            pair.a.send(pair.to_b, tag, &[7; 1000][..len]).unwrap();
            pair.a.progress();
            if unexpected {
                until_it_waits(pair, tag);
            }
            assert_eq!(
                pair.b.recv(pair.to_a, tag, &mut [0; 1000]).unwrap().len,
                len as u64
            );
        });
    }
}

#[test]
fn requests() {
    for unexpected in [false, true] {
        let mut spare = Some(vec![0; 1000]);
        expect_no_allocation(|pair, tag, len| {
            let mut post = || pair.b.irecv(Source::Any, tag, spare.take().unwrap());
            let early = (!unexpected).then(&mut post);
            let mut send = pair.a.isend(pair.to_b, tag, &[7; 1000][..len]);
            let mut receive = early.unwrap_or_else(|| {
                until_it_waits(pair, tag);
                post()
            });
            pair.drive_until(|| send.test() && receive.test());
            let (message, buffer) = receive.wait();
            assert_eq!(message.unwrap().len, len as u64);
            spare = Some(buffer);
        });
    }
}

#[test]
fn raw_calls() {
    static SOURCE: [u8; 1000] = [7; 1000];
    let target = Vec::leak(vec![0; 1000]).as_mut_ptr();
    let mut completions: Vec<Completion> = Vec::with_capacity(2);
    for unexpected in [false, true] {
        expect_no_allocation(|pair, tag, len| {
            // SAFETY: the target is never freed, and only these receives touch it.
            let post = || unsafe {
                pair.b
                    .recv_raw(Source::Any, Match::any_tag(), target, len, tag)
            };
            if !unexpected {
                post().unwrap();
            }
            let envelope = Envelope::tagged(tag).with_data(tag);
            // SAFETY: the source is static.
            let pending = unsafe {
                pair.a
                    .send_raw(pair.to_b, envelope, SOURCE.as_ptr(), len, tag)
            };
            let expected = 1 + usize::from(pending.unwrap().is_some());
            if unexpected {
                until_it_waits(pair, tag);
                post().unwrap();
            }
            pair.drive_until(|| {
                pair.a.poll(&mut completions);
                pair.b.poll(&mut completions);
                completions.len() == expected
            });
            assert!(
                completions
                    .drain(..)
                    .all(|end| end.token == tag && end.result.is_ok())
            );
        });
    }
}
