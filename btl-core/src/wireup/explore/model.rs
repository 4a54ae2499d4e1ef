//! Two endpoints, their connections, and the little that a driver adds to [`Wireup`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::rc::Rc;
use std::time::Duration;

use crate::wireup::{Action, Admission, Link, RailId, Secret, Wireup};
use crate::{Conn, EndpointId, Fault, FaultKind, Greeting};

pub(super) const RAILS: usize = 2;
const IDS: [EndpointId; 2] = [EndpointId::new(1), EndpointId::new(2)];
const SECRETS: [Secret; 2] = [[1; 16], [2; 16]];
/// The clock stands still. A handshake that runs out of time is a move like any other.
const NOW: Duration = Duration::ZERO;
const TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_FRAME: &[u8] = b"channel";

/// Names a connection by who made it, so that the order of unrelated dials does not matter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name {
    rail: u8,
    dialler: u8,
    nth: u8,
}

impl Name {
    fn link(self) -> Link {
        Link {
            module: self.rail,
            conn: Conn(u32::from(self.nth) * 2 + u32::from(self.dialler)),
        }
    }

    fn of(link: Link) -> Self {
        Self {
            rail: link.module,
            dialler: (link.conn.0 % 2) as u8,
            nth: (link.conn.0 / 2) as u8,
        }
    }
}

#[derive(Clone)]
enum Packet {
    Connect(Greeting),
    Accept,
    Frame(Rc<[u8]>),
    Hangup,
}

/// Signatures and nonces depend on the order of unrelated steps, and decide nothing between honest
/// ends.
impl Hash for Packet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        discriminant(self).hash(state);
        match self {
            Self::Connect(greeting) => greeting[..8].hash(state),
            Self::Frame(bytes) if **bytes != *FIRST_FRAME => {
                let (kind, body) = (bytes[1], &bytes[2..bytes.len() - 32]);
                let has_nonce = matches!(kind, 1 | 2);
                (kind, &body[16 * usize::from(has_nonce)..]).hash(state);
            }
            _ => {}
        }
    }
}

#[derive(Clone, Default, Hash)]
struct End {
    open: bool,
    /// It is closed, or cut off, and gets nothing more.
    deaf: bool,
    coming: VecDeque<Packet>,
    /// The channel that this end gave the connection to.
    channel: Option<u8>,
}

#[derive(Clone)]
struct Side {
    wireup: Wireup,
    rails: [Option<Name>; RAILS],
    dials: [u8; RAILS],
    /// Rises when the epoch ends.
    channel: u8,
}

#[derive(Clone)]
pub(super) struct Model {
    one_sided: bool,
    sides: [Rc<Side>; 2],
    connections: BTreeMap<Name, [End; 2]>,
    /// The channels of the two sides that a connection has ever joined.
    joined: BTreeSet<[u8; 2]>,
}

fn rail_id(side: usize, rail: u8) -> RailId {
    RailId {
        peer: IDS[1 - side],
        local: rail,
        remote: rail,
    }
}

impl Model {
    pub fn new(one_sided: bool) -> Self {
        let side = |side: usize| {
            let mut wireup = Wireup::new(IDS[side], SECRETS[side], [side as u8; 16], TIMEOUT);
            wireup.admit(IDS[1 - side], SECRETS[1 - side]);
            let (rails, dials, channel) = Default::default();
            Rc::new(Side {
                wireup,
                rails,
                dials,
                channel,
            })
        };
        Self {
            one_sided,
            sides: [side(0), side(1)],
            connections: BTreeMap::new(),
            joined: BTreeSet::new(),
        }
    }

    pub fn fingerprint(&self, extra: impl Hash) -> u64 {
        let mut state = DefaultHasher::new();
        (extra, &self.connections, &self.joined).hash(&mut state);
        for side in &self.sides {
            (side.rails, side.dials, side.channel, side.wireup.peers()).hash(&mut state);
            for (link, shake) in side.wireup.table().iter() {
                (
                    link,
                    discriminant(shake.step()),
                    shake.bid(),
                    shake.known_epoch(),
                )
                    .hash(&mut state);
            }
        }
        state.finish()
    }

    fn side(&mut self, side: usize) -> &mut Side {
        Rc::make_mut(&mut self.sides[side])
    }

    fn end(&mut self, name: Name, side: usize) -> &mut End {
        &mut self.connections.get_mut(&name).expect("it is in use")[side]
    }

    /// The ends that have a packet coming.
    pub fn deliveries(&self) -> impl Iterator<Item = (Name, usize)> {
        let ends = self.connections.iter();
        ends.flat_map(|(name, ends)| {
            (0..2)
                .filter(|side| !ends[*side].coming.is_empty())
                .map(|side| (*name, side))
        })
    }

    /// The ends that are in a handshake.
    pub fn handshakes(&self) -> impl Iterator<Item = (Name, usize)> {
        (0..2).flat_map(|side| {
            (self.sides[side].wireup.table().iter()).map(move |(link, _)| (Name::of(link), side))
        })
    }

    pub fn may_dial(&self, side: usize, rail: u8) -> bool {
        !self.sides[side].wireup.is_connecting(rail_id(side, rail))
    }

    pub fn was_dialled(&self, rail: u8) -> bool {
        (self.sides.iter()).any(|side| side.dials[usize::from(rail)] > 0)
    }

    pub fn dial(&mut self, side: usize, rail: u8) {
        let one_sided = self.one_sided;
        let Side { wireup, dials, .. } = self.side(side);
        let nth = &mut dials[usize::from(rail)];
        *nth += 1;
        let name = Name {
            rail,
            dialler: side as u8,
            nth: *nth,
        };
        let offer = wireup.offer(rail_id(side, rail), one_sided);
        let greeting = offer.greeting;
        wireup.handle_dialled(name.link(), offer, NOW + TIMEOUT);
        self.connections.entry(name).or_default()[side].open = true;
        self.send(name, side, Packet::Connect(greeting));
    }

    pub fn deliver(&mut self, name: Name, side: usize) {
        let (link, packet) = (name.link(), self.end(name, side).coming.pop_front());
        let is_rail = self.sides[side].rails.contains(&Some(name));
        match packet.expect("one is coming") {
            Packet::Connect(greeting) => self.answer(name, side, greeting),
            Packet::Accept => self.side(side).wireup.handle_connected(link, NOW),
            Packet::Frame(bytes) if is_rail => assert_eq!(*bytes, *FIRST_FRAME),
            Packet::Frame(bytes) => return self.hear(name, side, &bytes),
            Packet::Hangup => return self.fail(name, side),
        }
        self.follow(side);
    }

    /// bml puts a close off until the end of the poll, and frames that the connection delivers
    /// meanwhile are lost. So a frame must not close a connection that the dialler could be using,
    /// unless it ends the whole channel.
    fn hear(&mut self, name: Name, side: usize, bytes: &[u8]) {
        let Side {
            wireup, channel, ..
        } = self.side(side);
        let (channel, shakes) = (*channel, wireup.table().iter());
        let welcomed: Vec<_> = (shakes.filter(|(_, shake)| shake.is_welcomed()))
            .map(|(link, _)| link)
            .collect();
        let for_channel = wireup.handle_frame(name.link(), bytes, NOW);
        assert_eq!(for_channel, bytes == FIRST_FRAME, "a frame went astray");
        self.follow(side);
        let after = &self.sides[side];
        let is_kept = |link: &Link| {
            after.wireup.table().get(*link).is_some()
                || after.rails.contains(&Some(Name::of(*link)))
        };
        assert!(
            after.channel != channel || welcomed.iter().all(is_kept),
            "a welcomed connection was dropped with its frames"
        );
    }

    fn answer(&mut self, name: Name, side: usize, greeting: Greeting) {
        self.end(name, side).open = true;
        let wireup = &mut self.side(side).wireup;
        match wireup.handle_incoming(name.link(), greeting, |_| None, NOW) {
            Admission::Accept => {
                wireup.handle_connected(name.link(), NOW);
                assert!(
                    !self.one_sided || side == 1,
                    "the wrong side was let connect"
                );
                self.send(name, side, Packet::Accept);
            }
            Admission::Reject => self.close(name, side),
            Admission::DialBack(rail) => {
                assert_eq!(rail, rail_id(side, name.rail));
                self.close(name, side);
                self.dial(side, name.rail);
            }
        }
    }

    /// Everything on its way to this end is lost, and all that follows.
    pub fn cut(&mut self, name: Name, side: usize) {
        let end = self.end(name, side);
        (end.deaf, end.coming) = (true, VecDeque::new());
        (self.connections)
            .retain(|_, ends| ends.iter().any(|end| end.open || !end.coming.is_empty()));
    }

    /// The connection breaks at this end, or its handshake runs out of time there.
    pub fn fail(&mut self, name: Name, side: usize) {
        if self.sides[side].rails.contains(&Some(name)) {
            return self.drop_rail(side, name.rail);
        }
        let fault = Fault::new(FaultKind::Rejected, "");
        self.side(side).wireup.handle_broken(name.link(), fault);
        self.follow(side);
    }

    pub fn end_epoch(&mut self, side: usize) {
        self.side(side).wireup.end_epoch(IDS[1 - side], false);
        self.drop_channel(side);
        self.follow(side);
    }

    fn drop_channel(&mut self, side: usize) {
        (0..RAILS as u8).for_each(|rail| self.drop_rail(side, rail));
        self.side(side).channel += 1;
    }

    fn drop_rail(&mut self, side: usize, rail: u8) {
        let Side { wireup, rails, .. } = self.side(side);
        if let Some(name) = rails[usize::from(rail)].take() {
            wireup.handle_rail_closed(rail_id(side, rail), name.link());
            self.close(name, side);
        }
    }

    fn send(&mut self, name: Name, side: usize, packet: Packet) {
        let far = self.end(name, 1 - side);
        if !far.deaf {
            far.coming.push_back(packet);
        }
    }

    fn close(&mut self, name: Name, side: usize) {
        assert!(
            std::mem::take(&mut self.end(name, side).open),
            "closed twice"
        );
        self.send(name, side, Packet::Hangup);
        self.cut(name, side);
    }

    fn follow(&mut self, side: usize) {
        while let Some(action) = self.side(side).wireup.poll_action() {
            match action {
                Action::Send(link, bytes) => {
                    self.send(Name::of(link), side, Packet::Frame(bytes.into()))
                }
                Action::Close(link) => self.close(Name::of(link), side),
                Action::Up { link, rail, .. } => self.attach(Name::of(link), side, rail),
                Action::Failed(..) => {}
                Action::Superseded(_) => self.drop_channel(side),
                Action::Refused(_) => self.end_epoch(side),
            }
        }
    }

    fn attach(&mut self, name: Name, side: usize, rail: RailId) {
        assert_eq!(
            rail,
            rail_id(side, name.rail),
            "a connection took another's rail"
        );
        self.drop_rail(side, name.rail);
        self.side(side).rails[usize::from(name.rail)] = Some(name);
        self.end(name, side).channel = Some(self.sides[side].channel);
        if usize::from(name.dialler) == side {
            self.send(name, side, Packet::Frame(FIRST_FRAME.into()));
        }
        // Frames are numbered by channel, so one that met two others would mix their streams.
        if let [Some(a), Some(b)] = self.connections[&name].each_ref().map(|end| end.channel) {
            let faithful = self
                .joined
                .iter()
                .all(|known| (known[0] == a) == (known[1] == b));
            assert!(faithful, "channels {a} and {b} met after {:?}", self.joined);
            self.joined.insert([a, b]);
        }
    }

    /// Whether both ends have the rail on one connection, and it has no other.
    pub fn is_wired(&self, rail: u8) -> bool {
        let [a, b] = self
            .sides
            .each_ref()
            .map(|side| side.rails[usize::from(rail)]);
        let connections = self.connections.keys().filter(|name| name.rail == rail);
        a.is_some() && a == b && connections.copied().eq(a)
    }

    /// Lets deadlines and probes clear up after the losses, and delivers all that is sent.
    pub fn settle(&mut self) {
        loop {
            let cut_off = self.connections.iter().find_map(|(name, ends)| {
                let side = (0..2).find(|side| ends[*side].open && ends[*side].deaf)?;
                Some((*name, side))
            });
            let (delivery, handshake) = (self.deliveries().next(), self.handshakes().next());
            match (delivery, cut_off.or(handshake)) {
                (Some((name, side)), _) => self.deliver(name, side),
                (None, Some((name, side))) => self.fail(name, side),
                (None, None) => return,
            }
        }
    }

    pub fn is_bare(&self, rail: u8) -> bool {
        self.connections.keys().all(|name| name.rail != rail)
    }
}
