//! Makes, accepts and closes connections, once no module is being polled.

use btl_core::wireup::{Admission, Allowance, Link, RailId};
use btl_core::{Address, Class, Dial, Fault, FaultKind, Frame, Greeting};

use super::links::{Deferred, Role};
use super::peers::{Peers, rail_id};
use super::standby::{self, Need};
use crate::channel::Channel;
use crate::io::Io;
use crate::path::{Cause, Evidence, PathId, Route};
use crate::route::module_list::{ModuleDescriptor, ModuleState};
use crate::shared::Shared;
use crate::time::Time;
use crate::transports::Transports;

/// Between so many dials comes a poll, which finds the peers that are dialling us meanwhile.
const DIALS_PER_POLL: u32 = 8;

pub(crate) struct Dialler<'a> {
    peers: &'a mut Peers,
    transports: &'a mut Transports,
    shared: &'a mut Shared,
}

impl<'a> Dialler<'a> {
    pub fn new(
        peers: &'a mut Peers,
        transports: &'a mut Transports,
        shared: &'a mut Shared,
    ) -> Self {
        Self {
            peers,
            transports,
            shared,
        }
    }

    /// Makes the next few of the dials that paths have asked for.
    pub fn dial_some(&mut self) {
        let mut made = 0;
        while made < DIALS_PER_POLL {
            let Some((peer, path)) = self.peers.links_mut().next_dial() else {
                return;
            };
            if self.is_worth_dialling(peer, path) {
                made += 1;
                self.peers.free_descriptors(Need::Reserve, self.shared);
                if let Some(Err(fault)) = self.try_dial(peer, path) {
                    (self.peers).handle_dial_failed(peer, path, fault, self.shared);
                }
            }
        }
        self.peers.tick_now();
    }

    /// If it is not, the path is told when to ask again.
    fn is_worth_dialling(&mut self, peer: u32, path: PathId) -> bool {
        let route = self.peers.table().get(peer).map(Channel::route);
        // The epoch may have ended since, or the paths may have been planned afresh.
        let Some(route) = route.filter(|it| path < it.len() && it[path].health().is_dialling())
        else {
            return false;
        };
        if route.primary().is_some() && self.awaits_module(route, path) {
            self.peers.visit(peer, self.shared, |channel, _| {
                channel.connection_mut().paths_mut().await_module(path);
            });
            return false;
        }
        let peers = self.peers.table().live().len();
        if standby::can_wait(route, path, peers, self.shared) {
            self.peers.rest(peer, path, self.shared);
            return false;
        }
        // Two dials that cross cost twice the memory and system calls, and one is thrown away. Over
        // shared memory the caller is of our own user, so it can be believed before its proof.
        let rail = (self.shared.names.id(peer)).map(|id| rail_id(id, route[path].plan()));
        let crosses = route[path].shares_memory()
            && !route[path].health().was_ever_up()
            && rail.is_some_and(|rail| self.peers.wireup().has_caller(rail));
        if crosses {
            self.peers.visit(peer, self.shared, |channel, shared| {
                channel.with_paths(shared, |paths, cx| paths.await_caller(path, cx));
            });
        }
        !crosses
    }

    /// Whether dials fail for want of a module or port, whose return will be reported.
    fn awaits_module(&self, route: &Route, id: PathId) -> bool {
        let (path, local) = (&route[id], route[id].plan().local);
        let is_away =
            |it: &ModuleDescriptor| matches!(it.state, ModuleState::Away | ModuleState::Lost(_));
        path.link().is_none()
            && path.health().failures() > 0
            && (self.transports.port_fault(local).is_some()
                || !self.transports.is_open(local)
                || route.far_module(path).is_some_and(is_away))
    }

    fn try_dial(&mut self, peer: u32, id: PathId) -> Option<Result<(), Fault>> {
        let now = self.peers.now(self.shared);
        let (route, settings) = (self.peers.table().get(peer)?.route(), &self.shared.settings);
        let (path, health) = (&route[id], route[id].health());
        let rail = rail_id(self.shared.names.id(peer)?, path.plan());
        if self.peers.wireup().is_connecting(rail) {
            return None;
        }
        // If both modules were away, each end would otherwise wait for the other's word.
        let may_be_back = path.has_missed_news() && route.primary().is_none();
        if let Some(ModuleState::Lost(cause)) = route.far_module(path).map(|far| &far.state)
            && !may_be_back
        {
            return Some(Err(Fault::failed(format!(
                "the peer's module failed: {cause}"
            ))));
        }
        let Some(address) = route
            .address(id, &self.shared.local, health.failures())
            .cloned()
        else {
            return Some(Err(Fault::failed(
                "the two modules share no address family",
            )));
        };
        let one_sided = path.limits().one_sided_connect;
        // A first dial through memory is answered as soon as the peer runs.
        let timeout = match path.shares_memory() && !health.was_ever_up() {
            true => self.peers.wireup().connect_timeout(rail.local),
            false => health.dial_timeout(one_sided, settings),
        };
        let spare = route.primary().is_some();
        let mut allowance = health.allowance(now, spare, settings);
        // A straggler may hold a descriptor. Within a host no connect is that slow.
        let is_short =
            || path.could_give_way() && standby::shortfall(&*self.shared.environment) > 0;
        allowance.straggles &= !(path.is_host_only() || (spare && is_short()));
        Some(self.connect(rail, &address, now + timeout, allowance))
    }

    fn connect(
        &mut self,
        rail: RailId,
        address: &Address,
        deadline: Time,
        allowance: Allowance,
    ) -> Result<(), Fault> {
        let (module, descriptor) = (
            rail.local,
            &self.shared.local.modules[usize::from(rail.local)],
        );
        if let Some(fault) = self.transports.port_fault(module) {
            return Err(fault.clone());
        }
        let one_sided = descriptor.info.limits.one_sided_connect;
        let mut offer = self.peers.wireup_mut().offer(rail, one_sided);
        offer.allowance = allowance;
        let dial = Dial::new(rail.peer, address, offer.greeting);
        let conn = self
            .transports
            .connect(module, dial)
            .unwrap_or_else(|| Err(Fault::failed(Cause::of_module(&descriptor.state))))?;
        let link = Link { module, conn };
        self.peers.links_mut().set_role(link, Role::Handshake);
        self.peers
            .wireup_mut()
            .handle_dialled(link, offer, deadline);
        self.peers.tick_by(Some(deadline));
        Ok(())
    }

    /// Decides what to do about a caller, and closes its connection unless that is to be taken.
    pub fn screen(&mut self, link: Link, greeting: Greeting) -> Admission {
        if self.peers.wireup().is_for_another(&greeting) {
            self.end(link, Transports::disown);
            return Admission::Reject;
        }
        let (now, names) = (self.peers.now(self.shared), &self.shared.names);
        let card_secret = |id| names.card(names.find(id)?).map(|card| *card.secret());
        let is_done =
            self.shared.shutdown.has_begun() && self.peers.table().iter().all(Channel::has_ended);
        let admission = match is_done {
            true => Admission::Reject,
            false => (self.peers.wireup_mut()).handle_incoming(link, greeting, card_secret, now),
        };
        if admission != Admission::Accept {
            self.close(link);
        }
        (self.peers).tick_by(Some(now + self.shared.settings.connect_timeout));
        admission
    }

    /// Takes a caller's connection, or dials it back. Our modules must have been activated.
    pub fn admit(&mut self, link: Link, admission: Admission, return_address: Option<Address>) {
        self.peers.free_descriptors(Need::Reserve, self.shared);
        match (admission, return_address) {
            // A module that failed to activate has taken its connections with it.
            (Admission::Accept, _) if *self.peers.links().role(link) == Role::Handshake => {
                self.transports.accept(link);
            }
            (Admission::DialBack(rail), Some(address)) => {
                let (began, settings) = (self.peers.now(self.shared), &self.shared.settings);
                let allowance = Allowance {
                    began,
                    each_step: settings.connect_timeout,
                    longest: settings.longest_timeout(),
                    straggles: true,
                };
                // If it fails, the peer asks again.
                (self.connect(rail, &address, began + allowance.each_step, allowance)).ok();
            }
            _ => {}
        }
    }

    /// Sends a frame of a handshake, or the first one after it.
    pub fn send(&mut self, link: Link, header: &[u8]) {
        let (payload, class) = (&[][..], Class::Control);
        let frame = Frame {
            header,
            payload,
            class,
        };
        if !self.transports.send_now(link, frame) {
            let text = "the connection would not take the handshake";
            (self.peers.wireup_mut()).handle_broken(link, Fault::new(FaultKind::Failed, text));
        }
    }

    pub fn handle_broken(&mut self, link: Link, fault: Fault) {
        if *self.peers.links().role(link) == Role::Handshake {
            return self.peers.wireup_mut().handle_broken(link, fault);
        }
        let Some((peer, path)) = self.peers.links().path_of(link) else {
            return;
        };
        let plan = self
            .peers
            .table()
            .get(peer)
            .map(|it| it.route()[path].plan());
        let rail = (self.shared.names.id(peer).zip(plan)).map(|(id, plan)| rail_id(id, plan));
        let successor = rail.is_some_and(|rail| self.peers.wireup().has_successor(rail));
        self.peers.visit(peer, self.shared, |channel, shared| {
            channel.with_paths(shared, |it, cx| {
                it.handle_broken(path, fault, successor, cx)
            });
        });
    }

    pub fn close(&mut self, link: Link) {
        match *self.peers.links().role(link) {
            // The channel carries on. An orderly close would look like the end of this process, and
            // would spend the link on queued bytes that nobody will read.
            Role::Retired { peer, epoch } if self.peers.is_current(peer, epoch) => {
                self.peers.visit(peer, self.shared, |channel, shared| {
                    (channel.connection_mut()).salvage(link, self.transports, &mut shared.pool);
                });
                self.peers.links_mut().defer(Deferred::Abort(link));
            }
            _ => self.end(link, Transports::close),
        }
    }

    /// Follows the salvage of every link that failed with this one, since a device can take long.
    pub fn abort(&mut self, link: Link) {
        match *self.peers.links().role(link) {
            Role::Retired { peer, epoch } if self.peers.is_current(peer, epoch) => {
                self.transports.flush();
                self.end(link, Transports::abort);
            }
            _ => self.end(link, Transports::close),
        }
    }

    fn end(&mut self, link: Link, end: fn(&mut Transports, Link)) {
        if self.peers.links_mut().close(link) {
            end(self.transports, link);
        }
    }

    /// Gives the peer up if a failed dial completes the case against it.
    pub fn judge_death(&mut self, peer: u32, path: PathId, evidence: Evidence) {
        let is_held = |link: Link| {
            let info = &self.shared.local.modules[usize::from(link.module)].info;
            let shares_memory = info.host_only && info.limits.polls_memory;
            self.transports.host_answers(link).unwrap_or(shares_memory)
        };
        let id = self.shared.names.id(peer);
        let held = id.is_some_and(|id| self.peers.wireup().handshakes_with(id).any(is_held));
        self.peers.visit(peer, self.shared, |channel, shared| {
            channel.with_paths(shared, |paths, cx| {
                if path < paths.route().len() {
                    paths.judge_death((path, evidence), held, self.transports, cx);
                }
            });
        });
    }
}
