//! Tells when every completion that was queued at some moment has been taken.
//!
//! Verbs do not say how many completions are queued. But those that were have all been taken once
//! the queues have been found empty, or once as many as the largest holds have come from each.

/// A moment, to be given to [`CqProgress::passed`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Watermark(u64);

/// How far the completion queues have been read.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CqProgress {
    taken: u64,
    largest_queue: u32,
}

impl CqProgress {
    pub(crate) fn add_queue(&mut self, entries: u32) {
        self.largest_queue = self.largest_queue.max(entries);
    }

    pub(crate) fn largest_queue(self) -> u32 {
        self.largest_queue
    }

    /// Each queue has given this many completions, or all that it had.
    pub(crate) fn took(&mut self, completions: usize) {
        self.taken += completions as u64;
    }

    pub(crate) fn found_empty(&mut self) {
        self.taken += u64::from(self.largest_queue);
    }

    pub(crate) fn watermark(self) -> Watermark {
        Watermark(self.taken + u64::from(self.largest_queue))
    }

    /// Whether every completion that was queued at the watermark has been taken.
    pub(crate) fn passed(self, watermark: Watermark) -> bool {
        self.taken >= watermark.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watermark_is_passed_by_an_empty_queue_or_by_a_whole_queue_of_completions() {
        let mut progress = CqProgress::default();
        progress.add_queue(64);
        let first = progress.watermark();
        progress.took(63);
        assert!(!progress.passed(first));
        progress.took(1);
        assert!(progress.passed(first));

        let second = progress.watermark();
        assert!(!progress.passed(second));
        progress.found_empty();
        assert!(progress.passed(second));
    }
}
