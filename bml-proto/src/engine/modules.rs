//! The endpoint's modules, and what each of their connections is for.

use std::time::Duration;

use btl_core::wireup::Link;
use btl_core::{Conn, Fault, Frame, Module, RegionId, Sent};
use rustc_hash::FxHashSet;

use super::Environment;
use crate::health::{Time, bits};

/// TCP may hold an acknowledgement back for 40 ms, so a shorter round trip says nothing of the path.
const SLOW: Duration = Duration::from_millis(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Closed,
    Handshake,
    Rail {
        peer: u32,
        rail: u8,
    },
    /// Taken off its rail during a poll, and closed after it. Until then its numbered frames are
    /// still delivered, since the far end may forget a frame that has reached the sink.
    Retired {
        peer: u32,
        epoch: u32,
    },
}

#[derive(Default)]
pub(super) struct Slot {
    /// Absent when shut, and while it is being polled.
    pub module: Option<Box<dyn Module>>,
    /// Rises when the module is shut, which ends all its registrations.
    pub generation: u32,
    pub regions: FxHashSet<RegionId>,
    pub port_down: Option<Fault>,
    roles: Vec<Role>,
    pub idle_sweeps: u32,
    /// When the module has asked for a full poll.
    pub due: Option<Time>,
}

/// Sets of modules are bits.
pub(super) struct Modules {
    pub environment: Box<dyn Environment>,
    pub slots: Vec<Slot>,
    pub open: u32,
    /// Can be polled without a system call.
    pub in_memory: u32,
    /// Recently used, and so polled on every turn. The others are found by their descriptors.
    pub hot: u32,
    /// Used since the last sweep.
    pub used: u32,
    pub gathered: u32,
    /// One has been suspended or lost, so a handshake may have carried an old listing.
    pub have_changed: bool,
}

impl Modules {
    pub fn new(environment: Box<dyn Environment>, count: usize) -> Self {
        let slots = std::iter::repeat_with(Slot::default).take(count).collect();
        Self {
            environment,
            slots,
            open: 0,
            in_memory: 0,
            hot: 0,
            used: 0,
            gathered: 0,
            have_changed: false,
        }
    }

    pub fn install(&mut self, index: u8, module: Box<dyn Module>) -> std::io::Result<()> {
        if let Some(descriptor) = module.descriptor() {
            self.environment.watch(index, descriptor)?;
        }
        self.open |= 1 << index;
        self.hot |= 1 << index;
        self.in_memory |= u32::from(module.info().limits.polls_memory) << index;
        self.slots[usize::from(index)].module = Some(module);
        Ok(())
    }

    /// Takes a module out with its registrations withdrawn, so that no leak blocks its teardown.
    pub fn remove(&mut self, index: u8) -> Option<Box<dyn Module>> {
        let slot = &mut self.slots[usize::from(index)];
        let generation = slot.generation + 1;
        let Slot {
            module,
            regions,
            roles,
            ..
        } = std::mem::replace(
            slot,
            Slot {
                generation,
                ..Slot::default()
            },
        );
        let mut module = module?;
        for (conn, _) in (0..).zip(roles).filter(|(_, role)| *role != Role::Closed) {
            module.close(Conn(conn));
        }
        regions
            .into_iter()
            .for_each(|region| module.deregister(region));
        if let Some(descriptor) = module.descriptor() {
            self.environment.unwatch(descriptor);
        }
        for set in [
            &mut self.open,
            &mut self.in_memory,
            &mut self.hot,
            &mut self.used,
            &mut self.gathered,
        ] {
            *set &= !(1 << index);
        }
        Some(module)
    }

    pub fn is_open(&self, index: u8) -> bool {
        self.open & 1 << index != 0
    }

    /// A module that is called on is hot, since the call may have left it work.
    #[inline(always)]
    pub fn get(&mut self, index: u8) -> Option<&mut dyn Module> {
        let module = self.slots[usize::from(index)].module.as_deref_mut()?;
        self.hot |= 1 << index;
        self.used |= 1 << index;
        Some(module)
    }

    /// A connection's round trip if it is a slow one, and otherwise zero.
    pub fn slowness(&self, link: Link) -> Duration {
        let module = self.slots[usize::from(link.module)].module.as_ref();
        let round_trip = module.map(|module| module.round_trip(link.conn));
        round_trip.filter(|time| *time >= SLOW).unwrap_or_default()
    }

    pub fn host_answers(&self, link: Link) -> Option<bool> {
        let module = self.slots[usize::from(link.module)].module.as_ref()?;
        module.host_answers(link.conn)
    }

    #[inline(always)]
    pub fn send(&mut self, link: Link, frame: Frame<'_>, gather: bool) -> bool {
        self.gathered |= (u32::from(gather) << link.module) & self.open;
        self.get(link.module)
            .is_some_and(|module| module.send(link.conn, frame, gather) == Sent::Yes)
    }

    #[inline]
    pub fn flush(&mut self) {
        for index in bits(std::mem::take(&mut self.gathered)) {
            if let Some(module) = &mut self.slots[index].module {
                module.flush();
            }
        }
    }

    #[inline]
    pub fn role(&self, link: Link) -> Role {
        let roles = &self.slots[usize::from(link.module)].roles;
        roles
            .get(link.conn.0 as usize)
            .copied()
            .unwrap_or(Role::Closed)
    }

    /// The peer and the rail that a connection serves.
    #[inline(always)]
    pub fn rail_of(&self, link: Link) -> Option<(u32, usize)> {
        match self.slots[usize::from(link.module)]
            .roles
            .get(link.conn.0 as usize)?
        {
            Role::Rail { peer, rail } => Some((*peer, usize::from(*rail))),
            _ => None,
        }
    }

    pub fn set_role(&mut self, link: Link, role: Role) {
        let roles = &mut self.slots[usize::from(link.module)].roles;
        let index = link.conn.0 as usize;
        roles.resize(roles.len().max(index + 1), Role::Closed);
        roles[index] = role;
    }
}
