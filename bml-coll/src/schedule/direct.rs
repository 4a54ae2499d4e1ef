//! Each block straight from the rank that has it to the one that needs it.

use super::steps::{Schedule, Span, WIDEST_WINDOW};

/// `sent` and `received` give the block for each rank, which may be empty. In stage `n` a rank sends
/// to the one `n` above it, so no rank has all the others send to it at once.
pub(super) fn exchange(
    schedule: &mut Schedule,
    (rank, size): (u32, u32),
    sent: impl Fn(u32) -> Span,
    received: impl Fn(u32) -> Span,
) {
    let start = |schedule: &mut Schedule, stage: usize| {
        let distance = stage as u32 + 1;
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        schedule.receive(from, received(from));
        schedule.send(to, sent(to));
    };
    schedule.copy(received(rank), sent(rank));
    schedule.pipeline((size as usize - 1, WIDEST_WINDOW), start, |_, _| {});
}
