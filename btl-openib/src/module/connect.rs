//! Forming a connection.
//!
//! The dialler connects the first lane, with the greeting. The reply tells it how many queues the
//! listener has, and it connects the other lanes, which the listener accepts on their token. When
//! all are ready the dialler sends a note, and the first thing to arrive opens the listener's end.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;

use btl_core::{Address, Conn, Dial, Event, Fault, Greeting};

use super::PortModule;
use super::connection::{Connection, Role};
use super::lane::{Lane, Stage};
use super::resources::queue_at;
use crate::verbs::{CmId, ConnectParams, Tuning};
use crate::wire::{Offer, PrivateData};

impl PortModule {
    pub(super) fn dial(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        self.resources.pd()?;
        if !self.port.up {
            return Err(Fault::failed("port down"));
        }
        let &Address::Ip { socket: peer, .. } = dial.address else {
            return Err(Fault::failed("openib needs an IP address to connect to"));
        };
        let source = self.port.source_for(peer.ip()).ok_or_else(|| {
            Fault::failed(format_args!(
                "the port has no address of the same family as {peer}"
            ))
        })?;
        let role = Role::Dialled {
            from: source.address,
            greeting: dial.greeting,
        };
        let token = RandomState::new().hash_one(peer);
        let conn = Conn(self.conns.insert(Connection::new(role, peer, token)) as u32);
        self.dial_lane(conn, 0)
            .inspect_err(|_| self.close_connection(conn))?;
        Ok(conn)
    }

    fn dial_lane(&mut self, conn: Conn, place: usize) -> Result<(), Fault> {
        let connection = &self.conns[conn.0 as usize];
        let (Role::Dialled { from, .. }, to) = (connection.role, connection.peer) else {
            return Ok(());
        };
        let id = CmId::new(&self.port.manager)?;
        id.set_tos(self.port.settings.tos)?;
        let slot = self.add_lane(conn, place, Stage::Resolving, id);
        self.lanes[slot]
            .id()?
            .resolve_address(SocketAddr::new(from.ip(), 0), to)
    }

    fn add_lane(&mut self, conn: Conn, place: usize, stage: Stage, mut id: CmId) -> usize {
        // A listener's tag is zero.
        id.set_tag(self.lanes.vacant_key() + 1);
        let slot = self.lanes.insert(Lane::new(conn, place, stage, id));
        self.conns[conn.0 as usize].lanes[place] = Some(slot);
        slot
    }

    pub(super) fn on_address_resolved(&mut self, slot: usize) -> Result<(), Fault> {
        let id = self.lanes[slot].id()?;
        self.port.check_owns(id)?;
        id.resolve_route()
    }

    pub(super) fn on_route_resolved(&mut self, conn: Conn, slot: usize) -> Result<(), Fault> {
        let params = self.equip(conn, slot, self.port.reads)?;
        let lane = &mut self.lanes[slot];
        if self.port.device.is_iwarp() {
            lane.dialling = Some(
                self.port
                    .dialler
                    .connect(slot, lane.id()?.clone(), params)?,
            );
        } else {
            lane.id()?.connect(&params)?;
        }
        lane.stage = Stage::Dialling;
        Ok(())
    }

    /// Gives a lane its queue pair, and describes it for the peer.
    fn equip(&mut self, conn: Conn, slot: usize, reads: u8) -> Result<ConnectParams, Fault> {
        let (port, lane) = (&self.port, &mut self.lanes[slot]);
        let connection = &mut self.conns[conn.0 as usize];
        let (credits, lends) =
            lane.equip(slot, port, &mut self.resources, &mut connection.ledger)?;
        let qp_number = lane.qp()?.number();
        self.lane_of_qp.insert(qp_number, slot);

        let (listening_on, greeting) = match connection.role {
            Role::Dialled { from, greeting } => (from.port(), greeting),
            Role::Listened(_) => (0, Greeting::default()),
        };
        let queue = queue_at(port, lane.place);
        let offer = Offer {
            lane: lane.place as u8,
            lanes: port.settings.queues.len() as u8,
            lends,
            outlives_deregistration: port.device.is_soft_iwarp(),
            mtu: port.mtu,
            reads,
            port: listening_on,
            credits,
            size: queue.size,
            max_frame: port.info.limits.max_frame,
            token: connection.token,
        };
        Ok(ConnectParams {
            private_data: offer.encode(&greeting),
            qp_number,
            shared_receives: queue.shared,
            reads,
            retry_count: port.settings.retry_count,
        })
    }

    /// Settles on what both ends can do, and points the lane's queue pair at its partner.
    fn agree(&mut self, conn: Conn, slot: usize, offer: &Offer) -> Result<(), Fault> {
        let (port, lane) = (&self.port, &self.lanes[slot]);
        let connection = &mut self.conns[conn.0 as usize];
        let reads = port.reads.min(offer.reads);
        connection.peer_sizes[lane.place] = offer.size;
        connection
            .ledger
            .take_offer(lane.place, offer.credits, offer.lends);
        if lane.place == 0 {
            connection.width = port.settings.queues.len().max(offer.lanes.into());
            connection.max_frame = port.info.limits.max_frame.min(offer.max_frame);
            connection.max_reads = reads;
            connection.confirm_reads = offer.outlives_deregistration;
        }
        if port.device.is_iwarp() {
            return Ok(());
        }
        let tuning = Tuning {
            mtu: port.mtu.min(offer.mtu),
            reads,
            timeout: port.settings.timeout,
            retry_count: port.settings.retry_count,
            min_rnr_timer: port.settings.min_rnr_timer,
        };
        lane.qp()?.start(lane.id()?, tuning)
    }

    /// The listener has accepted a lane.
    pub(super) fn on_reply(
        &mut self,
        conn: Conn,
        slot: usize,
        data: &PrivateData,
    ) -> Result<(), Fault> {
        self.lanes[slot].stage = Stage::Probing;
        let (place, token) = (self.lanes[slot].place, self.conns[conn.0 as usize].token);
        let (offer, _) = Offer::decode(data)
            .filter(|(offer, _)| offer.token == token && usize::from(offer.lane) == place)
            .ok_or_else(|| Fault::failed("the listener is not a compatible version of bml"))?;
        self.agree(conn, slot, &offer)?;
        if place == 0 {
            let width = self.conns[conn.0 as usize].width;
            (1..width).try_for_each(|place| self.dial_lane(conn, place))?;
        }
        if self.port.device.is_iwarp() {
            return self.start_probing(slot);
        }
        self.lanes[slot].id()?.establish()?;
        self.on_lane_ready(conn, slot);
        Ok(())
    }

    /// One of a dialler's lanes can carry frames.
    pub(super) fn on_lane_ready(&mut self, conn: Conn, slot: usize) {
        if !matches!(self.lanes[slot].stage, Stage::Probing) {
            return;
        }
        self.lanes[slot].stage = Stage::Ready;
        let connection = &mut self.conns[conn.0 as usize];
        let ready = |slot: &usize| matches!(self.lanes[*slot].stage, Stage::Ready);
        if connection.failure.is_none()
            && connection.slots().filter(ready).count() == connection.width
        {
            connection.connected = true;
            connection.ledger.announce();
            self.events.push_back(Event::Connected(conn));
            connection.unblock(conn, &mut self.events);
            self.send_notes_on(conn);
        }
    }

    /// Someone dialled a listener.
    pub(super) fn on_request(&mut self, id: CmId, data: &PrivateData) {
        let (Some((offer, greeting)), Some(peer), Ok(())) = (
            Offer::decode(data),
            id.peer_address(),
            self.port.check_owns(&id),
        ) else {
            bml_host::log_later!(
                DEBUG,
                "openib: {} turned down a stranger's request",
                self.port.info.name
            );
            return id.reject();
        };
        let place = usize::from(offer.lane);
        match self.conn_of_token.get(&offer.token).copied() {
            None if place == 0 && self.unanswered < self.port.settings.backlog => {
                self.unanswered += 1;
                let connection = Connection::new(Role::Listened(Some(offer)), peer, offer.token);
                let conn = Conn(self.conns.insert(connection) as u32);
                self.conn_of_token.insert(offer.token, conn);
                self.add_lane(conn, 0, Stage::Requested, id);
                let return_address = self.port.source_for(peer.ip()).map(|near| Address::Ip {
                    socket: SocketAddr::new(peer.ip(), offer.port),
                    prefix: near.prefix,
                });
                self.events.push_back(Event::Incoming {
                    conn,
                    greeting,
                    return_address,
                });
            }
            Some(conn) if self.expects_lane(conn, place, peer) => {
                let slot = self.add_lane(conn, place, Stage::Requested, id);
                self.accept_lane(conn, slot, &offer);
            }
            _ => id.reject(),
        }
    }

    /// The width stays at one until the first lane is accepted.
    fn expects_lane(&self, conn: Conn, place: usize, from: SocketAddr) -> bool {
        let connection = &self.conns[conn.0 as usize];
        connection.failure.is_none()
            && connection.peer.ip() == from.ip()
            && place < connection.width
            && connection.lanes[place].is_none()
    }

    pub(super) fn accept_first_lane(&mut self, conn: Conn) {
        if let Some(connection) = self.conns.get_mut(conn.0 as usize)
            && let (Role::Listened(offer), Some(slot), None) = (
                &mut connection.role,
                connection.lanes[0],
                &connection.failure,
            )
            && let Some(offer) = offer.take()
        {
            self.unanswered -= 1;
            self.accept_lane(conn, slot, &offer);
        }
    }

    fn accept_lane(&mut self, conn: Conn, slot: usize, offer: &Offer) {
        let reads = self.port.reads.min(offer.reads);
        let accepted = self.equip(conn, slot, reads).and_then(|params| {
            self.agree(conn, slot, offer)?;
            // From here on the id cannot reject, even if accepting fails.
            self.lanes[slot].stage = Stage::Ready;
            self.lanes[slot].id()?.accept(&params)
        });
        if let Err(fault) = accepted {
            self.fail(conn, fault);
        }
    }
}
