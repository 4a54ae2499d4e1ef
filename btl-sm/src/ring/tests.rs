use std::collections::VecDeque;
use std::os::fd::AsFd;

use btl_core::{Class, Frame};

use super::*;
use crate::sys::{Shared, sealed_file};

struct Ring {
    file: bml_host::Descriptor,
    memory: Shared,
    producer: Producer<Shared>,
    consumer: Consumer<Shared>,
    allowance: usize,
}

impl Ring {
    fn new(len: usize, allowance: usize) -> Self {
        let file = sealed_file("ring", len).unwrap();
        let memory = Shared::map(file.as_fd(), |_| true).unwrap();
        Self {
            producer: Producer::new(memory.clone()),
            consumer: Consumer::new(memory.clone()),
            file,
            memory,
            allowance,
        }
    }

    fn push(&mut self, header: &[u8], class: Class, gather: bool) -> Result<(), Refusal> {
        let frame = Frame {
            header,
            payload: &[],
            class,
        };
        let pushed = self.producer.push(&frame, gather, &mut self.allowance);
        if !gather || pushed.is_err() {
            self.producer.publish();
        }
        pushed
    }

    fn drain(&mut self) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        while self.consumer.is_ready() {
            self.consumer
                .receive(|frame| frames.push(frame.to_vec()))
                .unwrap();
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
    ring.push(&[0xaa; 40], Class::Kept(0x0102_0304), true)
        .unwrap();
    ring.push(&[0xbb; 40], Class::Control, true).unwrap();
    ring.push(&[0xcc; 3], Class::Bulk, false).unwrap();
    ring.drain();
    let word = |at| ring.memory.load(at, Relaxed);
    assert_eq!(word(512), 0x0280_0028_0102_0304);
    assert_eq!(word(512 + 64), 0x0100_0028_0000_0000);
    assert_eq!(word(512 + 112), 0x0180_0003_0000_0000);
    assert_eq!(word(0), 128);
    assert_eq!(Header::wrap(65).0, 0x0700_0000_0000_0000);
}

/// Payloads are made of words that would be ready headers on the next lap.
#[test]
fn random_traffic_arrives_whole_and_a_waiting_producer_is_told() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ring = Ring::new(REGION_UNIT, [0, 9000, 1 << 20][seed as usize % 3]);
        let longest = [40, 700, 16000, 30000][seed as usize % 4];
        let (mut expected, mut waiting, mut lap) = (VecDeque::new(), false, 0);
        for number in 0..4000 {
            if !waiting && random.u8(..8) > 0 {
                let decoy = Header::frame(lap + 1, 8, Some(number), false)
                    .0
                    .to_le_bytes();
                let mut frame = decoy.repeat(longest / 8);
                frame.truncate(random.usize(1..=longest));
                match ring.push(&frame, Class::Kept(number), random.bool()) {
                    Ok(()) => expected.push_back(frame),
                    Err(refusal) => {
                        assert_eq!(refusal, Refusal::Full);
                        waiting = ring.producer.stop_watching();
                    }
                }
            } else {
                assert!(
                    !waiting || ring.consumer.is_ready(),
                    "seed {seed}: never told"
                );
                let check = |frame: &[u8]| assert!(expected.pop_front().unwrap() == frame);
                waiting &= !ring.consumer.receive(check).unwrap();
                lap = Position::from_word(ring.memory.load(TAIL, Relaxed)).lap;
                for _ in 0..random.u8(..3) {
                    ring.producer.shrink_if_idle(&mut ring.allowance);
                }
            }
        }
        ring.producer.publish();
        assert_eq!(ring.salvage().len(), expected.len());
        assert!(expected == ring.drain() && lap > 1, "seed {seed}");
    }
}

#[test]
fn memory_follows_the_traffic() {
    let mut ring = Ring::new(1 << 20, 4 << 20);
    let stream = |ring: &mut Ring, len, count| {
        for _ in 0..count {
            ring.push(&vec![1; len], Class::Bulk, false).unwrap();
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

    let mut unfunded = Ring::new(1 << 20, 0);
    assert!(stream(&mut unfunded, 32 << 10, 100) <= pages(70 << 10));
}

#[test]
fn salvage_yields_each_unconsumed_unreleased_frame_once() {
    let mut ring = Ring::new(REGION_UNIT, 0);
    let keep = |ring: &mut Ring, numbers: &[u32]| {
        for &number in numbers {
            ring.push(b"kept", Class::Kept(number), false).unwrap();
            ring.push(b"control", Class::Control, false).unwrap();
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
    let too_long = Header::frame(0, REGION_UNIT, None, false);
    for header in [too_long, Header::frame(0, 0, None, false), Header::wrap(0)] {
        let mut ring = Ring::new(REGION_UNIT, 0);
        ring.memory.store(DATA, header.0, Relaxed);
        assert_eq!(ring.consumer.receive(|_| panic!("delivered")), Err(Corrupt));
    }
    for tail in [3, 1 << 20, 1 << 32, u64::MAX] {
        let mut ring = Ring::new(REGION_UNIT, 0);
        ring.push(b"kept", Class::Kept(7), false).unwrap();
        ring.memory.store(TAIL, tail, Relaxed);
        assert_eq!(
            ring.push(&[0; 9000], Class::Bulk, false),
            Err(Refusal::Corrupt)
        );
        assert_eq!(ring.salvage(), [7]);
    }
}

#[test]
fn scribbles_never_cause_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut ring = Ring::new(REGION_UNIT, 1 << 20);
        for number in 0..200 {
            let _ = ring.push(
                &[0; 600][..random.usize(1..600)],
                Class::Kept(number),
                false,
            );
            let position = random.u64(..3) << 32 | (8 * random.u64(..9000));
            let header = Header::frame(random.u32(..2), random.usize(..70_000), Some(1), true);
            match random.u8(..40) {
                0 => ring.memory.store(TAIL, position, Relaxed),
                1..10 => ring
                    .memory
                    .store(8 * random.usize(..1024), header.0, Relaxed),
                10..20 => _ = ring.consumer.receive(|frame| assert!(!frame.is_empty())),
                20 => _ = ring.salvage(),
                _ => {}
            }
        }
    }
}
