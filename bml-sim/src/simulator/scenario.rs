//! Draws a job from a seed: its hosts, modules and settings.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bml_boot::Gathered;
use btl_core::{Address, EndpointId, Host, Limits, ModuleInfo, Ranking};
use fastrand::Rng;

use super::bottleneck::Shape;
use super::crowding::Crowding;
use super::network::{Clock, Flavour, Port, Shared, System};
use super::world::Node;
use bml_proto::Settings;
use bml_proto::channel::{Credit, MIN_WINDOW};
use bml_proto::route::agreement::{Advert, Modex, Offer, Scope};
use bml_proto::route::listing::{Listing, ModuleState};
use bml_proto::route::pairing;
use bml_proto::{Parts, Worker};

/// A module that is resumed elsewhere moves its port number on by this much.
const PORT_STRIDE: u16 = 100;

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(super) fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

pub(super) fn socket(address: &Address) -> Option<SocketAddr> {
    match address {
        Address::Ip { socket, .. } => Some(*socket),
        _ => None,
    }
}

/// Whether two addresses lead to one port, which may listen at neither.
pub(super) fn same_port(a: &Address, b: &Address) -> bool {
    socket(a).map(|a| a.ip()) == socket(b).map(|b| b.ip())
}

pub(super) fn move_address(address: &mut Address) {
    if let Address::Ip { socket, .. } = address {
        socket.set_port(socket.port() + PORT_STRIDE);
    }
}

#[derive(Debug)]
pub(super) struct Scenario {
    pub size: usize,
    hosts: usize,
    /// The modules of a complete node, each with its subnet.
    kit: &'static [(Flavour, u8)],
    /// Some nodes lack a module, or fail to activate it.
    pub uneven: bool,
    /// A job with agreed routes, and not bare endpoints.
    pub roster: bool,
    /// The peer timeout is short enough for a fault to outlast it.
    pub impatient: bool,
    /// Some nodes are short of descriptors, so their standbys give way.
    pub cramped: bool,
    suspect_timeout: Duration,
    /// The links are slow, and the timeouts are the defaults.
    pub slow: Option<Shape>,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        use Flavour::{Rdma, Shared, Stream};
        if one_in(rng, 10) {
            return Self::draw_slow(rng);
        }
        let size = match rng.u32(..200) {
            0 => rng.usize(9..=16),
            1..6 => rng.usize(5..=8),
            6..40 => rng.usize(3..=4),
            _ => 2,
        };
        let kits: [&[_]; 12] = [
            &[(Stream, 0)],
            &[(Rdma, 0)],
            &[(Stream, 0), (Stream, 1)],
            &[(Stream, 0), (Stream, 1)],
            &[(Stream, 0), (Stream, 0)],
            &[(Rdma, 0), (Rdma, 1)],
            &[(Rdma, 0), (Stream, 1)],
            &[(Rdma, 0), (Stream, 1)],
            &[(Rdma, 0), (Rdma, 1), (Stream, 2)],
            &[(Shared, 0), (Stream, 1)],
            &[(Shared, 0), (Stream, 1)],
            &[(Rdma, 0), (Shared, 0), (Stream, 1)],
        ];
        let kit = pick(rng, &kits);
        let shares = kit.iter().any(|(flavour, _)| *flavour == Shared);
        Self {
            size,
            hosts: if shares { size.div_ceil(3) } else { size },
            kit,
            uneven: one_in(rng, 6),
            roster: one_in(rng, 3),
            impatient: one_in(rng, 8),
            cramped: one_in(rng, 16),
            suspect_timeout: Duration::from_millis(pick(rng, &[10, 50, 50])),
            slow: None,
        }
    }

    fn draw_slow(rng: &mut Rng) -> Self {
        use Flavour::Stream;
        let size = pick(rng, &[2, 2, 2, 2, 3, 3, 5, 9]);
        // Two subnets have a link each, and two ports on one subnet share theirs.
        let kits: [&[_]; 4] = [
            &[(Stream, 0)],
            &[(Stream, 0)],
            &[(Stream, 0), (Stream, 1)],
            &[(Stream, 0), (Stream, 0)],
        ];
        Self {
            size,
            hosts: size,
            kit: pick(rng, &kits),
            uneven: false,
            roster: one_in(rng, 2),
            impatient: false,
            cramped: false,
            suspect_timeout: Settings::new(&DEFAULTS).suspect_timeout,
            slow: Some(Shape::draw(rng)),
        }
    }

    /// Whether every pair has a stream to hear of a new address by.
    pub fn has_common_stream(&self) -> bool {
        !self.uneven
            && self
                .kit
                .iter()
                .any(|(flavour, _)| *flavour == Flavour::Stream)
    }

    pub fn build(&self, rng: &mut Rng, network: &Shared, clock: &Clock) -> Vec<Node> {
        let mut nodes: Vec<_> = (0..self.size)
            .map(|node| self.node(node, rng, network, clock))
            .collect();
        if self.roster {
            agree(&mut nodes);
        }
        nodes
    }

    fn node(&self, node: usize, rng: &mut Rng, network: &Shared, clock: &Clock) -> Node {
        let (secret, settings) = (rng.u128(..).to_le_bytes(), self.settings(rng));
        let id = bml_proto::card::id_of(&secret);
        let ports = {
            let net = &mut *network.lock();
            let first = net.ports.len();
            for index in 0..self.kit.len() {
                if !(self.uneven && one_in(rng, 8)) {
                    net.ports.push(self.port(node, id, index, rng));
                }
            }
            net.widest_window = net.widest_window.max(settings.replay_limit as usize);
            first..net.ports.len()
        };
        let open = |port: usize| {
            let component = network.lock().ports[port].flavour.component();
            (component.to_owned(), network.open(port))
        };
        let engine = Worker::new(Parts {
            settings,
            host: Host::from_bytes([0, 0, 0, 0, 0, (node % self.hosts) as u8]),
            secret,
            seed: rng.u128(..).to_le_bytes(),
            modules: ports.clone().map(open).collect(),
            environment: Box::new(System {
                clock: clock.clone(),
                lacks_descriptors: self.cramped && rng.bool(),
            }),
            memory: 1 << 30,
            local_ranks: 1,
            has_progress_thread: !one_in(rng, 4),
        });
        Node::new(engine.expect("nothing is watched"), ports, self.size)
    }

    fn settings(&self, rng: &mut Rng) -> Settings {
        let mut settings = Settings::new(&DEFAULTS);
        if self.slow.is_some() {
            return settings;
        }
        settings.suspect_timeout = self.suspect_timeout;
        settings.peer_timeout = Duration::from_secs(if self.impatient { 2 } else { 40 });
        settings.close_timeout = Duration::from_millis(pick(rng, &[500, 10_000]));
        settings.close_timeout_binds = settings.close_timeout < Duration::from_secs(10);
        settings.failback_delay = Duration::from_millis(pick(rng, &[0, 100, 100]));
        settings.replay_limit = MIN_WINDOW + pick(rng, &[0, 0, 32 << 10]);
        settings.unexpected = Credit {
            bytes: Credit::INITIAL.bytes + pick(rng, &[0, 0, 64 << 10]),
            messages: Credit::INITIAL.messages + pick(rng, &[0, 0, 50]),
        };
        settings
    }

    fn port(&self, node: usize, endpoint: EndpointId, index: usize, rng: &mut Rng) -> Port {
        let (flavour, subnet) = self.kit[index];
        let max_frame = Limits::MIN_FRAME + pick(rng, &[0, 0, 1000]);
        let mut limits = Limits::new(max_frame, pick(rng, &[0, 100, 100, 1000, 4096, 9000]));
        limits.chunk = pick(rng, &[500, 2000, 6000]);
        if self.slow.is_some() {
            limits = Limits::new(512 << 10, pick(rng, &[4096, 64 << 10, 512 << 10]));
            limits.chunk = 256 << 10;
        }
        if flavour != Flavour::Stream {
            limits.read_lasting_from = Some(pick(rng, &[0, 300]));
            limits.read_transient_from = pick(rng, &[None, Some(0), Some(600)]);
            limits.polls_memory = true;
        }
        if flavour == Flavour::Rdma {
            limits.kept_frames = pick(rng, &[2, 8, 64]);
            (limits.one_sided_connect, limits.restartable) = (true, true);
        }
        let ip = [10, subnet, index as u8, 1 + (node % self.hosts) as u8];
        let socket = SocketAddr::from((ip, 4000 + node as u16));
        let (address, exclusivity, latency) = match flavour {
            Flavour::Stream => (
                Address::Ip { socket, prefix: 16 },
                100,
                pick(rng, &[30, 400]),
            ),
            Flavour::Rdma => (
                Address::Ip { socket, prefix: 16 },
                1024,
                pick(rng, &[5, 100]),
            ),
            Flavour::Shared => (Address::Opaque(Vec::new()), 65535, 1),
        };
        let name = format!("{}{index}", flavour.component());
        let ranking = Ranking::new(exclusivity, latency, 1000);
        let mut info = ModuleInfo::new(name, vec![address], ranking, limits);
        info.host_only = flavour == Flavour::Shared;
        Port {
            node,
            endpoint,
            flavour,
            info,
            latency: latency.into(),
            link: subnet.into(),
            capacity: match self.slow.is_some() || self.cramped {
                true => 2000,
                false => pick(rng, &[2, 8, 64, 2000]),
            },
            fails_activation: self.uneven && one_in(rng, 5),
            refuses_registrations: one_in(rng, 10),
            open: false,
            active: false,
            armed: false,
            down: false,
            conns: Vec::new(),
            arrived: VecDeque::new(),
            gathered: Vec::new(),
            registrations: Vec::new(),
            crowding: Crowding::default(),
        }
    }
}

static DEFAULTS: std::sync::LazyLock<mca_params::Params> =
    std::sync::LazyLock::new(Default::default);

/// Goes through a job's start-up, with the all-gathers done in memory.
fn agree(nodes: &mut [Node]) {
    let size = nodes.len() as u32;
    let advert = |(rank, node): (u32, &mut Node)| {
        let offer = Offer {
            secret: *node.card.secret(),
            listing: node.engine().listing().encode(),
            scope: Scope::Pair,
            declines: Vec::new(),
            warnings: Vec::new(),
        };
        Advert {
            size,
            hostname: String::new(),
            offer: Ok(offer),
        }
        .encode(rank)
    };
    let adverts: Gathered = (0..).zip(&mut *nodes).map(advert).collect();
    let claim = |(rank, node): (u32, &mut Node)| {
        let modex = Modex::gather(rank, size, &adverts).expect("the adverts are sound");
        node.engine().activate();
        let claims = modex.claims(node.engine().listing(), &mut |_, _| true);
        (modex, claims)
    };
    let (modexes, claims): (Vec<_>, Vec<_>) = (0..).zip(&mut *nodes).map(claim).unzip();
    let claims: Gathered = claims.into_iter().collect();
    for (node, modex) in nodes.iter_mut().zip(modexes) {
        let draft = modex.reduce(&claims).expect("the claims are sound");
        node.engine().adopt(Arc::clone(draft.roster()));
        node.peers = (0..size).map(Some).collect();
    }
}

/// Whether any rail will join two nodes, once they have activated their modules.
pub(super) fn are_joined(pair: [&Node; 2], ports: &[Port]) -> bool {
    let [a, b] = pair.map(|node| {
        let mut listing: Listing = node.engine.as_ref().expect("it is new").listing().clone();
        for (listed, port) in listing.modules.iter_mut().zip(&ports[node.ports.clone()]) {
            if port.fails_activation {
                listed.state = ModuleState::Failed(String::new());
            }
        }
        (node.card.id(), listing)
    });
    !pairing::plan((a.0, &a.1), (b.0, &b.1)).is_empty()
}
