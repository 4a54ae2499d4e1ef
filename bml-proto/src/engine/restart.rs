//! The life of the endpoint's own modules: activation, failure, suspension and return.

use btl_core::{Fault, Module, ModuleInfo};

use super::send::Notice;
use super::{Chore, Engine};
use crate::route::listing::{Listed, ModuleState};

pub(super) fn suspended() -> Fault {
    Fault::failed("the transport is suspended")
}

impl Engine {
    /// Open MPI's `add_procs`. A module that fails is shut down whole, and listed with its cause.
    pub fn activate(&mut self) {
        self.activated = true;
        // Shutting one does the chores, which may accept a connection on another.
        let mut failed = Vec::new();
        for index in 0..self.listing.modules.len() as u8 {
            if let Some(Err(fault)) = self.modules.get(index).map(Module::activate) {
                self.forget_events(index);
                failed.push((index, ModuleState::Failed(fault.to_string())));
            }
        }
        for (index, state) in failed {
            self.shut_module(index, state);
        }
    }

    /// Outside a job there is no agreement to report a failure, so it is logged here.
    pub(super) fn activate_on_first_use(&mut self) {
        if self.activated {
            return;
        }
        self.activate();
        for listed in &self.listing.modules {
            if let Some(cause) = listed.failure() {
                bml_host::log_later!(
                    WARN,
                    "{} failed in add_procs: {cause}; peers will use the other transports",
                    listed.label()
                );
            }
        }
    }

    pub fn reaches(&mut self, module: u8, remote: &ModuleInfo) -> bool {
        self.modules
            .get(module)
            .is_some_and(|module| module.reaches(remote))
    }

    pub(super) fn shut_module(&mut self, index: u8, state: ModuleState) {
        let fault = match &state {
            ModuleState::Failed(cause) | ModuleState::Lost(cause) => Fault::failed(cause),
            _ => suspended(),
        };
        self.set_module_state(index, state);
        drop(self.take_module(index, &fault));
    }

    fn set_module_state(&mut self, index: u8, state: ModuleState) {
        self.listing.modules[usize::from(index)].state = state;
        self.listing.revision += 1;
        self.wireup.set_listing(self.listing.encode());
    }

    /// A module that is going must not begin a handshake, which would outlive it.
    fn forget_events(&mut self, index: u8) {
        (self.chores)
            .retain(|chore| !matches!(chore, Chore::Handle(module, _) if *module == index));
    }

    fn take_module(&mut self, index: u8, fault: &Fault) -> Option<Box<dyn Module>> {
        self.forget_events(index);
        self.lose_module_rails(index, fault);
        self.do_chores();
        self.modules.remove(index)
    }

    pub(super) fn lose_module_rails(&mut self, module: u8, fault: &Fault) {
        self.wireup.handle_module_down(module, fault);
        self.follow_wireup();
        for peer in self.live_peers() {
            let rails = self.peers[peer]
                .route
                .mask(|rail| rail.plan.local == module && rail.link.is_some());
            // Standbys first, so that traffic does not move to a rail that is about to go too.
            for rail in (0..16).rev().filter(|rail| rails & 1 << rail != 0) {
                self.lose_rail(peer, rail, fault.clone(), true);
            }
        }
    }

    pub(super) fn redial_module(&mut self, module: u8) {
        let now = self.now();
        for peer in self.live_peers() {
            let remote = &mut self.peers[peer];
            if remote.channel.engaged {
                let rails = remote
                    .route
                    .rails
                    .iter_mut()
                    .filter(|rail| rail.plan.local == module && rail.link.is_none());
                rails.for_each(|rail| rail.health.dial_by(now));
                self.wake(peer);
            }
        }
    }

    /// Tells the peers in use that our modules have changed. The others learn it in a handshake.
    pub(super) fn announce_listing(&mut self) {
        self.modules.have_changed = true;
        for peer in self.live_peers() {
            self.send_listing(peer);
        }
    }

    pub(super) fn send_listing(&mut self, peer: u32) {
        let remote = &mut self.peers[peer];
        let unsent =
            (remote.channel.notices.iter()).any(|notice| matches!(notice, Notice::Listing));
        let listens = remote.refusal().is_none() && !remote.channel.said_goodbye;
        if listens && remote.route.was_reached() && !unsent {
            remote.channel.notices.push_back(Notice::Listing);
            self.peers.stir(peer);
            self.peers.mark_dirty(peer);
        }
    }

    /// A component's modules that are in the given state, with their ids.
    fn modules_of(
        &self,
        component: &str,
        wanted: impl Fn(&ModuleState) -> bool,
    ) -> Vec<(u8, Listed)> {
        let listed = (0..).zip(&self.listing.modules);
        let chosen =
            listed.filter(|(_, listed)| listed.component == component && wanted(&listed.state));
        chosen
            .map(|(index, listed)| (index, listed.clone()))
            .collect()
    }

    /// Announces that a component is about to go, so that peers take its going calmly. Returns
    /// the peers to wait for.
    pub fn begin_suspend(&mut self, component: &str) -> crate::Result<Vec<u32>> {
        self.check_open()?;
        self.activate_on_first_use();
        for (index, _) in self.modules_of(component, |state| *state == ModuleState::Up) {
            self.set_module_state(index, ModuleState::Suspended);
        }
        self.announce_listing();
        self.finish();
        Ok(self.live_peers())
    }

    /// Whether the peer has all that was sent so far, or cannot be told now.
    pub fn is_up_to_date(&self, peer: u32, mark: &mut Option<(u32, u64)>) -> bool {
        let remote = &self.peers[peer];
        let channel = &remote.channel;
        if channel
            .notices
            .iter()
            .all(|notice| !matches!(notice, Notice::Listing))
        {
            mark.get_or_insert((remote.epoch, channel.outbound.next()));
        }
        let confirmed = |(epoch, end)| epoch != remote.epoch || channel.outbound.acked() >= end;
        remote.route.connected() == 0 || mark.is_some_and(confirmed)
    }

    /// Releases a suspended component's modules. What they had not delivered is replayed.
    pub fn finish_suspend(&mut self, component: &str) -> Result<(), Fault> {
        let mut result = Ok(());
        for (index, _) in self
            .modules_of(component, |state| *state == ModuleState::Suspended)
            .into_iter()
            .rev()
        {
            if let Some(module) = self.take_module(index, &suspended()) {
                result = result.and(module.finalize());
            }
        }
        self.finish();
        result
    }

    /// The component's modules that could be opened again, as last advertised.
    pub fn resumable(&self, component: &str) -> Vec<ModuleInfo> {
        let gone = self.modules_of(component, |state| {
            matches!(state, ModuleState::Suspended | ModuleState::Lost(_))
        });
        gone.into_iter()
            .filter(|(index, _)| !self.modules.is_open(*index))
            .map(|(_, listed)| listed.info)
            .collect()
    }

    /// Puts reopened modules back in their places, by name. Those that fail stay as they were.
    pub fn resume(
        &mut self,
        component: &str,
        mut opened: Vec<Box<dyn Module>>,
    ) -> Result<(), Fault> {
        let alone = self
            .listing
            .modules
            .iter()
            .all(|listed| listed.component == component || listed.state != ModuleState::Up);
        let mut result = Ok(());
        for (index, listed) in self.modules_of(component, |state| {
            matches!(state, ModuleState::Suspended | ModuleState::Lost(_))
        }) {
            if self.modules.is_open(index) || self.closed {
                continue;
            }
            let found = opened
                .iter()
                .position(|module| module.info().name == listed.info.name);
            let restored = match found.map(|at| opened.swap_remove(at)) {
                Some(module) => self.restore(index, module, alone),
                None => Err(Fault::failed(format_args!(
                    "{} has not come back",
                    listed.label()
                ))),
            };
            result = result.and(restored);
        }
        self.announce_listing();
        self.finish();
        result
    }

    fn restore(
        &mut self,
        index: u8,
        mut module: Box<dyn Module>,
        alone: bool,
    ) -> Result<(), Fault> {
        let listed = &mut self.listing.modules[usize::from(index)];
        let (old, new) = (&listed.info, module.info().clone());
        let kept = |address| new.addresses.contains(address);
        if let Some(address) = old
            .addresses
            .first()
            .filter(|address| alone && !kept(address))
        {
            let label = listed.label();
            return Err(Fault::failed(format_args!(
                "{label} could not listen on {address} again, and no other transport can tell peers of a new address"
            )));
        }
        if new.limits.max_frame < old.limits.max_frame {
            return Err(Fault::failed(format_args!(
                "{} came back with smaller frames",
                listed.label()
            )));
        }
        module.activate()?;
        self.modules
            .install(index, module)
            .map_err(|error| Fault::call("epoll_ctl", error))?;
        self.listing.modules[usize::from(index)].info.addresses = new.addresses;
        self.set_module_state(index, ModuleState::Up);
        self.redial_module(index);
        Ok(())
    }
}
