//! The regions and accesses of a run, and how the programs begin an access.

use bml_proto::{Access, AtomicOp, Datatype, Location, Notify, Update};

use super::record::{Draft, Fate, Purpose, Record, Verb};
use super::region::Region;
use crate::simulator::checks;
use crate::simulator::memory::Buffer;
use crate::simulator::random::one_in;
use crate::simulator::world::World;

/// Marks the tokens of accesses. The rest of one is its record's place.
pub const TOKEN: u64 = 1 << 63;

#[derive(Default)]
pub struct Book {
    pub regions: Vec<Region>,
    /// Every access of the run, in the order in which they were begun.
    pub records: Vec<Record>,
    /// The places of the unfinished ones.
    pub open: Vec<usize>,
}

impl Book {
    /// Gives the record's place, unless the worker would not take it.
    pub fn begin(
        &mut self,
        world: &mut World,
        n: usize,
        region: usize,
        draft: Draft<'_>,
    ) -> Option<usize> {
        let (place, target) = (self.records.len(), &self.regions[region]);
        let mut record = Record::new(n, region, &draft, target.causes_to_refuse(&draft));
        let at = Location {
            key: (draft.wrong_key).unwrap_or_else(|| target.any_key(&mut world.rng)),
            offset: target.base.wrapping_add_signed(draft.offset as i64),
        };
        let room = draft.verb.fetches().then(|| Buffer::blank(draft.len));
        let into = room.map(|room| record.lend(world, room).incoming());
        let access = match draft.verb {
            Verb::Put if one_in(&mut world.rng, 3) => Access::PutCopy(draft.bytes),
            Verb::Put => Access::Put(record.lend(world, Buffer::holding(draft.bytes)).outgoing()),
            Verb::Get => Access::Get(into.expect("it fetches")),
            Verb::Atomic(update, _) => Access::Atomic {
                update,
                count: draft.len / update.datatype().size(),
                operands: draft.bytes,
                expected: draft.expected,
                fetched: into,
            },
        };
        let notify = match draft.purpose {
            Purpose::Unwatched => Notify::Nobody,
            _ => Notify::queue(TOKEN | place as u64),
        };
        let node = &mut world.nodes[n];
        let peer = node.peer_of(target.owner).expect("it was resolved");
        let result = node.worker().access(peer, at, access, notify);
        trace!(world.clock, "n{n}: access {place} is {record:?}");
        match &result {
            Ok(_) if notify == Notify::Nobody => record.fate = Fate::Unwatched,
            Ok(_) => self.open.push(place),
            Err(error) => {
                checks::error(world, n, error);
                record.fate = Fate::Refused;
                record.hand_back(world);
            }
        }
        self.records.push(record);
        result.is_ok().then_some(place)
    }
}

pub fn atomic(op: AtomicOp, datatype: Datatype, fetches: bool) -> Verb {
    let update = Update::new(op, datatype).expect("integers take every operation");
    Verb::Atomic(update, fetches)
}
