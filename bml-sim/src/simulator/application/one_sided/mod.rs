//! The programs' puts, gets and atomics, from their start until their buffers are handed back.

mod book;
mod counter;
mod lock;
mod plan;
mod record;
mod region;
mod script;
mod turn;

use bml_proto::{Completion, Error};

use self::book::{Book, TOKEN};
use self::record::{Fate, Purpose, Record};
use self::region::{Region, Role};
use super::peers::Peers;
use crate::simulator::agenda::Task;
use crate::simulator::checks;
use crate::simulator::clock::Micros;
use crate::simulator::memory;
use crate::simulator::tally::Count;
use crate::simulator::world::World;

#[derive(Default)]
pub struct Accesses {
    book: Book,
}

impl Accesses {
    /// Plans programs that begin within `span` from now.
    pub fn plan(&mut self, world: &mut World, span: Micros) {
        plan::plan(&mut self.book, world, span);
    }

    /// Gives its region.
    pub fn add_counter(&mut self, world: &mut World, owner: usize) -> usize {
        plan::add_counter(&mut self.book, world, owner)
    }

    pub fn owns(completion: &Completion) -> bool {
        completion.token & TOKEN != 0
    }

    pub fn all_ended(&self) -> bool {
        self.book.open.is_empty() && !self.book.regions.iter().any(|it| it.deadline().is_some())
    }

    /// When a node must run, for a revocation that is about to lose patience.
    pub fn deadline(&self, n: usize) -> Option<Micros> {
        let own = self.book.regions.iter().filter(|it| it.owner == n);
        own.filter_map(Region::deadline).min()
    }

    /// Gives the node to flush at once, and the access that nothing else would answer for.
    pub fn perform(
        &mut self,
        world: &mut World,
        peers: &mut Peers,
        n: usize,
        (region, task): (usize, Task),
    ) -> Option<(usize, usize)> {
        let owner = self.book.regions[region].owner;
        peers.resolve(world, n, owner);
        match task {
            Task::Script(count) => {
                (0..count).for_each(|_| script::begin_scripted(&mut self.book, world, n, region))
            }
            Task::Count(times) => {
                (0..times).for_each(|_| counter::count(&mut self.book, world, n, region))
            }
            Task::CountUnwatched => {
                return Some((
                    owner,
                    counter::count_unwatched(&mut self.book, world, n, region)?,
                ));
            }
            Task::Stream(until) => counter::stream(&mut self.book, world, n, region, until),
            Task::Lock(rounds) => lock::lock(&mut self.book, world, n, region, rounds),
            Task::Revoke => self.book.regions[region].begin_revoke(world),
        }
        None
    }

    /// What an owner does after each call or poll.
    pub fn observe(&mut self, world: &mut World, n: usize) {
        for (index, region) in self.book.regions.iter_mut().enumerate() {
            if region.owner == n {
                let in_use = self
                    .book
                    .open
                    .iter()
                    .any(|it| self.book.records[*it].region == index);
                if region.may_show_altered_bytes(world) {
                    script::check_visible(region, index, &self.book.records);
                    world.tally.note(Count::ExposedScan);
                }
                region.observe(world, in_use);
            }
        }
    }

    /// The accesses that a flush begun now answers for.
    pub fn scope(&self, n: usize, to: usize) -> Vec<usize> {
        let is_for = |it: &Record| it.node == n && self.book.regions[it.region].owner == to;
        Vec::from_iter(
            (self.book.open.iter().copied()).filter(|it| is_for(&self.book.records[*it])),
        )
    }

    /// A flush has succeeded, so each of these must have been carried out or refused.
    pub fn confirm(&mut self, world: &mut World, scope: &[usize]) {
        for &place in scope {
            let record = &mut self.book.records[place];
            let region = &self.book.regions[record.region];
            if record.fate == Fate::Unwatched {
                // Its refusal would have gone to only one flush.
                if region.is_exposed() {
                    record.fate = Fate::Done;
                    counter::check_sums(region, record.region, &self.book.records);
                }
                continue;
            }
            let fate = record.fate;
            require!(
                Confirmed,
                !matches!(fate, Fate::Open | Fate::Lost),
                "a flush succeeded, and access {place} is {fate:?}"
            );
        }
        world.tally.add(Count::AccessFlushed, scope.len() as u64);
    }

    pub fn complete(&mut self, world: &mut World, n: usize, completion: Completion) {
        let (place, result) = ((completion.token & !TOKEN) as usize, completion.result);
        trace!(world.clock, "n{n}: access {place} ends with {result:?}");
        let at = self.book.open.iter().position(|it| *it == place);
        require!(ExactlyOnce, at.is_some(), "access {place} ended twice");
        self.book.open.retain(|it| *it != place);
        let record = &mut self.book.records[place];
        record.fate = judge(
            world,
            record,
            &self.book.regions[record.region],
            result.err(),
        );
        record.hand_back(world);
        if record.fate != Fate::Done {
            return;
        }
        world.tally.note(Count::Access);
        let (region, purpose) = (record.region, record.purpose);
        match purpose {
            Purpose::Script => {
                script::check_landed(&self.book.regions[region], &self.book.records[place..])
            }
            Purpose::Stream(until) => counter::stream(&mut self.book, world, n, region, until),
            Purpose::Lock(turn) => lock::take_turn(&mut self.book, world, place, turn),
            Purpose::Count | Purpose::Unwatched => {}
        }
    }

    /// The process begins to exit. Its worker must let go of all that it would write, and of every region.
    pub fn let_go(&mut self, world: &mut World, n: usize) {
        let own = |it: &&mut Region| it.owner == n;
        (self.book.regions.iter_mut().filter(own)).for_each(|it| it.finish_revoke(world));
        world.nodes[n].worker().let_go_of_buffers();
        for &place in &self.book.open {
            let record = &mut self.book.records[place];
            if record.node == n && record.verb.fetches() {
                record.hand_back(world);
            }
        }
        self.forget(world, n);
    }

    /// The node will see no more completions, and its regions are gone.
    pub fn forget(&mut self, world: &mut World, n: usize) {
        let own = Vec::from_iter(
            self.book
                .open
                .extract_if(.., |it| self.book.records[*it].node == n),
        );
        for place in own {
            self.book.records[place].fate = Fate::Lost;
        }
        (self.book.regions.iter_mut().filter(|it| it.owner == n)).for_each(|it| it.seal(world));
    }

    /// Revokes what the node still exposes, once nothing is under way.
    pub fn revoke_all(&mut self, world: &mut World, n: usize) {
        // A transfer with a peer that is gone lasts until the peer timeout.
        let is_settled = world.nodes.iter().all(|it| it.is_open()) && !world.scenario.uneven;
        for region in self.book.regions.iter_mut().filter(|it| it.owner == n) {
            if is_settled {
                region.check_idle(world);
            }
            region.begin_revoke(world);
            region.finish_revoke(world);
        }
    }

    /// With every endpoint gone, each region must hold what its accesses add up to.
    pub fn check_outcome(&self, world: &mut World) {
        for (index, region) in self.book.regions.iter().enumerate() {
            region.check_untouched();
            match region.role {
                Role::Private => script::check_history(world, region, index, &self.book.records),
                Role::Churned => script::check_churned(world, region, index, &self.book.records),
                Role::Counter => counter::check(world, region, index, &self.book.records),
                Role::Lock { .. } | Role::Guarded => {}
            }
        }
        for (place, record) in self.book.records.iter().enumerate() {
            require!(
                HandedBack,
                record.returned().is_none_or(memory::is_poison),
                "the buffer of access {place} was written late"
            );
        }
    }
}

/// An access must fail if there is a cause to, and only then.
fn judge(world: &mut World, record: &Record, region: &Region, error: Option<Error>) -> Fate {
    let Some(error) = error else {
        require!(Refused, record.causes.is_empty(), "{record:?} succeeded");
        return Fate::Done;
    };
    let Some(count) = record::count_of_refusal(error.kind()) else {
        checks::error(world, record.node, &error);
        world.tally.note(Count::AccessLost);
        return Fate::Lost;
    };
    let was_revoked = count == Count::UnknownKey && !region.is_exposed();
    let caused = was_revoked || record.causes.contains(&error.kind());
    require!(Refused, caused, "{record:?} ended with {error:?}");
    if was_revoked && error.to_string().contains("revoked meanwhile") {
        world.tally.note(Count::RevokedMidway);
        return Fate::Cut;
    }
    world.tally.note(count);
    Fate::Refused
}
