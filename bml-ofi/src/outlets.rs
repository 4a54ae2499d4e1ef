//! Completion queues and counters: where the ends of operations go.

use std::collections::VecDeque;

use bml::Received;
use slab::Slab;

use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::offer::QUEUE_SIZE;

/// A completion, or with `error` an error entry.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub context: Context,
    pub flags: u64,
    pub len: usize,
    pub buffer: usize,
    pub data: u64,
    pub tag: u64,
    /// The bytes that did not fit.
    pub overflow: usize,
    pub error: Option<Errno>,
}

impl Entry {
    #[inline]
    pub const fn new(context: Context, flags: u64) -> Self {
        Self {
            context,
            flags,
            len: 0,
            buffer: 0,
            data: 0,
            tag: 0,
            overflow: 0,
            error: None,
        }
    }

    /// Describes a message that was offered this much room.
    #[inline]
    pub fn about(mut self, message: Received, room: usize) -> Self {
        let len = usize::try_from(message.len).unwrap_or(usize::MAX);
        (self.len, self.overflow) = (len.min(room), len.saturating_sub(room));
        self.tag = message.tag;
        if let Some(data) = message.data {
            self.data = data;
            self.flags |= FI_REMOTE_CQ_DATA;
        }
        self
    }

    pub fn failed(mut self, error: Errno) -> Self {
        self.error = Some(error);
        self
    }
}

pub struct Queue {
    /// Errors keep their place in line.
    pub entries: VecDeque<Entry>,
    size: usize,
    /// `fi_cq_signal` was called, and no wait has ended for it yet.
    pub signalled: bool,
    /// Messages were lost after their sends had completed, and no read has failed for that yet.
    pub lost: bool,
}

impl Queue {
    pub fn new(size: usize) -> Self {
        Self {
            entries: VecDeque::new(),
            size: size.max(QUEUE_SIZE),
            signalled: false,
            lost: false,
        }
    }
}

#[derive(Default)]
pub struct Counter {
    pub successes: u64,
    pub errors: u64,
    /// The successes at the last read.
    pub seen: u64,
}

/// What one direction of an endpoint is bound to.
#[derive(Default)]
pub struct Binding {
    pub queue: Option<usize>,
    pub counter: Option<usize>,
    /// Only operations with `FI_COMPLETION` report their success.
    pub selective: bool,
}

impl Binding {
    #[inline]
    pub fn reports(&self, flags: u64) -> bool {
        !self.selective || flags & FI_COMPLETION != 0
    }
}

#[derive(Default)]
pub struct Outlets {
    pub queues: Slab<Queue>,
    pub counters: Slab<Counter>,
}

impl Outlets {
    /// A queue never overruns: it grows for the operations under way, and holds new ones back.
    #[inline]
    pub fn check_room(&self, binding: &Binding) -> Result<()> {
        let queue = binding.queue.map(|key| &self.queues[key]);
        require(
            queue.is_none_or(|queue| queue.entries.len() < queue.size),
            FI_EAGAIN,
        )
    }

    /// Counts the end of a transfer, and queues it if it failed or is to be reported.
    #[inline(always)]
    pub fn complete(&mut self, binding: &Binding, entry: Entry, report: bool) {
        if let Some(key) = binding.counter {
            let counter = &mut self.counters[key];
            let count = match entry.error {
                None => &mut counter.successes,
                Some(_) => &mut counter.errors,
            };
            *count = count.wrapping_add(1);
        }
        if report || entry.error.is_some() {
            self.post(binding, entry);
        }
    }

    /// Tells of a loss that belongs to no unfinished operation. False if there is nowhere to.
    pub fn lose(&mut self, binding: &Binding) -> bool {
        if let Some(key) = binding.counter {
            let errors = &mut self.counters[key].errors;
            *errors = errors.wrapping_add(1);
        }
        if let Some(key) = binding.queue {
            self.queues[key].lost = true;
        }
        binding.queue.or(binding.counter).is_some()
    }

    #[inline(always)]
    pub fn post(&mut self, binding: &Binding, entry: Entry) {
        if let Some(key) = binding.queue {
            // `push_back(entry)` is a call that copies it as a block, which stalls the processor.
            let entries = &mut self.queues[key].entries;
            entries.push_back(const { Entry::new(0, 0) });
            if let Some(last) = entries.back_mut() {
                *last = entry;
            }
        }
    }
}
