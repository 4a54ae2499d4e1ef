//! Where the ends of raw operations wait for their caller.

use std::collections::VecDeque;

use crate::message::Completion;

/// One reader's share of the completions. Numbers are small, since they index a table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueId(pub u16);

/// The completions that nobody has taken yet, oldest first for each reader.
#[derive(Default)]
pub struct CompletionQueue {
    queues: Vec<VecDeque<Completion>>,
    total: usize,
}

impl CompletionQueue {
    /// Adds a completion, which is made in its place. Building it on the stack and copying it
    /// would stall the processor for longer than the rest of a receive takes.
    #[inline(always)]
    pub fn push(&mut self, queue: QueueId, completion: impl FnOnce() -> Completion) {
        self.total += 1;
        let entries = match self.queues.get_mut(usize::from(queue.0)) {
            Some(entries) => entries,
            None => self.open(queue),
        };
        entries.extend(std::iter::once_with(completion));
    }

    #[cold]
    fn open(&mut self, queue: QueueId) -> &mut VecDeque<Completion> {
        let index = usize::from(queue.0);
        self.queues.resize_with(index + 1, VecDeque::new);
        &mut self.queues[index]
    }

    /// How many wait for all readers together.
    #[inline]
    pub fn total(&self) -> usize {
        self.total
    }

    /// How many wait for one reader.
    #[inline]
    pub fn count(&self, queue: QueueId) -> usize {
        self.queues
            .get(usize::from(queue.0))
            .map_or(0, VecDeque::len)
    }

    /// The one that has this many ahead of it.
    #[inline]
    pub fn get(&self, queue: QueueId, position: usize) -> Option<&Completion> {
        self.queues.get(usize::from(queue.0))?.get(position)
    }

    /// Takes the oldest.
    #[inline]
    pub fn pop(&mut self, queue: QueueId) -> Option<Completion> {
        let completion = self.queues.get_mut(usize::from(queue.0))?.pop_front()?;
        self.total -= 1;
        Some(completion)
    }

    /// Drops the oldest, which has been read in its place.
    #[inline(always)]
    pub fn remove_first(&mut self, queue: QueueId) {
        drop(self.pop(queue));
    }

    /// Moves all of a reader's to the end of `taken`, and says how many there were.
    #[inline]
    pub fn take_all(&mut self, queue: QueueId, taken: &mut Vec<Completion>) -> usize {
        let Some(entries) = self.queues.get_mut(usize::from(queue.0)) else {
            return 0;
        };
        let count = entries.len();
        self.total -= count;
        if count > 0 && taken.is_empty() && taken.capacity() >= count {
            // Exchanging the buffers copies nothing.
            *taken = std::mem::replace(entries, std::mem::take(taken).into()).into();
        } else if count > 0 {
            taken.extend(entries.drain(..));
        }
        count
    }

    /// Those of every reader.
    pub fn iter(&self) -> impl Iterator<Item = &Completion> {
        self.queues.iter().flatten()
    }

    /// Gives back the memory of a backlog that has gone.
    pub fn shrink(&mut self, spare: usize) {
        for entries in &mut self.queues {
            if entries.len() < entries.capacity() / 4 {
                entries.shrink_to(spare.max(2 * entries.len()));
            }
        }
    }
}
