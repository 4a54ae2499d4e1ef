//! The shipped ring and bell under loom, which tries the interleavings and reorderings that a
//! weakly ordered processor allows. A lost wake-up shows as a deadlock.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed};

use btl_core::{Class, Frame};
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, fence};
use loom::sync::mpsc;
use loom::thread;

use crate::bell::{self, Bell};
use crate::memory::{Lend, Memory, Stores};
use crate::ring::{Barrier, Consumer, DATA, Producer, Refusal};

/// One process's view of shared memory.
#[derive(Clone)]
struct Modelled {
    /// Each word has a cell beside it, through which loom sees a race between plain copies.
    words: Arc<Vec<(AtomicU64, UnsafeCell<()>)>>,
    start: usize,
    len: usize,
    /// Loom has no `membarrier`. A compiler fence updates `ours`, and the peer's global barrier
    /// updates the same word as `theirs`. So those two order each other, and a compiler fence does
    /// nothing for a peer that makes only a local barrier.
    ours: Arc<AtomicU64>,
    theirs: Arc<AtomicU64>,
}

impl Modelled {
    #[expect(
        clippy::arc_with_non_send_sync,
        reason = "loom's threads share one real thread"
    )]
    fn pair(len: usize) -> [Self; 2] {
        let words = Arc::new((0..len / 8).map(|_| Default::default()).collect());
        let sides = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
        [0, 1].map(|side| Self {
            words: Arc::clone(&words),
            start: 0,
            len,
            ours: sides[side].clone(),
            theirs: sides[1 - side].clone(),
        })
    }

    fn from(&self, at: usize) -> &[(AtomicU64, UnsafeCell<()>)] {
        &self.words[(self.start + at) / 8..(self.start + self.len) / 8]
    }

    fn word(&self, at: usize) -> &AtomicU64 {
        &self.from(at)[0].0
    }

    fn barrier(&self, barrier: Barrier) {
        self.fence();
        if barrier == Barrier::Global {
            self.theirs.fetch_add(1, AcqRel);
        }
    }
}

impl Memory for Modelled {
    type Part<'a> = Self;

    fn len(&self) -> usize {
        self.len
    }

    fn part(&self, at: usize, len: usize) -> Self {
        Self {
            start: self.start + at,
            len,
            ..self.clone()
        }
    }

    fn load(&self, at: usize, order: Ordering) -> u64 {
        self.word(at).load(order)
    }

    fn store(&self, at: usize, value: u64, order: Ordering) {
        self.word(at).store(value, order);
    }

    fn swap(&self, at: usize, value: u64, order: Ordering) -> u64 {
        self.word(at).swap(value, order)
    }

    fn set_bits(&self, at: usize, bits: u64, order: Ordering) {
        self.word(at).fetch_or(bits, order);
    }

    fn fence(&self) {
        fence(Ordering::SeqCst);
    }

    fn compiler_fence(&self) {
        self.ours.fetch_add(1, AcqRel);
    }

    fn write_short(&self, at: usize, bytes: &[u8]) {
        for ((word, cell), value) in self.from(at).iter().zip(bytes.as_chunks().0) {
            cell.with_mut(|_| word.store(u64::from_le_bytes(*value), Relaxed));
        }
    }

    fn write(&self, at: usize, head: &[u8], rest: &[u8], _: Stores) {
        self.write_short(at, &[head, rest].concat());
    }

    fn discard(&self, _at: usize) {}
}

impl Lend for Modelled {
    type Bytes = Vec<u8>;

    fn lend(self, at: usize, len: usize) -> Vec<u8> {
        let words = self.from(at)[..len / 8].iter();
        let bytes = words.flat_map(|(word, cell)| cell.with(|_| word.load(Relaxed).to_le_bytes()));
        bytes.collect()
    }
}

/// One endpoint's bell, with a channel for its socket.
struct Sleeper(Bell<Modelled>, mpsc::Receiver<()>);
struct Waker(Bell<Modelled>, mpsc::Sender<()>);

fn doorbell() -> (Sleeper, Waker) {
    let [page, _] = Modelled::pair(bell::LEN);
    let (knock, knocks) = mpsc::channel();
    let bell = Bell::new(page.clone());
    bell.wake();
    (Sleeper(bell, knocks), Waker(Bell::new(page), knock))
}

impl Sleeper {
    fn sleep(&self) {
        if self.0.sleep() {
            self.1.recv().unwrap();
        }
        self.0.wake();
        self.0.take(|bit| assert_eq!(bit, 70));
    }

    /// Loom takes an unread message for a leak.
    fn finish(self) {
        while self.1.try_recv().is_ok() {}
    }
}

impl Waker {
    fn alert_if(&self, asked: bool) {
        if asked && self.0.ring(70) {
            self.1.send(()).unwrap();
        }
    }
}

/// Every word would pass for a ready header on the second lap.
fn content(number: usize, words: usize) -> Vec<u8> {
    let word = (number as u64) << 32 | 8 << 9 | 0x81;
    word.to_le_bytes().repeat(words)
}

fn push(producer: &mut Producer<Modelled>, number: usize, words: usize) -> Result<(), Refusal> {
    let frame = Frame {
        header: &content(number, words),
        payload: &[],
        class: Class::Kept(number as u32),
    };
    if !producer.push_short::<16, 8>(&frame) {
        if !producer.has_room(8 * words) {
            producer.make_room(8 * words, &mut 0)?;
        }
        producer.push(&frame, Default::default());
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Every store is fenced, and frames are received in batches.
    Fenced,
    /// Each side waives the other's fence whenever it is awake, and frames are peeked at.
    Waived,
}

/// Sends frames of these lengths in words through a ring of six lines. Either side sleeps as
/// soon as it cannot go on.
fn transfer(frames: &'static [usize], style: Style, preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        let [sending, receiving] = Modelled::pair(DATA + 384);
        let mut producer = Producer::new(sending.clone(), true);
        let mut consumer = Consumer::new(receiving.clone(), true);
        let (receiver_bed, wake_receiver) = doorbell();
        let (sender_bed, wake_sender) = doorbell();

        let sender = thread::spawn(move || {
            for (number, &words) in frames.iter().enumerate() {
                if style == Style::Waived {
                    producer.waive_fence();
                }
                while let Err(refusal) = push(&mut producer, number, words) {
                    assert_eq!(refusal, Refusal::Full);
                    sending.barrier(producer.ask(true));
                    if !producer.has_moved() {
                        sender_bed.sleep();
                    }
                }
                wake_receiver.alert_if(!producer.is_watched() && producer.must_tell());
            }
            sender_bed
        });

        let mut received = 0;
        while received < frames.len() {
            if style == Style::Waived {
                consumer.waive_fence();
            }
            if !consumer.is_ready() {
                receiving.barrier(consumer.ask());
                if !consumer.is_ready() {
                    receiver_bed.sleep();
                    continue;
                }
            }
            let mut check = |frame: &[u8]| {
                assert_eq!(frame, content(received, frames[received]));
                received += 1;
            };
            if style == Style::Fenced {
                consumer.receive(false, check).unwrap();
            } else if consumer
                .take_tiny(|frame| Some(frame).map(&mut check))
                .is_none()
                && let Some(frame) = consumer.peek(|_| ())
            {
                check(&frame);
                consumer.consume();
            }
            wake_sender.alert_if(consumer.is_at_checkpoint() && consumer.pass_checkpoint());
        }
        sender.join().unwrap().finish();
        receiver_bed.finish();
        assert!(!consumer.is_ready());
    });
}

#[test]
fn a_sleeping_consumer_is_always_woken() {
    transfer(&[2, 2], Style::Fenced, 3);
}

#[test]
fn a_consumer_that_waived_the_fence_is_always_woken() {
    transfer(&[3, 2], Style::Waived, 3);
}

/// The third frame fits only after the first two are consumed, and ends amid the first's payload.
const WRAPPING: &[usize] = &[8, 8, 7];

#[test]
fn a_full_ring_wraps_and_wakes_its_producer() {
    transfer(WRAPPING, Style::Fenced, 2);
}

#[test]
fn a_producer_that_waived_the_fence_is_always_woken() {
    transfer(WRAPPING, Style::Waived, 2);
}
