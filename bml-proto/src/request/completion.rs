//! Where the ends of raw operations wait for their caller.
#![allow(unsafe_code)]

use crate::error::Result;
use crate::message::Received;

/// The end of a raw operation.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Completion {
    /// The token that the operation was given.
    pub token: u64,
    /// The message for a receive, and `None` for a send.
    pub result: Result<Option<Received>>,
}

impl Completion {
    #[doc(hidden)]
    #[inline(always)]
    pub fn new(token: u64, result: Result<Option<Received>>) -> Self {
        Self { token, result }
    }
}

/// One reader's share of the completions. Numbers are small, since they index a table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueId(pub u16);

impl QueueId {
    /// For the operations that outlive their context. It is emptied now and then.
    pub(crate) const UNREAD: Self = Self(15);
}

/// The completions that nobody has taken yet, oldest first for each reader.
#[derive(Default)]
pub struct CompletionQueue {
    queues: Vec<Queue>,
    total: usize,
}

/// Not a ring: a reader that keeps up always uses the same few cache lines, and sees one slice.
#[derive(Default)]
struct Queue {
    entries: Vec<Completion>,
    /// Those before this have been taken.
    head: usize,
}

impl Queue {
    #[inline(always)]
    fn unread(&self) -> &[Completion] {
        self.entries.get(self.head..).unwrap_or_default()
    }

    fn drop_taken(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.head));
    }
}

impl CompletionQueue {
    /// Adds a completion, which is made in its place. Building it on the stack and copying it
    /// would stall the processor for longer than the rest of a receive takes.
    #[inline(always)]
    pub fn push(&mut self, queue: QueueId, completion: impl FnOnce() -> Completion) {
        self.total += 1;
        loop {
            if let Some(Queue { entries, .. }) = self.queues.get_mut(usize::from(queue.0))
                && let Some(place) = entries.spare_capacity_mut().first_mut()
            {
                place.write(completion());
                // SAFETY: the element after the last has just been written.
                return unsafe { entries.set_len(entries.len() + 1) };
            }
            self.make_room(queue);
        }
    }

    #[cold]
    fn make_room(&mut self, queue: QueueId) {
        let index = usize::from(queue.0);
        (self.queues).resize_with(self.queues.len().max(index + 1), Queue::default);
        let queue = &mut self.queues[index];
        queue.drop_taken();
        // Room for as many again, so that this copying is rare however far the reader lags.
        queue.entries.reserve(queue.entries.len().max(1));
    }

    /// How many wait for all readers together.
    #[inline]
    pub fn total(&self) -> usize {
        self.total
    }

    /// How many wait for one reader.
    #[inline]
    pub fn count(&self, queue: QueueId) -> usize {
        self.unread(queue).len()
    }

    /// A reader's completions, to read in place and then [`consume`](Self::consume).
    #[inline(always)]
    pub fn unread(&self, queue: QueueId) -> &[Completion] {
        (self.queues.get(usize::from(queue.0))).map_or(&[], Queue::unread)
    }

    /// The same, to put them in another order.
    pub fn unread_mut(&mut self, queue: QueueId) -> &mut [Completion] {
        let queue = self.queues.get_mut(usize::from(queue.0));
        (queue.and_then(|it| it.entries.get_mut(it.head..))).unwrap_or_default()
    }

    /// Removes up to this many of the oldest.
    #[inline(always)]
    pub fn consume(&mut self, queue: QueueId, count: usize) {
        if let Some(queue) = self.queues.get_mut(usize::from(queue.0)) {
            let count = count.min(queue.entries.len() - queue.head);
            self.total -= count;
            queue.head += count;
            if queue.head == queue.entries.len() {
                queue.head = 0;
                queue.entries.clear();
            }
        }
    }

    /// Takes the oldest.
    #[inline]
    pub fn pop(&mut self, queue: QueueId) -> Option<Completion> {
        let completion = self.unread(queue).first()?.clone();
        self.consume(queue, 1);
        Some(completion)
    }

    /// Moves all of a reader's to the end of `taken`, and says how many there were.
    #[inline]
    pub fn take_all(&mut self, queue: QueueId, taken: &mut Vec<Completion>) -> usize {
        let count = self.count(queue);
        if count == 0 {
            return 0;
        }
        self.total -= count;
        let queue = &mut self.queues[usize::from(queue.0)];
        if queue.head > 0 {
            queue.drop_taken();
        }
        if taken.is_empty() && taken.capacity() >= count {
            // Exchanging the buffers copies nothing.
            std::mem::swap(taken, &mut queue.entries);
        } else {
            taken.append(&mut queue.entries);
        }
        count
    }

    /// Those of every reader.
    pub fn iter(&self) -> impl Iterator<Item = &Completion> {
        self.queues.iter().flat_map(Queue::unread)
    }

    /// Gives back the memory of a backlog that has gone.
    pub fn shrink(&mut self, spare: usize) {
        for queue in &mut self.queues {
            if queue.unread().len() < queue.entries.capacity() / 4 {
                queue.drop_taken();
                (queue.entries).shrink_to(spare.max(2 * queue.entries.len()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: QueueId = QueueId(0);
    const B: QueueId = QueueId(2);

    fn push(completions: &mut CompletionQueue, queue: QueueId, token: u64) {
        completions.push(queue, || Completion::new(token, Ok(None)));
    }

    fn tokens(completions: &[Completion]) -> Vec<u64> {
        completions.iter().map(|it| it.token).collect()
    }

    #[test]
    fn each_reader_gets_its_own_in_order() {
        let mut completions = CompletionQueue::default();
        (0..8).for_each(|token| push(&mut completions, [B, A][token as usize % 2], token));
        assert_eq!(completions.pop(A).unwrap().token, 1);
        completions.consume(B, 2);
        assert_eq!(tokens(completions.unread(B)), [4, 6]);
        assert_eq!((completions.total(), completions.iter().count()), (5, 5));
        let mut taken = Vec::with_capacity(8);
        assert_eq!(completions.take_all(A, &mut taken), 3);
        assert_eq!(completions.take_all(B, &mut taken), 2);
        assert_eq!(tokens(&taken), [3, 5, 7, 4, 6]);
        assert!(completions.total() == 0 && completions.pop(QueueId(9)).is_none());
    }

    #[test]
    fn a_reader_that_never_catches_up_holds_little_memory() {
        let mut completions = CompletionQueue::default();
        (0..10).for_each(|token| push(&mut completions, A, token));
        for token in 0..10_000 {
            push(&mut completions, A, token + 10);
            assert_eq!(completions.pop(A).unwrap().token, token);
        }
        assert!(completions.queues[0].entries.capacity() <= 64);
    }

    #[test]
    fn the_memory_of_a_backlog_comes_back() {
        let mut completions = CompletionQueue::default();
        (0..10_000).for_each(|token| push(&mut completions, A, token));
        completions.consume(A, 9_999);
        completions.shrink(16);
        assert!(completions.queues[0].entries.capacity() <= 16);
        assert_eq!(tokens(completions.unread(A)), [9_999]);
    }
}
