//! The messages with which every call begins, and the algorithms that fit into them.
//!
//! Whatever the call, one message goes each way along each edge of the [`Skeleton`], and a rank sends
//! those of a round only when it has checked the last round's. So ranks whose calls differ still meet, and every rank
//! finds out. A rank sends or receives nothing else until it knows that all agree.

use super::skeleton::{Round, Skeleton, Units};
use super::steps::{Schedule, Span};

/// The opening alone.
pub(super) fn barrier(schedule: &mut Schedule, skeleton: &Skeleton) {
    doubling(schedule, skeleton, Span::EMPTY);
}

/// An all-reduce by recursive doubling: the fewest rounds, each with all the data.
pub(super) fn doubling(schedule: &mut Schedule, skeleton: &Skeleton, data: Span) {
    let others = skeleton.rounds.first().map_or(1, |it| it.members.len() - 1);
    let room = schedule.allocate(others * data.len);
    up(schedule, skeleton, data, room.first(data.len));
    for round in &skeleton.rounds {
        combine(schedule, round, |_| data, room);
    }
    down(schedule, skeleton, data);
}

/// Rabenseifner's all-reduce: a reduce-scatter by recursive halving, and an all-gather that retraces it.
pub(super) fn halving(schedule: &mut Schedule, skeleton: &Skeleton, data: Span, width: usize) {
    let rounds = &skeleton.rounds;
    let divide = |whole: Span, round: &Round, member: usize| {
        whole.piece(
            member,
            (whole.len / width).div_ceil(round.members.len()) * width,
        )
    };
    // What a member of this rank's round keeps.
    let share = |round: usize, member| {
        let whole = (rounds[..round].iter()).fold(data, |whole, it| divide(whole, it, it.own));
        divide(whole, &rounds[round], member)
    };
    let from_others = (rounds.first()).map_or(0, |it| (it.members.len() - 1) * share(0, 0).len);
    let from_child = skeleton.children.first().map_or(0, |_| data.len);
    let room = schedule.allocate(from_others.max(from_child));
    up(schedule, skeleton, data, room.first(data.len));
    for (index, round) in rounds.iter().enumerate() {
        combine(schedule, round, |member| share(index, member), room);
    }
    for (index, round) in rounds.iter().enumerate().rev() {
        let posted = schedule.record(|schedule| {
            for (_, peer) in round.others() {
                schedule.send(peer, share(index, round.own));
            }
            for (member, peer) in round.others() {
                schedule.receive(peer, share(index, member));
            }
        });
        schedule.wait_for_all(posted);
    }
    down(schedule, skeleton, data);
}

/// Sends each member its `share`, and reduces this rank's with what they send, in the members' order.
fn combine(schedule: &mut Schedule, round: &Round, share: impl Fn(usize) -> Span, room: Span) {
    let (own, sum) = (round.own, share(round.own));
    let slot = |member: usize| room.piece(member - usize::from(member > own), sum.len);
    meet(schedule, round, &share, slot);
    // Since two operands commute, the sum of the earlier members can be added to this rank's.
    for member in 1..own {
        schedule.reduce(slot(0), slot(member));
    }
    for member in (0..own.min(1)).chain(own + 1..round.members.len()) {
        schedule.reduce(sum, slot(member));
    }
}

fn meet(
    schedule: &mut Schedule,
    round: &Round,
    sent: impl Fn(usize) -> Span,
    received: impl Fn(usize) -> Span,
) {
    let posted = schedule.record(|schedule| {
        for (member, peer) in round.others() {
            schedule.send_opening(peer, sent(member));
        }
        for (member, peer) in round.others() {
            schedule.receive_opening(peer, received(member));
        }
    });
    schedule.wait_for_all(posted);
}

/// A broadcast in which each message has the data if its sender has it and its receiver does not.
pub(super) fn flood(
    schedule: &mut Schedule,
    (units, skeleton, rank): (&Units<'_>, &Skeleton, u32),
    data: Span,
    root: u32,
) {
    let leads_to_root =
        |rank| std::iter::successors(Some(root), |&it| units.parent(it)).any(|it| it == rank);
    let data_if = |is_carried: bool| if is_carried { data } else { Span::EMPTY };
    for &child in &skeleton.children {
        let received = schedule.receive_opening(child, data_if(leads_to_root(child)));
        schedule.wait(received);
    }
    if let Some(parent) = skeleton.parent {
        let has_it = leads_to_root(rank);
        let sent = schedule.send_opening(parent, data_if(has_it));
        let received = schedule.receive_opening(parent, data_if(!has_it));
        schedule.wait(received);
        schedule.wait(sent);
    }
    for round in &skeleton.rounds {
        let first = (skeleton.corner / round.stride) as usize - round.own;
        let has_it = |member| first + member == (units.corner(root) / round.stride) as usize;
        meet(
            schedule,
            round,
            |_| data_if(has_it(round.own)),
            |member| data_if(has_it(member)),
        );
    }
    for &child in skeleton.children.iter().rev() {
        schedule.send_opening(child, data_if(!leads_to_root(child)));
    }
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
