//! Explores every interleaving of wire-up between two endpoints, within bounds on the number of
//! dials and faults.
//!
//! Any packet may be delayed for any time. A fault cuts one direction of a connection for good, or
//! has a handshake run out of time at one end, so that what was sent to it comes late.

mod model;

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use model::{Model, Name, RAILS};

/// One dial may only learn that the epoch has ended, and the next only a higher bid.
const MOST_REDIALS: usize = 3;
/// The first request to dial back after an epoch has ended is ignored, in case it is stale.
const DOUBTED_REQUESTS: usize = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Bounds {
    rails: u8,
    dials: u8,
    faults: u8,
    epoch_ends: u8,
}

#[derive(Debug, Clone, Copy)]
enum Move {
    Dial(usize, u8),
    Deliver(Name, usize),
    Lose(Name, usize),
    TimeOut(Name, usize),
    EndEpoch(usize),
}

struct Search {
    bounds: Bounds,
    most_redials: usize,
    seen: HashSet<u64>,
    path: Vec<Move>,
    /// States with nothing on the way.
    rests: usize,
}

impl Search {
    fn visit(&mut self, model: &Model, left: Bounds) {
        if !self.seen.insert(model.fingerprint(left)) {
            return;
        }
        if model.deliveries().next().is_none() {
            self.check_rest(model, left);
        }
        for step in moves(model, left) {
            self.path.push(step);
            let (mut next, mut left) = (model.clone(), left);
            match step {
                Move::Dial(side, rail) => {
                    left.dials -= 1;
                    next.dial(side, rail);
                }
                Move::Deliver(name, side) => next.deliver(name, side),
                Move::Lose(name, side) => {
                    left.faults -= 1;
                    next.cut(name, side);
                }
                Move::TimeOut(name, side) => {
                    left.faults -= 1;
                    next.fail(name, side);
                }
                Move::EndEpoch(side) => {
                    left.epoch_ends -= 1;
                    next.end_epoch(side);
                }
            }
            self.visit(&next, left);
            self.path.pop();
        }
    }

    fn check_rest(&mut self, model: &Model, left: Bounds) {
        self.rests += 1;
        let unharmed = Bounds {
            dials: self.bounds.dials,
            ..left
        } == self.bounds;
        let mut settled = model.clone();
        settled.settle();
        for rail in 0..left.rails {
            if unharmed && model.was_dialled(rail) {
                assert!(
                    model.is_wired(rail),
                    "rail {rail} needs a retry without a fault"
                );
            }
            let sound = settled.is_wired(rail) || settled.is_bare(rail);
            assert!(
                sound,
                "rail {rail} has a spare, or ends that are not each other's"
            );
        }
        // Either side must be able to mend every rail alone.
        for side in 0..2 {
            let mut mended = settled.clone();
            for _ in 0..self.most_redials {
                for rail in 0..left.rails {
                    if !mended.is_wired(rail) {
                        mended.dial(side, rail);
                        mended.settle();
                    }
                }
            }
            let wired = (0..left.rails).all(|rail| mended.is_wired(rail));
            assert!(wired, "side {side} cannot connect again");
        }
    }
}

fn moves(model: &Model, left: Bounds) -> Vec<Move> {
    let mut moves: Vec<_> = (model.deliveries())
        .map(|(name, side)| Move::Deliver(name, side))
        .collect();
    if left.faults > 0 {
        moves.extend(
            model
                .deliveries()
                .map(|(name, side)| Move::Lose(name, side)),
        );
        moves.extend(
            model
                .handshakes()
                .map(|(name, side)| Move::TimeOut(name, side)),
        );
    }
    for side in 0..2 {
        let rails = (0..left.rails).filter(|rail| left.dials > 0 && model.may_dial(side, *rail));
        moves.extend(rails.map(|rail| Move::Dial(side, rail)));
        moves.extend((left.epoch_ends > 0).then_some(Move::EndEpoch(side)));
    }
    moves
}

fn explore(rails: usize, dials: u8, faults: u8, epoch_ends: u8) {
    let bounds = Bounds {
        rails: rails as u8,
        dials,
        faults,
        epoch_ends,
    };
    for one_sided in [false, true] {
        let mut search = Search {
            bounds,
            most_redials: MOST_REDIALS + DOUBTED_REQUESTS * usize::from(one_sided),
            seen: HashSet::new(),
            path: Vec::new(),
            rests: 0,
        };
        let visit = AssertUnwindSafe(|| search.visit(&Model::new(one_sided), bounds));
        let held = catch_unwind(visit).is_ok();
        assert!(held, "one-sided: {one_sided}; after {:?}", search.path);
        let (states, rests) = (search.seen.len(), search.rests);
        eprintln!("{bounds:?}, one-sided: {one_sided}: {states} states, {rests} at rest");
    }
}

#[test]
fn two_rails_wire_up_in_every_order() {
    explore(RAILS, 2, 1, 0);
}

#[test]
fn a_redial_survives_lost_and_late_messages() {
    explore(1, 3, 1, 0);
}

#[test]
fn no_channel_meets_two_epochs() {
    explore(RAILS, 2, 0, 1);
    explore(1, 2, 0, 2);
}

#[test]
#[ignore = "takes minutes unless optimised; `make explore` runs it"]
fn wider_bounds() {
    explore(RAILS, 4, 1, 0);
    explore(RAILS, 3, 2, 0);
    explore(RAILS, 3, 0, 2);
    explore(1, 4, 2, 0);
    explore(1, 3, 1, 2);
}
