//! Draws a job from a seed: its hosts, ports and settings.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use bml_proto::{Credit, Settings};
use btl_core::{Address, EndpointId, Limits, ModuleInfo, Ranking};
use fastrand::Rng;
use mca_params::Params;

use super::inspect::MIN_REPLAY_LIMIT;
use super::network::{Flavour, Hardware, Port, Shape};
use super::random::{one_in, pick};
use super::sickness::Sickness;

static DEFAULTS: LazyLock<Params> = LazyLock::new(Params::default);

/// Why dialling a peer's card makes no first contact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// The addresses are too long for one card, and only one that is left out works.
    PartialCards,
    /// Some hosts take no dials.
    Nat,
}

#[derive(Debug)]
pub struct Scenario {
    pub size: usize,
    pub hosts: usize,
    /// The modules of a complete node, each with its subnet.
    pub kit: &'static [(Flavour, u8)],
    /// Some nodes lack a module, or fail to activate it.
    pub uneven: bool,
    /// The nodes agree on routes as a job does. Otherwise they are bare endpoints.
    pub agrees_routes: bool,
    /// The peer timeout is short enough for a fault to outlast it.
    pub short_peer_timeout: bool,
    /// Some nodes are short of descriptors, so their standbys give way.
    pub few_descriptors: bool,
    /// Standbys behind shared memory are connected only when they are needed, as on a crowded host.
    pub lazy_standbys: bool,
    /// Each node has only this much memory, so its peers compete for room for unexpected messages.
    pub tight_memory: Option<u64>,
    /// Ports appear, vanish and change. Each node has this many spare ones, besides its kit.
    pub roaming: Option<usize>,
    /// Of two modules that can read, this many may read exposed memory, on average.
    reads_changing: u32,
    suspect_timeout: Duration,
    /// The links are slow, and the timeouts are the defaults.
    pub slow: Option<Shape>,
    /// First contact is hard, and the timeouts are the defaults.
    pub obstacle: Option<Obstacle>,
    /// One of two rails is sick, and the timeouts are the defaults.
    pub sick: Option<Sickness>,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        use Flavour::{Rdma, SharedMemory, Stream};
        if one_in(rng, 10) {
            return Self::draw_slow(rng);
        }
        if one_in(rng, 25) {
            return Self::draw_obstructed(rng);
        }
        if one_in(rng, 50) {
            return Self::draw_sick(rng);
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
            &[(SharedMemory, 0), (Stream, 1)],
            &[(SharedMemory, 0), (Stream, 1)],
            &[(Rdma, 0), (SharedMemory, 0), (Stream, 1)],
        ];
        let kit = pick(rng, &kits);
        let shares = kit.iter().any(|(flavour, _)| *flavour == SharedMemory);
        let uneven = one_in(rng, 6);
        Self {
            size,
            roaming: (!uneven && size <= 4 && one_in(rng, 4)).then(|| pick(rng, &[0, 0, 2, 7])),
            hosts: if shares { size.div_ceil(3) } else { size },
            kit,
            uneven,
            agrees_routes: one_in(rng, 3),
            short_peer_timeout: one_in(rng, 8),
            few_descriptors: one_in(rng, 16),
            lazy_standbys: shares && one_in(rng, 3),
            tight_memory: one_in(rng, 10).then(|| pick(rng, &[0, 64 << 10, 256 << 10, 1 << 20])),
            reads_changing: pick(rng, &[0, 1, 2, 2]),
            suspect_timeout: Duration::from_millis(pick(rng, &[10, 50, 50])),
            slow: None,
            obstacle: None,
            sick: None,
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
            agrees_routes: one_in(rng, 2),
            short_peer_timeout: false,
            few_descriptors: false,
            lazy_standbys: false,
            tight_memory: None,
            roaming: None,
            reads_changing: 0,
            suspect_timeout: Settings::new(&DEFAULTS).suspect_timeout,
            slow: Some(Shape::draw(rng)),
            sick: None,
            obstacle: None,
        }
    }

    fn draw_obstructed(rng: &mut Rng) -> Self {
        use Flavour::Stream;
        let (obstacle, size, hosts, kit): (_, _, _, &[_]) = match rng.bool() {
            true => (
                Obstacle::PartialCards,
                6,
                3,
                &[(Stream, 0), (Stream, 1), (Stream, 2)],
            ),
            false => {
                let size = rng.usize(2..=16);
                (Obstacle::Nat, size, rng.usize(2..=size), &[(Stream, 0)])
            }
        };
        Self {
            size,
            hosts,
            kit,
            agrees_routes: obstacle == Obstacle::Nat,
            slow: None,
            obstacle: Some(obstacle),
            ..Self::draw_slow(rng)
        }
    }

    fn draw_sick(rng: &mut Rng) -> Self {
        Self {
            size: 2,
            hosts: 2,
            kit: &[(Flavour::Stream, 0), (Flavour::Stream, 1)],
            slow: None,
            sick: Some(Sickness::draw(rng)),
            ..Self::draw_slow(rng)
        }
    }

    /// Three bare endpoints on a host each, with two ports that may come and go.
    pub fn make_plain_roaming(&mut self) {
        *self = Self {
            size: 3,
            hosts: 3,
            agrees_routes: false,
            roaming: Some(0),
            sick: None,
            ..Self::draw_sick(&mut Rng::with_seed(0))
        };
    }

    /// Two endpoints on a host each, with two streams between them and the default timeouts.
    pub fn make_two_rails(&mut self) {
        *self = Self::draw_sick(&mut Rng::with_seed(0));
    }

    /// Two endpoints on a host each, with one stream between them and the default timeouts.
    pub fn make_one_rail(&mut self) {
        *self = Self {
            size: 2,
            hosts: 2,
            kit: &[(Flavour::Stream, 0)],
            ..Self::draw_slow(&mut Rng::with_seed(0))
        };
    }

    /// Bare endpoints that all have this kit, over links with no rate.
    pub fn make_plain(&mut self, size: usize, hosts: usize, kit: &'static [(Flavour, u8)]) {
        *self = Self {
            size,
            hosts,
            kit,
            agrees_routes: false,
            slow: None,
            ..Self::draw_slow(&mut Rng::with_seed(0))
        };
    }

    /// A job with up to eight ranks on each host, and two rails between the hosts.
    pub fn cluster(size: usize, rng: &mut Rng) -> Self {
        use Flavour::{Rdma, SharedMemory, Stream};
        let kits: [&[_]; 2] = [
            &[(SharedMemory, 0), (Stream, 1), (Stream, 2)],
            &[(SharedMemory, 0), (Rdma, 1), (Stream, 2)],
        ];
        Self {
            size,
            hosts: size.div_ceil(8),
            kit: pick(rng, &kits),
            agrees_routes: true,
            slow: None,
            ..Self::draw_slow(rng)
        }
    }

    pub fn drop_sick_rail(&mut self) {
        if let Some(Sickness { subnet, .. }) = self.sick {
            self.kit = &self.kit[1 - subnet..][..1];
        }
    }

    /// Whether packets cross links that have a rate.
    fn has_links(&self) -> bool {
        self.slow.is_some() || self.sick.is_some()
    }

    /// Whether every pair has a stream to hear of a new address by.
    pub fn has_common_stream(&self) -> bool {
        !self.uneven
            && self
                .kit
                .iter()
                .any(|(flavour, _)| *flavour == Flavour::Stream)
    }

    /// How much memory each node is told that it has.
    pub fn memory(&self) -> u64 {
        self.tight_memory.unwrap_or(1 << 30)
    }

    pub fn host_of(&self, node: usize) -> u8 {
        (node % self.hosts) as u8
    }

    /// Draws one node's settings.
    pub fn settings(&self, rng: &mut Rng) -> Settings {
        let mut settings = Settings::new(&DEFAULTS);
        settings.longest_short_access = pick(rng, &[0, 200, 2000, 10_000]);
        if self.has_links() || self.obstacle.is_some() {
            return settings;
        }
        settings.suspect_timeout = self.suspect_timeout;
        settings.peer_timeout = Duration::from_secs(if self.short_peer_timeout { 2 } else { 40 });
        settings.close_timeout = Duration::from_millis(pick(rng, &[500, 10_000]));
        settings.close_timeout_binds = settings.close_timeout < Duration::from_secs(10);
        settings.failback_delay = Duration::from_millis(pick(rng, &[0, 100, 100]));
        if self.lazy_standbys {
            settings.standby_peer_limit = 0;
        }
        settings.replay_limit = MIN_REPLAY_LIMIT + pick(rng, &[0, 0, 32 << 10]);
        settings.unexpected = Credit {
            bytes: Credit::INITIAL.bytes + pick(rng, &[0, 0, 64 << 10]),
            messages: Credit::INITIAL.messages + pick(rng, &[0, 0, 50]),
        };
        // The limit for each peer must not be the one that binds.
        if self.tight_memory.is_some() {
            settings.unexpected.bytes = 1 << 20;
        }
        settings
    }

    /// Draws a node's port for one entry of the kit, or beyond it a spare one.
    pub fn port(&self, node: usize, endpoint: EndpointId, index: usize, rng: &mut Rng) -> Port {
        let spare = (Flavour::Stream, 8 + index as u8);
        let (flavour, subnet) = self.kit.get(index).copied().unwrap_or(spare);
        let max_frame = Limits::MIN_FRAME + pick(rng, &[0, 0, 1000]);
        let mut limits = Limits::new(max_frame, pick(rng, &[0, 100, 100, 1000, 4096, 9000]));
        // Only node 0's later ports may be narrow, so its frames may be too long for them.
        if self.roaming.is_some() && (node != 0 || index == 0) {
            limits = Limits::new(Limits::MIN_FRAME + 1000, pick(rng, &[100, 9000, 9000]));
        }
        // Only messages that are sent whole take up the receiver's memory.
        if self.tight_memory.is_some() {
            limits = Limits::new(max_frame, pick(rng, &[4096, 9000]));
        }
        limits.chunk = pick(rng, &[500, 2000, 6000]);
        if self.slow.is_some() {
            limits = Limits::new(512 << 10, pick(rng, &[4096, 64 << 10, 512 << 10]));
            limits.chunk = 256 << 10;
        }
        if self.sick.is_some() {
            limits = Limits::new(256 << 10, 64 << 10);
        }
        if flavour != Flavour::Stream {
            limits.read_lasting_from = Some(pick(rng, &[0, 300]));
            limits.read_transient_from = pick(rng, &[None, Some(0), Some(600)]);
            limits.reads_changing = rng.u32(..2) < self.reads_changing;
            limits.polls_memory = true;
        }
        if flavour == Flavour::Rdma {
            limits.kept_frames = pick(rng, &[2, 8, 64]);
            (limits.one_sided_connect, limits.restartable) = (true, true);
            limits.piece = pick(rng, &[None, Some(limits.chunk), Some(4 * limits.chunk)]);
            limits.most_rails = pick(rng, &[1, 2, 2, u8::MAX]);
        }
        let ip = [10, subnet, index as u8, 1 + self.host_of(node)];
        let mut socket = SocketAddr::from((ip, 4000 + node as u16));
        if self.obstacle == Some(Obstacle::PartialCards) {
            // No byte is the same in two of a host's addresses.
            let mut long = [32 + subnet; 16];
            long[15] = 16 * subnet + ip[3];
            socket.set_ip(long.into());
        }
        let (address, exclusivity, latency) = match flavour {
            Flavour::Stream => (
                Address::Ip { socket, prefix: 16 },
                100,
                if self.sick.is_some() {
                    30
                } else {
                    pick(rng, &[30, 400])
                },
            ),
            Flavour::Rdma => (
                Address::Ip { socket, prefix: 16 },
                1024,
                pick(rng, &[5, 100]),
            ),
            Flavour::SharedMemory => (Address::Opaque(Vec::new()), 65535, 1),
        };
        let name = format!("{}{index}", flavour.component());
        let ranking = Ranking::new(exclusivity, latency, 1000);
        let mut info = ModuleInfo::new(name, vec![address], ranking, limits);
        info.host_only = flavour == Flavour::SharedMemory;
        let hardware = Hardware {
            node,
            endpoint,
            flavour,
            latency: latency.into(),
            subnet: subnet.into(),
            capacity: match self.has_links() || self.few_descriptors {
                true => 2000,
                false => pick(rng, &[2, 8, 64, 2000]),
            },
            fails_activation: self.uneven && one_in(rng, 5),
            refuses_registrations: one_in(rng, 10),
        };
        Port::new(hardware, info)
    }
}
