use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use btl_core::{Class, Frame};

use super::layout::{Position, RecordHeader, TAIL};
use super::*;
use crate::memory::Memory;
use crate::sys::Shared;

struct Ring {
    file: bml_host::Descriptor,
    memory: Shared,
    producer: Producer<Shared>,
    consumer: Consumer<Shared>,
    allowance: usize,
}

impl Ring {
    fn new(len: usize, allowance: usize) -> Self {
        let (memory, file) = Shared::create("ring", len).unwrap();
        Self {
            producer: Producer::new(memory.clone(), true),
            consumer: Consumer::new(memory.clone(), true),
            file,
            memory,
            allowance,
        }
    }

    /// Sends as a connection does, with the first 16 bytes as the header.
    fn push(&mut self, bytes: &[u8], class: Class) -> Result<(), Refusal> {
        let (header, payload) = bytes.split_at(bytes.len().min(16));
        let frame = Frame {
            header,
            payload,
            class,
        };
        if !self.producer.push_short::<16, 8>(&frame)
            && !self.producer.push_short::<16, 24>(&frame)
            && !self.producer.push_short::<16, 64>(&frame)
        {
            if !self.producer.has_room(bytes.len()) {
                self.producer.make_room(bytes.len(), &mut self.allowance)?;
            }
            self.producer.push(&frame, Default::default());
        }
        Ok(())
    }

    /// The next frame, taken as a blocking receive does.
    fn take(&mut self) -> Option<Vec<u8>> {
        let frame = self.consumer.peek(|_| ())?.to_vec();
        self.consumer.consume();
        Some(frame)
    }

    fn drain(&mut self) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        while self.consumer.is_ready() {
            let keep = |frame: &[u8]| frames.push(frame.to_vec());
            self.consumer.receive(false, keep).unwrap();
        }
        frames
    }

    fn salvage(&mut self) -> Vec<u32> {
        let mut numbers = Vec::new();
        self.producer.salvage(&mut |number, _| numbers.push(number));
        numbers
    }

    fn resident(&self) -> usize {
        rustix::fs::fstat(&self.file).unwrap().st_blocks as usize * 512
    }
}

fn pages(bytes: usize) -> usize {
    bytes.next_multiple_of(rustix::param::page_size())
}

#[test]
fn records_match_their_golden_words() {
    let mut ring = Ring::new(REGION_UNIT, 0);
    ring.push(&[0xaa; 24], Class::Kept(0x0102_0304)).unwrap();
    ring.push(&[0xbb; 40], Class::Control).unwrap();
    ring.push(&[0xcc; 3], Class::Bulk).unwrap();
    ring.drain();
    let word = |at| ring.memory.load(at, Relaxed);
    assert_eq!(word(512), 0x0102_0304_0000_3180);
    assert_eq!(word(512 + 32), 0x5080);
    assert_eq!(word(512 + 128), 0x0680);
    assert_eq!(word(0), 160);
    assert_eq!(RecordHeader::wrap(Position(257 << 32).mark()).0, 0x81);
}

/// Payloads are made of words that would be ready headers on the next lap.
#[test]
fn random_traffic_arrives_whole_and_a_waiting_producer_is_told() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ring = Ring::new(REGION_UNIT, [0, 9000, 1 << 20][seed as usize % 3]);
        let longest = [40, 700, 16000, 30000][seed as usize % 4];
        let (mut expected, mut waiting, mut tail) = (VecDeque::new(), false, Position(0));
        for number in 0..8000 {
            if !waiting && random.u8(..8) > 1 {
                let mut frame = vec![tail.next_lap().mark(); random.usize(1..=longest)];
                *frame.last_mut().unwrap() = number as u8;
                match ring.push(&frame, Class::Kept(number)) {
                    Ok(()) => expected.push_back(frame),
                    Err(refusal) => {
                        assert_eq!(refusal, Refusal::Full);
                        ring.producer.ask(true);
                        waiting = !ring.producer.has_moved();
                    }
                }
            } else {
                let ready = ring.consumer.is_ready();
                assert!(!waiting || ready, "seed {seed}: never told");
                let mut check = |frame: &[u8]| assert!(expected.pop_front().unwrap() == frame);
                if random.bool() {
                    ring.consumer.receive(random.bool(), check).unwrap();
                } else if ready {
                    check(&ring.take().unwrap());
                }
                waiting &= !(ring.consumer.is_at_checkpoint() && ring.consumer.pass_checkpoint());
                tail = Position(ring.memory.load(TAIL, Relaxed));
                ring.producer.warm();
                for _ in 0..random.u8(..3) {
                    ring.producer.shrink_if_idle(&mut ring.allowance);
                }
            }
        }
        assert_eq!(ring.salvage().len(), expected.len());
        assert!(expected == ring.drain() && tail.lap() > 1, "seed {seed}");
    }
}

#[test]
fn memory_follows_the_traffic() {
    let mut ring = Ring::new(1 << 20, 4 << 20);
    let stream = |ring: &mut Ring, len, count| {
        for _ in 0..count {
            ring.push(&vec![1; len], Class::Bulk).unwrap();
            assert_eq!(ring.drain().len(), 1);
        }
        ring.resident()
    };
    assert_eq!(stream(&mut ring, 40, 20_000), pages(8192));
    assert!(stream(&mut ring, 32 << 10, 100) > 900 << 10);
    ring.producer.shrink_if_idle(&mut ring.allowance);
    ring.producer.shrink_if_idle(&mut ring.allowance);
    assert_eq!((ring.resident(), ring.allowance), (pages(8192), 4 << 20));
    assert!(stream(&mut ring, 40, 1000) <= pages(8192) + pages(1));

    let mut busy = Ring::new(1 << 20, 4 << 20);
    busy.producer.note_busy();
    assert_eq!(stream(&mut busy, 40, 20_000), 64 << 10);

    let mut unfunded = Ring::new(1 << 20, 0);
    assert!(stream(&mut unfunded, 32 << 10, 100) <= pages(70 << 10));
}

#[test]
fn salvage_yields_each_unconsumed_unreleased_frame_once() {
    let mut ring = Ring::new(REGION_UNIT, 0);
    let keep = |ring: &mut Ring, numbers: &[u32]| {
        for &number in numbers {
            ring.push(b"kept", Class::Kept(number)).unwrap();
            ring.push(b"control", Class::Control).unwrap();
        }
    };
    keep(&mut ring, &[u32::MAX - 2]);
    ring.drain();
    keep(&mut ring, &[u32::MAX - 1, u32::MAX, 0, 1]);
    ring.producer.release(u32::MAX);
    assert_eq!(ring.salvage(), [u32::MAX, 0, 1]);
    assert_eq!(ring.salvage(), []);
    keep(&mut ring, &[2]);
    ring.producer.release(9);
    keep(&mut ring, &[3]);
    assert_eq!(ring.salvage(), [3]);
    assert_eq!(ring.drain().len(), 12);
}

#[test]
fn impossible_headers_and_tails_are_corrupt() {
    let too_long = RecordHeader::frame(0x80, REGION_UNIT, None);
    let empty = RecordHeader::frame(0x80, 0, Some(1));
    for header in [too_long, empty, RecordHeader::wrap(0x80)] {
        let mut ring = Ring::new(REGION_UNIT, 0);
        ring.memory.store(DATA, header.0, Relaxed);
        assert_eq!(ring.take(), None);
        let received = ring.consumer.receive(false, |_| panic!("delivered"));
        assert_eq!(received, Err(Corrupt));
    }
    for tail in [3, 1 << 20, 1 << 32, u64::MAX] {
        let mut ring = Ring::new(REGION_UNIT, 0);
        ring.push(b"kept", Class::Kept(7)).unwrap();
        ring.memory.store(TAIL, tail, Relaxed);
        assert_eq!(ring.push(&[0; 9000], Class::Bulk), Err(Refusal::Corrupt));
        assert_eq!(ring.salvage(), [7]);
    }
}

#[test]
fn scribbles_never_cause_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut ring = Ring::new(REGION_UNIT, 1 << 20);
        for number in 0..200 {
            let _ = ring.push(&[0; 600][..random.usize(1..600)], Class::Kept(number));
            let position = random.u64(..3) << 32 | (8 * random.u64(..9000));
            let header =
                RecordHeader::frame(random.u8(0x80..0x82), random.usize(..70_000), Some(1));
            match random.u8(..40) {
                0 => ring.memory.store(TAIL, position, Relaxed),
                1..10 => ring
                    .memory
                    .store(8 * random.usize(..1024), header.0, Relaxed),
                10..15 => _ = ring.consumer.receive(false, |it| assert!(!it.is_empty())),
                15..20 => _ = ring.take(),
                20 => _ = ring.salvage(),
                _ => {}
            }
        }
    }
}

#[test]
fn a_fence_is_skipped_only_while_it_is_waived_and_barriers_reach_the_producer() {
    let mut ring = Ring::new(REGION_UNIT, 0);
    let unregistered = Producer::new(ring.memory.clone(), false);
    assert!(!ring.producer.is_watched());
    ring.consumer.waive_fence();
    assert!(ring.producer.is_watched() && !unregistered.is_watched());
    assert!(!unregistered.must_tell());

    assert_eq!(ring.consumer.ask(), Barrier::Global);
    assert!(!ring.producer.is_watched());
    assert!(ring.producer.must_tell() && !ring.producer.must_tell());
    assert_eq!(ring.consumer.ask(), Barrier::Local);
}
