//! Joins wire-up to the modules: dials, module events, and connections that become rails.

use btl_core::wireup::{Action, Admission, Allowance, Link, RailId};
use btl_core::{Address, Class, Conn, Dial, Event, Fault, FaultKind, Frame, Module};

use super::modules::Role;

use super::rails::Blocked;
use super::standby::Need;
use super::{Chore, Engine};
use crate::ErrorKind;
use crate::channel::Malformed;
use crate::channel::frame::{Signal, Status};
use crate::health::{DeathWatch, Time};
use crate::route::listing::{Listing, ModuleState};
use crate::route::pairing;

impl Chore {
    fn link(&self) -> Option<Link> {
        match *self {
            Self::Send(link, _) | Self::Salvage(link) | Self::Close(link) => Some(link),
            Self::Handle(
                module,
                Event::Incoming { conn, .. }
                | Event::Connected(conn)
                | Event::Arriving(conn)
                | Event::Writable(conn)
                | Event::ReadDone { conn, .. }
                | Event::ReadRefused { conn, .. }
                | Event::Broken(conn, _),
            ) => Some(Link { module, conn }),
            Self::Handle(..) | Self::Unpin(_) => None,
        }
    }
}

impl Engine {
    pub(super) fn do_chores(&mut self) {
        while let Some(chore) = self.chores.pop_front() {
            match chore {
                Chore::Handle(module, event) if self.modules.is_open(module) => {
                    self.handle_event(module, event)
                }
                Chore::Handle(..) => {}
                Chore::Send(link, bytes) => {
                    if !self.modules.send(
                        link,
                        Frame {
                            header: &bytes,
                            payload: &[],
                            class: Class::Control,
                        },
                        false,
                    ) {
                        let fault = Fault::new(
                            FaultKind::Rejected,
                            "the connection would not take the handshake",
                        );
                        self.wireup.handle_broken(link, fault);
                    }
                }
                Chore::Salvage(link) => {
                    if let Role::Rail { peer, .. } = self.modules.role(link) {
                        self.salvage(peer, link);
                    }
                }
                Chore::Close(link) => self.close_link(link),
                Chore::Unpin(pin) => self.unpin(pin),
            }
            self.follow_wireup();
        }
    }

    fn close_link(&mut self, link: Link) {
        match self.modules.role(link) {
            // The channel carries on. An orderly close would look like the end of this process, and
            // would spend the link on queued bytes that nobody will read.
            Role::Retired { peer, epoch } if epoch == self.peers[peer].epoch => {
                self.salvage(peer, link);
                self.end_link(link, |module, conn| module.abort(conn));
            }
            _ => self.end_link(link, |module, conn| module.close(conn)),
        }
    }

    fn end_link(&mut self, link: Link, end: fn(&mut dyn Module, Conn)) {
        if self.modules.role(link) != Role::Closed
            && let Some(module) = self.modules.get(link.module)
        {
            module.flush();
            end(module, link.conn);
        }
        self.modules.set_role(link, Role::Closed);
        // The number may be used again, and must not inherit these.
        self.chores.retain(|chore| chore.link() != Some(link));
    }

    /// Moves the unacknowledged frames that a connection holds to the backlog.
    fn salvage(&mut self, peer: u32, link: Link) {
        let remote = &mut self.peers[peer];
        let (outbound, pool) = (&mut remote.channel.outbound, &mut self.pool);
        if let Some(module) = self.modules.get(link.module) {
            module.release(link.conn, outbound.acked() as u32);
            module.salvage(link.conn, &mut |seq, frame| {
                outbound.hold(outbound.widen_kept(seq), [frame, &[]], pool);
                remote.counters.frames_replayed += 1;
            });
        }
        for rail in &mut remote.route.rails {
            rail.ahead = rail.keeps && rail.link != Some(link);
        }
        self.peers.mark_dirty(peer);
    }

    /// Sends a status frame by a chore, and so before anything else that the rail is owed.
    pub(super) fn signal_ahead(&mut self, peer: u32, rail: usize, signal: Signal) {
        let remote = &self.peers[peer];
        let status = Status {
            ack: remote.channel.inbound.next(),
            grant: remote.channel.inbound.grant(),
            signal,
        };
        if let Some(link) = remote.route.rails[rail].link {
            (self.chores).push_back(Chore::Send(link, status.encode().to_vec()));
        }
    }

    /// Takes a rail's connection away, to be closed by a chore.
    pub(super) fn disconnect(&mut self, peer: u32, rail: usize) {
        let remote = &mut self.peers[peer];
        let rail = &mut remote.route.rails[rail];
        let Some(link) = rail.link.take() else { return };
        remote.channel.fetches.reclaim(rail);
        rail.serving.clear();
        rail.signals.clear();
        (rail.blocked, rail.keeps, rail.broken) = (Blocked::default(), false, None);
        (rail.ahead, rail.asked_at) = (false, None);
        self.wireup.handle_rail_closed(rail.id(remote.id), link);
        self.modules.set_role(
            link,
            Role::Retired {
                peer,
                epoch: remote.epoch,
            },
        );
        self.chores.push_back(Chore::Close(link));
    }

    fn handle_event(&mut self, module: u8, event: Event) {
        let role = |engine: &Self, conn| engine.modules.role(Link { module, conn });
        match event {
            Event::Incoming {
                conn,
                greeting,
                return_address,
            } => {
                self.handle_incoming(Link { module, conn }, greeting, return_address);
            }
            Event::Connected(conn) => {
                let now = self.now();
                self.wireup.handle_connected(Link { module, conn }, now);
            }
            Event::Arriving(conn) => {
                if let Role::Rail { peer, rail } = role(self, conn) {
                    self.peers[peer].route.rails[usize::from(rail)].mid_frame = true;
                    self.hear(peer, rail.into());
                }
            }
            Event::Exhausted => self.free_descriptors(Need::Now),
            Event::Writable(conn) => {
                if let Role::Rail { peer, rail } = role(self, conn) {
                    let (remote, rail) = (&mut self.peers[peer], usize::from(rail));
                    if std::mem::take(&mut remote.route.rails[rail].blocked).control {
                        remote.channel.watchdog.handle_unblocked(rail);
                    }
                    self.peers.mark_dirty(peer);
                }
            }
            Event::ReadDone { conn, token } | Event::ReadRefused { conn, token } => {
                if let Role::Rail { peer, rail } = role(self, conn) {
                    self.handle_read_end(
                        peer,
                        usize::from(rail),
                        token,
                        matches!(event, Event::ReadDone { .. }),
                    );
                }
            }
            Event::Broken(conn, fault) => match role(self, conn) {
                Role::Rail { peer, rail } => self.handle_broken(peer, usize::from(rail), fault),
                Role::Handshake => self.wireup.handle_broken(Link { module, conn }, fault),
                Role::Closed | Role::Retired { .. } => {}
            },
            Event::PortDown(fault) => {
                self.modules.slots[usize::from(module)].port_down = Some(fault.clone());
                self.lose_module_rails(module, &fault);
            }
            Event::PortUp => {
                self.modules.slots[usize::from(module)].port_down = None;
                self.redial_module(module);
            }
            Event::Failed(fault) => {
                bml_host::log_later!(
                    WARN,
                    "{}{} failed ({fault}), and is shut down; its traffic moves to other rails",
                    self.peers.own_prefix(),
                    self.listing.modules[usize::from(module)].label()
                );
                self.shut_module(module, ModuleState::Lost(fault.to_string()));
                self.announce_listing();
            }
            _ => {}
        }
    }

    /// A dialler closes a rail's old connection as it takes up the new one, and the close may be
    /// seen first. It is a fault only if the new one fails too.
    fn handle_broken(&mut self, peer: u32, index: usize, fault: Fault) {
        let remote = &mut self.peers[peer];
        let rail = &mut remote.route.rails[index];
        let id = rail.id(remote.id);
        if self.wireup.has_successor(id) {
            rail.broken = Some(fault);
        } else {
            self.lose_rail(peer, index, fault, true);
        }
    }

    fn handle_incoming(
        &mut self,
        link: Link,
        greeting: btl_core::Greeting,
        return_address: Option<Address>,
    ) {
        if self.wireup.is_for_another(&greeting) {
            return self.end_link(link, |module, conn| module.disown(conn));
        }
        let now = self.now();
        let peers = &self.peers;
        let card_secret = |id| peers.card(peers.find(id)?).map(|card| *card.secret());
        let admission =
            match self.closed && self.peers.live.iter().all(|peer| self.has_ended(*peer)) {
                true => Admission::Reject,
                false => self
                    .wireup
                    .handle_incoming(link, greeting, card_secret, now),
            };
        if admission != Admission::Accept {
            self.close_link(link);
        }
        if admission != Admission::Reject {
            self.activate_on_first_use();
            self.free_descriptors(Need::Reserve);
        }
        self.tick_by(now + self.settings.connect_timeout);
        match (admission, return_address) {
            // Shutting a module that failed to activate does the chores, which may have closed it.
            (Admission::Accept, _) if self.modules.role(link) == Role::Handshake => self
                .modules
                .get(link.module)
                .into_iter()
                .for_each(|module| module.accept(link.conn)),
            (Admission::DialBack(rail), Some(address)) => {
                // If it fails, the peer asks again.
                let deadline = now + self.settings.connect_timeout;
                self.connect(rail, &address, deadline, Allowance::default())
                    .ok();
            }
            _ => {}
        }
    }

    /// Dials a rail whose health has asked for it.
    pub(super) fn dial(&mut self, peer: u32, index: usize, now: Time) {
        let remote = &self.peers[peer];
        let rail = &remote.route.rails[index];
        let id = rail.id(remote.id);
        if self.wireup.is_connecting(id) {
            return;
        }
        let ours = &self.listing.modules[usize::from(id.local)];
        let theirs = remote
            .listing
            .as_ref()
            .map(|listing| &listing.modules[usize::from(id.remote)]);
        let address = theirs.and_then(|theirs| {
            pairing::dial_address(&ours.info, &theirs.info, rail.health.failures)
        });
        let limits = &ours.info.limits;
        // A first dial through memory is answered as soon as the peer runs.
        let deadline = now
            + match ours.info.host_only && limits.polls_memory && !rail.health.ever_up {
                true => self.wireup.patience(id.local),
                false => rail
                    .health
                    .dial_patience(limits.one_sided_connect, &self.settings),
            };
        let spare = remote.route.lane.is_some();
        let mut allowance = rail.health.allowance(now, spare, &self.settings);
        // A straggler holds a descriptor. Within a host, or on RDMA, no connect is that slow.
        allowance.straggles &= !(ours.info.host_only
            || limits.one_sided_connect
            || (spare && self.lacks_descriptors()));
        let result = match (
            theirs.map(|theirs| &theirs.state),
            address.or(rail.contact.as_ref()).cloned(),
        ) {
            (Some(ModuleState::Lost(cause)), _) => Err(Fault::failed(format_args!(
                "the peer's module failed: {cause}"
            ))),
            (_, None) => Err(Fault::failed("the two modules share no address family")),
            (_, Some(address)) => self.connect(id, &address, deadline, allowance),
        };
        if let Err(fault) = result {
            self.handle_dial_failed(peer, index, fault);
        }
    }

    fn connect(
        &mut self,
        rail: RailId,
        address: &Address,
        deadline: Time,
        allowance: Allowance,
    ) -> Result<(), Fault> {
        let listed = &self.listing.modules[usize::from(rail.local)];
        if let Some(fault) = &self.modules.slots[usize::from(rail.local)].port_down {
            return Err(fault.clone());
        }
        let module = match (&listed.state, self.modules.get(rail.local)) {
            (_, Some(module)) => module,
            (ModuleState::Failed(cause) | ModuleState::Lost(cause), None) => {
                return Err(Fault::failed(cause));
            }
            (_, None) => return Err(super::restart::suspended()),
        };
        let mut offer = self
            .wireup
            .offer(rail, listed.info.limits.one_sided_connect);
        offer.allowance = allowance;
        let conn = module.connect(Dial::new(rail.peer, address, offer.greeting))?;
        let link = Link {
            module: rail.local,
            conn,
        };
        self.modules.set_role(link, Role::Handshake);
        self.wireup.handle_dialled(link, offer, deadline);
        self.tick_by(deadline);
        Ok(())
    }

    /// Acts on what wire-up has decided. It calls no module.
    pub(super) fn follow_wireup(&mut self) {
        while let Some(action) = self.wireup.poll_action() {
            let live = |engine: &Self, id| {
                engine
                    .peers
                    .find(id)
                    .filter(|peer| engine.peers.get(*peer).is_some())
            };
            match action {
                Action::Send(link, bytes) => self.chores.push_back(Chore::Send(link, bytes)),
                Action::Close(link) => self.chores.push_back(Chore::Close(link)),
                Action::Up {
                    link,
                    rail,
                    listing,
                } => {
                    if !self.attach(link, rail, &listing) {
                        self.wireup.handle_rail_closed(rail, link);
                        self.chores.push_back(Chore::Close(link));
                    }
                }
                Action::Failed(rail, fault) => {
                    if let Some(peer) = live(self, rail.peer)
                        && let Some(index) =
                            self.peers[peer].route.position(rail.local, rail.remote)
                    {
                        if !self.wireup.has_successor(rail)
                            && let Some(fault) = self.peers[peer].route.rails[index].broken.take()
                        {
                            self.lose_rail(peer, index, fault, true);
                        }
                        self.handle_dial_failed(peer, index, fault);
                    }
                }
                Action::Superseded(id) => live(self, id)
                    .into_iter()
                    .for_each(|peer| self.handle_superseded(peer)),
                Action::Refused(id) => {
                    let peer = self.peer_by_id(id);
                    self.give_up(
                        peer,
                        ErrorKind::PeerFailed,
                        "has given this process up, or removed it; its own output should say why",
                    );
                }
            }
        }
    }

    /// Puts a proven connection on its rail. False if it has none.
    fn attach(&mut self, link: Link, id: RailId, listing: &[u8]) -> bool {
        let peer = self.peer_by_id(id.peer);
        if self.has_ended(peer) {
            self.reopen(peer);
        }
        if self.closed {
            self.drain_by(peer, self.close_deadline);
        }
        if self.handle_listing(peer, listing).is_err() {
            if let Some(index) = self.peers[peer].route.position(id.local, id.remote) {
                self.handle_dial_failed(
                    peer,
                    index,
                    Fault::failed(
                        "the peer's list of modules is unreadable; is it another version?",
                    ),
                );
            }
            return false;
        }
        self.engage(peer, false);
        let Some(index) = self.peers[peer].route.position(id.local, id.remote) else {
            return false;
        };
        if self.has_ended(peer) {
            return false;
        }
        self.disconnect(peer, index);
        self.modules.set_role(
            link,
            Role::Rail {
                peer,
                rail: index as u8,
            },
        );
        let remote = &mut self.peers[peer];
        let may_be_stale = self.modules.have_changed && !remote.route.was_reached();
        let rail = &mut remote.route.rails[index];
        rail.link = Some(link);
        rail.signal(
            remote
                .channel
                .watchdog
                .open_probe()
                .map_or(Signal::Plain, Signal::Ping),
        );
        remote.channel.watchdog.handle_connected(index);
        if rail.is_up() || (rail.health.ever_up && remote.route.lane.is_none()) {
            remote.channel.watchdog.handle_replaced();
        }
        remote.route.death = DeathWatch::default();
        let was_up = rail.is_up();
        rail.health.handle_connected();
        let first = rail.is_up() && !was_up;
        // The listener takes the connection up at its first whole frame, so that must be a short one.
        self.signal_ahead(peer, index, Signal::Plain);
        if may_be_stale {
            self.send_listing(peer);
        }
        self.reroute(
            peer,
            first.then_some(super::failover::Change::Connected(index)),
        );
        self.free_descriptors(Need::ReserveSparing(peer, index));
        true
    }

    /// Takes in the peer's description of its modules. The first one fixes the rails.
    pub(super) fn handle_listing(&mut self, peer: u32, bytes: &[u8]) -> Result<(), Malformed> {
        let listing =
            Listing::decode(bytes).map_err(|_| Malformed("its list of modules is unreadable"))?;
        let remote = &mut self.peers[peer];
        let Some(known) = &mut remote.listing else {
            let plans = pairing::plan((self.id, &self.listing), (remote.id, &listing));
            remote.listing = Some(listing);
            for rail in remote.replan(plans, &self.listing) {
                self.wireup.cancel_dial(rail.id(remote.id));
            }
            remote.channel.engaged = false;
            return Ok(());
        };
        if listing.modules.len() != known.modules.len() {
            return Err(Malformed("its list of modules has changed in length"));
        }
        if listing.revision > known.revision {
            let old = std::mem::replace(known, listing);
            self.redial_returned(peer, &old);
        }
        Ok(())
    }

    /// Dials the peer's modules that are back since its `old` listing. A dial that is under way
    /// may be to an address where nothing will ever answer, so it starts again.
    fn redial_returned(&mut self, peer: u32, old: &Listing) {
        let now = self.now();
        let remote = &mut self.peers[peer];
        let Some(new) = remote.listing.as_ref().filter(|_| remote.channel.engaged) else {
            return self.wake(peer);
        };
        for rail in &mut remote.route.rails {
            let [was, is] =
                [old, new].map(|listing| &listing.modules[usize::from(rail.plan.remote)]);
            let changed = was.state != is.state || was.info.addresses != is.info.addresses;
            if changed && is.state == ModuleState::Up && rail.link.is_none() {
                self.wireup.cancel_dial(rail.id(remote.id));
                rail.health.dial_afresh(now);
            }
        }
        self.wake(peer);
    }
}
