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

static DEFAULTS: LazyLock<Params> = LazyLock::new(Params::default);

#[derive(Debug)]
pub struct Scenario {
    pub size: usize,
    hosts: usize,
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
    suspect_timeout: Duration,
    /// The links are slow, and the timeouts are the defaults.
    pub slow: Option<Shape>,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        use Flavour::{Rdma, SharedMemory, Stream};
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
            &[(SharedMemory, 0), (Stream, 1)],
            &[(SharedMemory, 0), (Stream, 1)],
            &[(Rdma, 0), (SharedMemory, 0), (Stream, 1)],
        ];
        let kit = pick(rng, &kits);
        let shares = kit.iter().any(|(flavour, _)| *flavour == SharedMemory);
        Self {
            size,
            hosts: if shares { size.div_ceil(3) } else { size },
            kit,
            uneven: one_in(rng, 6),
            agrees_routes: one_in(rng, 3),
            short_peer_timeout: one_in(rng, 8),
            few_descriptors: one_in(rng, 16),
            lazy_standbys: shares && one_in(rng, 3),
            tight_memory: one_in(rng, 10).then(|| pick(rng, &[0, 64 << 10, 256 << 10, 1 << 20])),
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
            agrees_routes: one_in(rng, 2),
            short_peer_timeout: false,
            few_descriptors: false,
            lazy_standbys: false,
            tight_memory: None,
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
        if self.slow.is_some() {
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

    /// Draws a node's port for one entry of the kit.
    pub fn port(&self, node: usize, endpoint: EndpointId, index: usize, rng: &mut Rng) -> Port {
        let (flavour, subnet) = self.kit[index];
        let max_frame = Limits::MIN_FRAME + pick(rng, &[0, 0, 1000]);
        let mut limits = Limits::new(max_frame, pick(rng, &[0, 100, 100, 1000, 4096, 9000]));
        // Only messages that are sent whole take up the receiver's memory.
        if self.tight_memory.is_some() {
            limits = Limits::new(max_frame, pick(rng, &[4096, 9000]));
        }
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
        let ip = [10, subnet, index as u8, 1 + self.host_of(node)];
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
            capacity: match self.slow.is_some() || self.few_descriptors {
                true => 2000,
                false => pick(rng, &[2, 8, 64, 2000]),
            },
            fails_activation: self.uneven && one_in(rng, 5),
            refuses_registrations: one_in(rng, 10),
        };
        Port::new(hardware, info)
    }
}
