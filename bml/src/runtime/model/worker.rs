//! A worker with one receive for each tag, and a batch.

use std::task::Waker;

use bml_proto::Rest;

use super::platform::Wire;
use crate::runtime::worker::Drive;

pub struct Inbox {
    wire: Wire,
    /// One bit for each tag.
    received: u8,
    wakers: [Option<Waker>; 2],
    woken: Vec<Waker>,
    batch: u32,
}

impl Inbox {
    pub fn new(wire: Wire) -> Self {
        Self {
            wire,
            received: 0,
            wakers: [None, None],
            woken: Vec::new(),
            batch: 0,
        }
    }

    pub fn has(&self, tag: u8) -> bool {
        self.received & 1 << tag != 0
    }

    pub fn complete(&mut self, tag: u8) {
        self.received |= 1 << tag;
        self.woken.extend(self.wakers[usize::from(tag)].take());
    }

    pub fn add_to_batch(&mut self) {
        self.batch += 1;
    }
}

impl Drive for Inbox {
    type Operation = u8;

    fn poll_fast(&mut self) -> bool {
        let arrived = self.wire.poll();
        for tag in (0..2).filter(|tag| arrived & 1 << tag != 0) {
            self.complete(tag);
        }
        arrived != 0
    }

    fn poll_full(&mut self, _: u32) -> bool {
        self.poll_fast()
    }

    fn prepare_wait(&mut self) -> Rest {
        match self.wire.arm() {
            true => Rest::Sleep(None),
            false => Rest::Ready,
        }
    }

    fn is_urgent(&self) -> bool {
        false
    }

    fn is_busy(&self) -> bool {
        false
    }

    fn is_cold(&self) -> bool {
        false
    }

    fn has_batch(&self) -> bool {
        self.batch > 0
    }

    fn flush_batch(&mut self) {
        self.wire.send(std::mem::take(&mut self.batch));
    }

    fn news(&self) -> u64 {
        self.received.count_ones().into()
    }

    fn changes(&self) -> u64 {
        self.news()
    }

    fn is_over(&self, tag: u8) -> bool {
        self.has(tag)
    }

    fn set_waker(&mut self, tag: u8, waker: Option<Waker>) -> Option<Waker> {
        std::mem::replace(&mut self.wakers[usize::from(tag)], waker)
    }

    fn has_wakers(&self) -> bool {
        self.wakers.iter().any(Option::is_some)
    }

    fn wake_early(&mut self, tag: Option<u8>) {
        let mut wakers = self.wakers.iter_mut().skip(tag.map_or(0, usize::from));
        self.woken.extend(wakers.find_map(Option::take));
    }

    fn review_flushes(&mut self) {}

    fn has_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    fn take_woken(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }

    fn drop_modules(&mut self) {}
}
