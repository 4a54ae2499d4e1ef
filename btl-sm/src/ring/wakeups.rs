//! How one end of a ring asks to be told of the other's next store, so that it can stop watching.
//!
//! The waiter writes its request and then looks at the ring. The other end writes to the ring and
//! then looks at the request. One of them sees the other only if both order their two steps, which
//! as a rule takes a fence each. On a busy ring that is a poor bargain, since frames are many and
//! requests are few. So the waiter may waive the other's fence, and must then follow its next
//! request with a [global barrier](Barrier::Global).

use std::sync::atomic::Ordering::Relaxed;

use crate::memory::Memory;

// The values of a request word.
const WATCHING: u64 = 0;
const ASKED: u64 = 1;
const FENCE_WAIVED: u64 = 2;
/// No waiter writes this.
const NEVER: u64 = u64::MAX;

/// What must come between a request and the waiter's last look at the ring.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Barrier {
    /// A fence in this thread.
    Local,
    /// A fence in every running thread of the peer as well, which the kernel can arrange.
    Global,
}

/// One end's use of the request words at `OURS` and `THEIRS`.
pub(super) struct Wakeups<const OURS: usize, const THEIRS: usize> {
    /// The value of their word that lets us skip the fence.
    skip_on: u64,
    waived: bool,
}

impl<const OURS: usize, const THEIRS: usize> Wakeups<OURS, THEIRS> {
    /// A waiver is of use only to a process that the peer's global barriers reach.
    pub(super) fn new(reached_by_barriers: bool) -> Self {
        Self {
            skip_on: if reached_by_barriers {
                FENCE_WAIVED
            } else {
                NEVER
            },
            waived: false,
        }
    }

    /// After a store: true if the peer is sure to see it, so that [`claim`](Self::claim) is not
    /// needed.
    #[inline(always)]
    pub(super) fn is_watched(&self, memory: &impl Memory) -> bool {
        memory.compiler_fence();
        memory.load(THEIRS, Relaxed) == self.skip_on
    }

    /// After a store: whether the peer must be told. It is told once for each request.
    #[inline]
    pub(super) fn claim(&self, memory: &impl Memory) -> bool {
        memory.fence();
        memory.load(THEIRS, Relaxed) == ASKED && memory.swap(THEIRS, WATCHING, Relaxed) == ASKED
    }

    /// Lets the peer skip its fence. This cancels any request, so the caller must be watching.
    pub(super) fn waive_fence(&mut self, memory: &impl Memory) {
        self.waived = true;
        // A needless store would take the line from the peer, which reads it all the time.
        if memory.load(OURS, Relaxed) != FENCE_WAIVED {
            memory.swap(OURS, FENCE_WAIVED, Relaxed);
        }
    }

    /// Ends any waiver, and asks to be told of the peer's next store if that is `wanted`.
    pub(super) fn ask(&mut self, memory: &impl Memory, wanted: bool) -> Barrier {
        if wanted || self.waived {
            memory.swap(OURS, if wanted { ASKED } else { WATCHING }, Relaxed);
        }
        match std::mem::take(&mut self.waived) {
            true => Barrier::Global,
            false => Barrier::Local,
        }
    }
}
