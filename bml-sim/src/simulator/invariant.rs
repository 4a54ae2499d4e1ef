//! What must hold in every run.

/// Ends the run unless the invariant holds.
macro_rules! require {
    ($invariant:ident, $holds:expr, $($detail:tt)*) => {
        assert!(
            $holds,
            "{:?} violated: {}",
            $crate::simulator::invariant::Invariant::$invariant,
            format_args!($($detail)*)
        )
    };
}

#[derive(Debug)]
pub enum Invariant {
    /// No message arrives twice, and none is lost while its channel lasts.
    ExactlyOnce,
    /// A receive gets the bytes, length, tag and sender of one message.
    Whole,
    /// No message overtakes an earlier one that the same receive accepts.
    InOrder,
    /// Nothing touches a buffer once its operation has ended.
    HandedBack,
    /// What a flush, a removal or a close confirms has been delivered.
    Confirmed,
    /// Each atomic takes effect once, unless it fails.
    AppliedOnce,
    /// A lock built on compare-and-swap has one holder, who sees the work of the earlier ones.
    Exclusive,
    /// A node's accesses to a peer take effect in the order in which they were begun.
    AccessOrder,
    /// An access that must be refused is, for its cause, and touches nothing. No other is.
    Refused,
    /// Nothing touches a region once it has been revoked.
    Fenced,
    /// Exposed memory, and what a get fetches, hold only bytes that were meant for them.
    Verified,
    /// A frame is kept until the peer has had it.
    Retained,
    /// Replay and unexpected data stay within their limits.
    Bounded,
    /// No rail, peer or operation fails without a cause.
    NoFalseAlarm,
    /// A rail has one connection, whose ends are each other's, and there are no others.
    Wiring,
    /// No registration outlives its use.
    NoLeak,
    /// On a healed network everything ends, and every rail comes back.
    Completion,
    /// Over slow links, work ends within a small multiple of what they need.
    Pace,
    /// A job on a sick rail and a sound one runs about as it does on the sound one alone.
    OneMoreRail,
    /// A drained rail carries nothing while another works.
    Drained,
    /// An endpoint with nothing to do sleeps, but for a few probes.
    Rest,
    /// The worker calls its modules only as their contract allows.
    Contract,
}
