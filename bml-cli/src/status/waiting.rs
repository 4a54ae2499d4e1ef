//! What the ranks of a job are waiting for, in a few lines however many they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bml::control::{WaitKind, Waiting, is_standing};

use super::figures::{self, safe};
use super::survey::{Job, Rank, Wait};
use crate::output;

/// A shorter wait is ordinary work.
const NOTABLE: Duration = Duration::from_secs(1);
/// Waits of one kind are told apart by peer and tag only while that makes so few lines.
const MOST_VARIANTS: usize = 3;

/// Who waits, for how long at most, and for what.
pub struct Line {
    pub who: String,
    pub age: Duration,
    pub what: String,
}

pub fn notable<'a>(rank: &Rank<'a>) -> Vec<Wait<'a>> {
    let mut waits = rank.waits();
    waits.retain(|it| it.waiting.age >= NOTABLE && !is_standing(it.waiting));
    waits
}

/// A rank, or else a process.
pub fn name(rank: &Rank<'_>) -> String {
    match (rank.rank, rank.process.pid) {
        (Some(rank), _) => format!("rank {rank}"),
        (None, Some(pid)) => format!("pid {pid}"),
        (None, None) => "a process".to_owned(),
    }
}

pub fn names(ranks: &[&Rank<'_>]) -> String {
    match ranks
        .iter()
        .map(|it| it.rank)
        .collect::<Option<BTreeSet<_>>>()
    {
        Some(numbers) => figures::ranks(&numbers),
        None => figures::some_of(BTreeSet::from_iter(ranks.iter().map(|it| name(it)))),
    }
}

pub fn peer_name(peer: u32, rank: Option<u32>, host: Option<&str>) -> String {
    let name = rank.map_or_else(|| format!("peer {peer}"), |rank| format!("rank {rank}"));
    host.map_or_else(|| name.clone(), |host| format!("{name} on {}", safe(host)))
}

fn whom(wait: &Wait<'_>) -> String {
    (wait.waiting.peer).map_or("anyone".to_owned(), |peer| {
        peer_name(peer, wait.rank, wait.host)
    })
}

/// `whom` is its peer, or those of all the waits that it stands for.
fn phrase(waiting: &Waiting, whom: &str) -> String {
    match (&waiting.collective, waiting.kind) {
        (Some(collective), _) => format!("in {}, for {whom}", safe(collective)),
        (_, WaitKind::StartUp) => "in start-up, for the job's other ranks".to_owned(),
        (_, WaitKind::Barrier) => format!("in a barrier, for {whom}"),
        (_, WaitKind::Receive) => format!("to receive from {whom}"),
        (_, WaitKind::Probe) => format!("in a probe, for a message from {whom}"),
        (_, WaitKind::Transfer) => format!("for the rest of a message from {whom}"),
        (_, WaitKind::SendForReceive) => format!("to send to {whom}, for its receive"),
        (_, WaitKind::SendForCredit) => format!("to send to {whom}, for credit"),
        (_, WaitKind::SendForRail) => format!("to send to {whom}, for a rail"),
        (_, WaitKind::Send) => format!("to send to {whom}, for delivery"),
        (_, WaitKind::Access) => format!("for an access to the memory of {whom}"),
        (_, WaitKind::Flush) => format!("in a flush, for {whom}"),
        (_, WaitKind::Close) if waiting.peer.is_none() => {
            "to close at exit, for its peers".to_owned()
        }
        (_, WaitKind::Close) => format!("to close, for {whom}"),
    }
}

fn group(waiting: &Waiting) -> String {
    (waiting.context.as_ref()).map_or(String::new(), |name| format!(", in \"{}\"", safe(name)))
}

fn in_full(wait: &Wait<'_>) -> String {
    let waiting = wait.waiting;
    let mut text = phrase(waiting, &whom(wait));
    // A runtime packs other fields above its program's tag, and may ignore some of those.
    match waiting.tag {
        Some((_, ignored)) if ignored & 0xffff == 0xffff => text += ", any tag",
        Some((tag @ ..=0x7fff_ffff, _)) => text += &format!(", tag {tag}"),
        Some((tag, _)) => text += &format!(", tag {tag:#x}"),
        None => {}
    }
    if let Some(bytes) = waiting
        .bytes
        .filter(|_| waiting.kind != WaitKind::Receive && waiting.collective.is_none())
    {
        text += &format!(", {}", output::bytes(bytes));
    }
    if waiting.count > 1 && waiting.collective.is_none() {
        text += &format!(" (and {} more)", waiting.count - 1);
    }
    text + &group(waiting)
}

fn in_brief(waits: &[(&Rank<'_>, Wait<'_>)]) -> String {
    let whom = match waits
        .iter()
        .map(|(_, it)| it.rank)
        .collect::<Option<BTreeSet<_>>>()
    {
        Some(ranks) => figures::ranks(&ranks),
        None => figures::some_of(BTreeSet::from_iter(waits.iter().map(|(_, it)| whom(it)))),
    };
    let waiting = waits[0].1.waiting;
    phrase(waiting, &whom) + &group(waiting)
}

/// The longest waits come first. With `all`, only those that are just alike share a line.
pub fn lines(job: &Job<'_>, all: bool) -> Vec<Line> {
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for rank in &job.ranks {
        for wait in notable(rank) {
            let it = wait.waiting;
            let kind = it.collective.as_ref().ok_or((it.kind, it.peer.is_none()));
            classes
                .entry((kind, &it.context))
                .or_default()
                .push((rank, wait));
        }
    }
    let line = |what: String, waits: &[(&Rank<'_>, Wait<'_>)]| Line {
        who: names(&Vec::from_iter(waits.iter().map(|(rank, _)| *rank))),
        age: waits
            .iter()
            .map(|(_, it)| it.waiting.age)
            .max()
            .unwrap_or_default(),
        what,
    };
    let mut lines = Vec::new();
    for waits in classes.into_values() {
        let mut variants = BTreeMap::<_, Vec<_>>::new();
        (waits.iter()).for_each(|it| variants.entry(in_full(&it.1)).or_default().push(*it));
        match all || variants.len() <= MOST_VARIANTS {
            true => lines.extend(variants.into_iter().map(|(what, waits)| line(what, &waits))),
            false => lines.push(line(in_brief(&waits), &waits)),
        }
    }
    lines.sort_by_key(|it| std::cmp::Reverse(it.age.as_secs()));
    lines
}

/// The ranks here that others wait for, and that wait for nobody. They are where to look.
pub fn laggards<'j, 'a>(job: &'j Job<'a>) -> Vec<&'j Rank<'a>> {
    let waits = Vec::from_iter(job.ranks.iter().map(notable));
    let awaited = BTreeSet::from_iter(waits.iter().flatten().flat_map(|it| it.rank));
    let is_laggard = |rank: &Rank<'_>| rank.rank.is_some_and(|it| awaited.contains(&it));
    let idle = job
        .ranks
        .iter()
        .zip(&waits)
        .filter(|(_, waits)| waits.is_empty());
    idle.map(|(rank, _)| rank)
        .filter(|it| is_laggard(it) && it.problem().is_none())
        .collect()
}
