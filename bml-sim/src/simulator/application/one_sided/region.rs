//! Exposed memory as its owner sees it. Once revoked it is poisoned, so a late read spoils a get and
//! a late write shows.

use bml_proto::{AtomicOp, ErrorKind, Exposure, RegionKey, Revocation, Rights, View};
use btl_core::Span;
use fastrand::Rng;

use super::record::{Draft, Verb};
use crate::simulator::application::lending;
use crate::simulator::clock::Micros;
use crate::simulator::memory::{self, Buffer};
use crate::simulator::random::{one_in, pick};
use crate::simulator::tally::Count;
use crate::simulator::world::World;

/// At least this much poison lies on each side.
const GUARD: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// One node uses it, so its contents follow from the order of that node's accesses.
    Private,
    /// Its owner keeps changing it while it is read.
    Churned,
    Counter,
    /// The next region is what it guards. With how often it has been taken.
    Lock {
        taken: u64,
    },
    Guarded,
}

enum State {
    Exposed,
    /// With when the owner stops waiting for reads.
    Revoking(Vec<Revocation>, Micros),
    /// With what it held.
    Sealed(Vec<u8>),
}

pub struct Region {
    pub owner: usize,
    pub role: Role,
    pub rights: Rights,
    pub base: u64,
    pub initial: Vec<u8>,
    /// How far its start is from a multiple of 8.
    pub skew: usize,
    /// It is revoked once its owner has run this often while it is in use.
    pub revoke_after: Option<u32>,
    /// Only the runs in which a device can reach it count for that.
    pub aims_at_reads: bool,
    /// Two keys name the same memory.
    keys: Vec<RegionKey>,
    buffer: Buffer,
    start: usize,
    state: State,
    /// The count of altered packets when it was last looked through.
    altered: u64,
}

impl Region {
    pub fn expose(
        world: &mut World,
        owner: usize,
        (role, rights): (Role, Rights),
        initial: Vec<u8>,
    ) -> Self {
        let (rng, len) = (&mut world.rng, initial.len());
        let is_scripted = matches!(role, Role::Private | Role::Churned);
        let skew = pick(rng, &[0, 0, 1, 4, 7]) * usize::from(is_scripted);
        let mut buffer = Buffer::blank(len + 3 * GUARD);
        let start = GUARD + buffer.span().start().addr().wrapping_neg() % 8 + skew;
        buffer.bytes_mut()[start..][..len].copy_from_slice(&initial);
        let keys = (0..pick(rng, &[1, 1, 2])).map(|_| rng.u64(..).into());
        let region = Self {
            keys: keys.collect(),
            owner,
            role,
            rights,
            base: pick(rng, &[0, 0, 1 << 40]),
            initial,
            skew,
            revoke_after: None,
            aims_at_reads: false,
            buffer,
            start,
            state: State::Exposed,
            altered: 0,
        };
        lending::lend(world, owner, region.buffer.span());
        for key in &region.keys {
            let mut exposure = Exposure::new(region.view(), rights);
            exposure.base = region.base;
            (world.nodes[owner].worker().expose(*key, exposure)).expect("keys do not collide");
        }
        (world.network.lock().exposed).add(region.span(), role == Role::Churned);
        region
    }

    pub fn len(&self) -> usize {
        self.initial.len()
    }

    pub fn view(&self) -> View {
        memory::view(self.span())
    }

    fn span(&self) -> Span {
        (self.buffer.span().part(self.start, self.len())).expect("it lies inside")
    }

    /// What it holds, or held when it was revoked.
    pub fn contents(&self) -> &[u8] {
        match &self.state {
            State::Sealed(bytes) => bytes,
            _ => &self.buffer.bytes()[self.start..][..self.len()],
        }
    }

    pub fn any_key(&self, rng: &mut Rng) -> RegionKey {
        pick(rng, &self.keys)
    }

    pub fn is_exposed(&self) -> bool {
        matches!(self.state, State::Exposed)
    }

    /// Present while it is being revoked.
    pub fn deadline(&self) -> Option<Micros> {
        match self.state {
            State::Revoking(_, deadline) => Some(deadline),
            _ => None,
        }
    }

    pub fn causes_to_refuse(&self, draft: &Draft<'_>) -> Vec<ErrorKind> {
        if draft.wrong_key.is_some() || !self.is_exposed() {
            return vec![ErrorKind::UnknownKey];
        }
        let (unit, writes) = match draft.verb {
            Verb::Atomic(update, _) => (update.datatype().size(), update.op() != AtomicOp::Load),
            verb => (1, verb == Verb::Put),
        };
        let is_denied = match self.rights {
            Rights::Read => writes,
            Rights::Write => draft.verb.fetches(),
            Rights::ReadWrite => false,
        };
        let is_outside = draft.offset < 0 || draft.offset as usize + draft.len > self.len();
        let is_misaligned = (self.skew as isize + draft.offset) % unit as isize != 0;
        let causes = [
            is_denied.then_some(ErrorKind::Denied),
            is_outside.then_some(ErrorKind::OutOfRange),
            is_misaligned.then_some(ErrorKind::Misaligned),
        ];
        causes.into_iter().flatten().collect()
    }

    /// Whether a packet has been altered since this was last asked.
    pub fn may_show_altered_bytes(&mut self, world: &World) -> bool {
        let altered = world.network.lock().tally.get(Count::Altered);
        std::mem::replace(&mut self.altered, altered) != altered && self.role == Role::Private
    }

    /// The owner has run.
    pub fn observe(&mut self, world: &mut World, in_use: bool) {
        let is_read =
            || (world.network.lock()).can_reach(world.nodes[self.owner].ports(), self.span());
        let counts = in_use && (!self.aims_at_reads || is_read());
        if let Some(runs) = self.revoke_after.as_mut().filter(|_| counts) {
            *runs = runs.saturating_sub(1);
            if *runs == 0 && world.nodes[self.owner].is_open() {
                self.begin_revoke(world);
            }
        }
        if let State::Revoking(revocations, deadline) = &mut self.state {
            let worker = world.nodes[self.owner].worker();
            if are_quiet(revocations, worker) || *deadline <= world.now() {
                self.finish_revoke(world);
            }
        }
    }

    pub fn begin_revoke(&mut self, world: &mut World) {
        if !self.is_exposed() {
            return;
        }
        trace!(
            world.clock,
            "n{} revokes a {:?} region", self.owner, self.role
        );
        let (now, worker) = (world.now(), world.nodes[self.owner].worker());
        let begin = |key: &RegionKey| worker.begin_revoke(*key).expect("it is exposed");
        let mut revocations = Vec::from_iter(self.keys.iter().map(begin));
        let waits = !are_quiet(&mut revocations, worker);
        world.tally.add(Count::RevokeWaited, waits.into());
        let patience = worker.settings().suspect_timeout.as_micros() as Micros;
        let deadline = now + patience * Micros::from(!one_in(&mut world.rng, 3));
        self.state = State::Revoking(revocations, deadline);
    }

    /// Does nothing unless that has begun.
    pub fn finish_revoke(&mut self, world: &mut World) {
        let State::Revoking(revocations, _) = &mut self.state else {
            return;
        };
        let worker = world.nodes[self.owner].worker();
        // Stopping a read costs its connection.
        if !are_quiet(revocations, worker) {
            world.excuses.disturb(self.owner, None);
            world.tally.note(Count::RevokeForced);
        }
        (revocations.drain(..)).for_each(|it| worker.finish_revoke(it));
        self.seal(world);
    }

    /// From now on nothing may touch it.
    pub fn seal(&mut self, world: &mut World) {
        if matches!(self.state, State::Sealed(_)) {
            return;
        }
        let net = &mut *world.network.lock();
        let reached = net.can_reach(world.nodes[self.owner].ports(), self.span());
        require!(Fenced, !reached, "a device can reach a revoked region");
        net.exposed.remove(self.span());
        self.state = State::Sealed(self.contents().to_vec());
        let range = self.start..self.start + self.len();
        self.buffer.bytes_mut()[range].fill(memory::POISON_BYTE);
    }

    /// With no access under way, none may have left a read or a registration behind.
    pub fn check_idle(&self, world: &World) {
        (world.network.lock()).check_handed_back(world.nodes[self.owner].ports(), self.span());
    }

    pub fn check_untouched(&self) {
        let (before, rest) = self.buffer.bytes().split_at(self.start);
        let (inside, after) = rest.split_at(self.len());
        let owner = self.owner;
        require!(
            Refused,
            memory::is_poison(before) && memory::is_poison(after),
            "something wrote beside a region of n{owner}"
        );
        require!(
            Fenced,
            memory::is_poison(inside),
            "a region of n{owner} was written after it was revoked"
        );
    }
}

fn are_quiet(revocations: &mut [Revocation], worker: &mut bml_proto::Worker) -> bool {
    let busy = (revocations.iter_mut()).filter_map(|it| (!worker.poll_revoke(it)).then_some(()));
    busy.count() == 0
}
