//! The messages with which every call begins, and the algorithms that fit into them.
//!
//! Whatever the call, one message goes each way along each edge of the [`Skeleton`], and a rank sends
//! the next only when it has checked the last. So ranks whose calls differ still meet, and every rank
//! finds out. A rank sends or receives nothing else until it knows that all agree.

use super::steps::{Schedule, Span};
use crate::layout::{Layout, Skeleton};

/// The opening alone.
pub(super) fn barrier(schedule: &mut Schedule, skeleton: &Skeleton) {
    doubling(schedule, skeleton, Span::EMPTY);
}

/// An all-reduce by recursive doubling: the fewest rounds, each with all the data.
pub(super) fn doubling(schedule: &mut Schedule, skeleton: &Skeleton, data: Span) {
    let theirs = schedule.allocate(data.len);
    up(schedule, skeleton, data, theirs);
    for &partner in &skeleton.partners {
        swap(schedule, partner, data, theirs);
        schedule.reduce(data, theirs);
    }
    down(schedule, skeleton, data);
}

/// Rabenseifner's all-reduce: a reduce-scatter by recursive halving, and an all-gather that retraces it.
pub(super) fn halving(schedule: &mut Schedule, skeleton: &Skeleton, data: Span, width: usize) {
    // What this rank keeps in a round, and what it leaves to its partner.
    let halves = |round: usize| {
        (0..=round).fold((data, Span::EMPTY), |(whole, _), round| {
            let middle = (whole.len / width).div_ceil(2) * width;
            let (low, high) = (whole.first(middle), whole.part(middle..whole.len));
            match skeleton.corner >> round & 1 {
                0 => (low, high),
                _ => (high, low),
            }
        })
    };
    let theirs = schedule.allocate(match skeleton.children[..] {
        [] => halves(0).0.len,
        _ => data.len,
    });
    up(schedule, skeleton, data, theirs);
    for (round, &partner) in skeleton.partners.iter().enumerate() {
        let (kept, left) = halves(round);
        swap(schedule, partner, left, theirs.first(kept.len));
        schedule.reduce(kept, theirs.first(kept.len));
    }
    for (round, &partner) in skeleton.partners.iter().enumerate().rev() {
        let (kept, left) = halves(round);
        schedule.exchange((partner, kept), (partner, left));
    }
    down(schedule, skeleton, data);
}

/// A broadcast in which each message has the data if its sender has it and its receiver does not.
pub(super) fn flood(
    schedule: &mut Schedule,
    (layout, skeleton, rank): (&Layout, &Skeleton, u32),
    data: Span,
    root: u32,
) {
    let leads_to_root =
        |rank| std::iter::successors(Some(root), |&it| layout.parent(it)).any(|it| it == rank);
    let data_if = |is_carried: bool| if is_carried { data } else { Span::EMPTY };
    for &child in &skeleton.children {
        let received = schedule.receive_opening(child, data_if(leads_to_root(child)));
        schedule.wait(received);
    }
    if let Some(parent) = skeleton.parent {
        let has_it = leads_to_root(rank);
        swap(schedule, parent, data_if(has_it), data_if(!has_it));
    }
    let distance = skeleton.corner ^ layout.corner(root);
    for (round, &partner) in skeleton.partners.iter().enumerate() {
        let (gives, gets) = (distance >> round == 0, distance >> round == 1);
        swap(schedule, partner, data_if(gives), data_if(gets));
    }
    for &child in skeleton.children.iter().rev() {
        schedule.send_opening(child, data_if(!leads_to_root(child)));
    }
}

fn swap(schedule: &mut Schedule, peer: u32, sent: Span, received: Span) {
    let sent = schedule.send_opening(peer, sent);
    let received = schedule.receive_opening(peer, received);
    schedule.wait(received);
    schedule.wait(sent);
}

/// Adds the children's data. A rank with a parent then trades the sum for the result.
fn up(schedule: &mut Schedule, skeleton: &Skeleton, data: Span, theirs: Span) {
    for &child in &skeleton.children {
        let received = schedule.receive_opening(child, theirs);
        schedule.wait(received);
        schedule.reduce(data, theirs);
    }
    if let Some(parent) = skeleton.parent {
        let sent = schedule.send_opening(parent, data);
        schedule.wait(sent);
        let received = schedule.receive_opening(parent, data);
        schedule.wait(received);
    }
}

fn down(schedule: &mut Schedule, skeleton: &Skeleton, data: Span) {
    for &child in skeleton.children.iter().rev() {
        schedule.send_opening(child, data);
    }
}
